"""The files below a folder."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path


class Seen:
    """Files and folders by identity, however many links lead to each."""

    def __init__(self) -> None:
        self._identities: set[tuple[int, int]] = set()

    def is_new(self, path: str) -> bool:
        status = os.stat(path)
        before = len(self._identities)
        self._identities.add((status.st_dev, status.st_ino))
        return len(self._identities) > before


def walk(folder: str, report: Callable[[Exception], object]) -> Iterator[str]:
    """Each regular file, in order. Links come last, so that a file is met by its own name first."""
    seen, root = Seen(), Path(folder).resolve()
    ahead, links = [folder], deque[str]()
    while ahead or links:
        path = ahead.pop() if ahead else links.popleft()
        try:
            if os.path.isfile(path):
                yield path
            elif os.path.islink(path) and not os.path.exists(path):
                raise FileNotFoundError(2, f"a link to {os.readlink(path)}, which is missing", path)
            elif os.path.islink(path) and Path(path).resolve() in root.parents:
                continue  # it leads out of the folder, and round to it again
            elif seen.is_new(path) and os.path.isdir(path):
                entries = sorted(Path(path).iterdir(), key=lambda entry: (entry.is_dir(), entry))
                links += [str(entry) for entry in entries if entry.is_symlink()]
                ahead += [str(entry) for entry in reversed(entries) if not entry.is_symlink()]
        except OSError as error:
            report(error)
