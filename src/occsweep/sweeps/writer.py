"""Slabs to Parquet files. Each distinct column chunk is encoded once, and laid out many times."""

from collections.abc import Hashable, Iterable, Sequence

import pyarrow as pa

from occsweep.sweeps import chunks, stamps
from occsweep.sweeps.cells import Cells, Form
from occsweep.sweeps.footer import MAGIC, EncodedChunk, Footer
from occsweep.sweeps.slabs import Stretch

# The chunks that a writer keeps. Past this it starts afresh, so that memory stays flat.
MAX_KEPT_BYTES = 64 << 20
_BYTES_BESIDE_PAGES = 500


class Writer:
    """Writes files that share their chunks. Threads may share it: at worst, two encode the same."""

    def __init__(self) -> None:
        self._kept: dict[Form, dict[Hashable, EncodedChunk]] = {}
        self._kept_bytes = 0

    def write(
        self, sink: pa.NativeFile, schema: pa.Schema, stretches: Iterable[Stretch], stamp: str
    ) -> int:
        """Write one whole file, and return its rows."""
        sealed, footer = stamps.SealedFile(sink), Footer(schema.names)
        sealed.write(MAGIC)
        for stretch in stretches:
            if len(stretch.rows):
                columns = self._chunks(stretch.columns)
                for pages in footer.add(stretch.rows, columns, stretch.picks):
                    sealed.write(b"".join(pages))
        sealed.finish(footer.tail(chunks.empty_file(schema, stamps.metadata(stamp))))
        return footer.rows

    def _chunks(self, columns: Sequence[Sequence[Cells]]) -> list[list[EncodedChunk]]:
        if self._kept_bytes > MAX_KEPT_BYTES:
            self._kept, self._kept_bytes = {}, 0
        all_kept = self._kept
        kept = [all_kept.setdefault(column[0].form, {}) for column in columns]
        keys = [[cells.key for cells in column] for column in columns]
        new = {
            (id(known), key): (known, cells)
            for known, own, column in zip(kept, keys, columns, strict=True)
            for key, cells in zip(own, column, strict=True)
            if key not in known
        }
        encoded = chunks.encode([cells for _, cells in new.values()])
        for ((_, key), (known, _)), chunk in zip(new.items(), encoded, strict=True):
            known[key] = chunk
            self._kept_bytes += len(chunk.pages) + _BYTES_BESIDE_PAGES
        return [[known[key] for key in own] for known, own in zip(kept, keys, strict=True)]
