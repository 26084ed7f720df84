"""A range of a file, which nothing read from the file can lead out of."""

import os
import re
from typing import IO

_SEARCH_STEP = 1 << 20


class Window:
    """Also a read-only stream, for pyelftools and pyarrow."""

    closed = False

    def __init__(self, file: IO[bytes], start: int = 0, size: int | None = None) -> None:
        self._file, self._start, self._position = file, start, 0
        self.size = file.seek(0, os.SEEK_END) - start if size is None else size

    def part(self, offset: int, size: int, what: str) -> "Window":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise ValueError(
                f"cut off or corrupt: {what} needs bytes {offset:,} to {offset + size:,}"
                f" of {self.size:,}"
            )
        return Window(self._file, self._start + offset, size)

    def exactly(self, offset: int, size: int, what: str) -> bytes:
        return self.part(offset, size, what).read()

    def at_most(self, offset: int, size: int) -> bytes:
        if offset >= self.size:
            return b""
        self._file.seek(self._start + offset)
        return self._file.read(min(size, self.size - offset))

    def find(self, pattern: re.Pattern[bytes], offset: int = 0) -> int | None:
        """Where a pattern of at most 256 bytes next matches."""
        step = 4096
        while offset < self.size:
            if match := pattern.search(self.at_most(offset, step + 256)):
                return offset + match.start()
            offset, step = offset + step, min(step * 4, _SEARCH_STEP)
        return None

    def read(self, size: int = -1) -> bytes:
        data = self.at_most(self._position, self.size if size < 0 else size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.size)[whence], 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        """The file belongs to whoever opened it."""
