"""Slabs to Parquet files. Each distinct column chunk is encoded once, and laid out many times."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from xxhash import xxh3_128

from occsweep.sweeps import chunks, stamps
from occsweep.sweeps.footer import MAGIC, EncodedChunk, Footer, Pages

# The chunks that one writer keeps. Past this it starts afresh, so that memory stays flat.
MAX_KEPT_BYTES = 32 << 20
_BYTES_BESIDE_PAGES = 600


class Constant(NamedTuple):
    """The key of an integer column that has this value in every row."""

    value: int


class Slab(NamedTuple):
    """One row group, whose columns are built only if the writer lacks them.

    `keys` has one key for each column. Equal keys of a column promise equal values, and None
    promises nothing. `build` gives at least the named columns, none of which is a `Constant`.
    """

    rows: int
    keys: Sequence[Hashable]
    build: Callable[[list[str]], Mapping[str, pa.Array]]


class Writer:
    """Writes files of one schema, which share their chunks. It is for one thread."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._fields, self._names = schema, list(schema), schema.names
        self._dictionaries: dict[tuple[int, int], Pages] = {}
        self._forget()

    def _forget(self) -> None:
        self.forget_keys()
        self._by_content: dict[Hashable, EncodedChunk] = {}
        self._kept_bytes = 0

    def forget_keys(self) -> None:
        """The slabs that follow have keys of another meaning."""
        # For each length of slab, and each column: the chunks by their keys.
        self._kept: dict[int, list[dict[Hashable, EncodedChunk]]] = {}

    def expect(self, constants: Mapping[str, Sequence[int]]) -> None:
        """Say which constants come next. It is optional, and quicker than meeting each alone."""
        known, self._dictionaries = self._dictionaries, {}
        for name, values in constants.items():
            column = self._schema.get_field_index(name)
            if new := [value for value in values if (column, value) not in known]:
                pages = chunks.dictionaries(self._fields[column], new)
                known |= {(column, value): each for value, each in zip(new, pages, strict=True)}
            self._dictionaries |= {(column, value): known[column, value] for value in values}

    def write(self, sink: pa.NativeFile, slabs: Iterable[Slab], stamp: str) -> int:
        """Write one whole file, and return its rows."""
        sealed, footer = stamps.SealedFile(sink), Footer()
        sealed.write(MAGIC)
        for slab in slabs:
            if slab.rows:
                found = self._chunks(slab)
                footer.add(slab.rows, found)
                sealed.write(b"".join([chunk.pages for chunk in found]))
        sealed.finish(footer.tail(chunks.empty_file(self._schema, stamps.metadata(stamp))))
        return footer.rows

    def _chunks(self, slab: Slab) -> list[EncodedChunk]:
        if self._kept_bytes > MAX_KEPT_BYTES:
            self._forget()
        if slab.rows not in self._kept:
            self._kept[slab.rows] = [{} for _ in self._fields]
        kept, keys = self._kept[slab.rows], slab.keys
        found: list[Any] = list(map(dict.get, kept, keys))
        if all(found):
            return found
        missing = [column for column, chunk in enumerate(found) if chunk is None]
        to_build = [column for column in missing if not isinstance(keys[column], Constant)]
        encoded = self._encode(slab, to_build) if to_build else {}
        for column in missing:
            if isinstance(key := keys[column], Constant):
                encoded[column] = self._constant(column, key.value, slab.rows)
            found[column] = encoded[column]
            if key is not None:
                kept[column][key] = encoded[column]
                self._kept_bytes += _BYTES_BESIDE_PAGES
        return found

    def _encode(self, slab: Slab, columns: list[int]) -> dict[int, EncodedChunk]:
        built = slab.build([self._names[column] for column in columns])
        arrays = {column: built[self._names[column]] for column in columns}
        # Columns often repeat where no key says so, and hashing costs a tenth of encoding.
        contents = {column: (column, _digest(array)) for column, array in arrays.items()}
        if new := [column for column in columns if contents[column] not in self._by_content]:
            encoded = chunks.encode([self._fields[x] for x in new], [arrays[x] for x in new])
            for column, chunk in zip(new, encoded, strict=True):
                self._by_content[contents[column]] = chunk
                self._kept_bytes += len(chunk.pages) + _BYTES_BESIDE_PAGES
        return {column: self._by_content[contents[column]] for column in columns}

    def _constant(self, column: int, value: int, rows: int) -> EncodedChunk:
        field = self._fields[column]
        pages = self._dictionaries.get((column, value)) or chunks.dictionaries(field, [value])[0]
        return chunks.constant(field, value, rows, pages)


def _digest(array: pa.Array) -> Hashable:
    """Arrays with equal digests are equal."""
    hashed = xxh3_128()
    for buffer in filter(None, array.buffers()):
        hashed.update(buffer)
    labels = _digest(array.dictionary) if pa.types.is_dictionary(array.type) else None
    return array.offset, len(array), array.null_count, labels, hashed.digest()
