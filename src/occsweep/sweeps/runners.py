"""Write a sweep's parts on this machine's threads, or on a Dask cluster."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from threading import Event, Lock
from typing import Any

from occsweep.errors import BadType
from occsweep.extras import need
from occsweep.sweeps.folder import Folder
from occsweep.sweeps.plan import Part
from occsweep.sweeps.writer import write_part
from occsweep.threads import run_all

Advance = Callable[[int], object]


@contextmanager
def progress_bar(total: int, done: int, wanted: bool) -> Iterator[Advance]:
    if not (wanted and total > done and sys.stderr and sys.stderr.isatty()):
        yield lambda rows: None
        return
    from tqdm import tqdm  # slow to import

    lock = Lock()
    with tqdm(total=total, initial=done, unit=" rows", unit_scale=True, leave=False) as bar:

        def advance(rows: int) -> None:
            with lock:
                bar.update(rows)

        yield advance


def on_threads(parts: Sequence[Part], folder: Folder, advance: Advance, threads: int) -> None:
    stop = Event()

    def on_rows(rows: int) -> None:
        if stop.is_set():
            raise CancelledError
        advance(rows)

    def write(part: Part) -> None:
        write_part(part, folder.storage, folder.root, on_rows)

    run_all(write, parts, threads, stop)


@contextmanager
def dask_client(scheduler: Any) -> Iterator[Any]:
    """The client itself, one connected to an address, or None."""
    with ExitStack() as stack:
        if isinstance(scheduler, str):
            distributed = need("distributed", "dask")
            scheduler = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        elif scheduler is not None and not hasattr(scheduler, "submit"):
            raise BadType(f"a scheduler is an address or a Dask Client, not {scheduler!r}")
        yield scheduler


def on_dask(parts: Sequence[Part], folder: Folder, advance: Advance, client: Any) -> None:
    # A part may run twice or be cut off: each attempt has its own draft and the same bytes.
    futures = [
        client.submit(write_part, part, folder.storage, folder.root, pure=False, retries=3)
        for part in parts
    ]
    distributed = need("distributed", "dask")
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            advance(future.result())
    except (distributed.KilledWorker, CancelledError) as error:
        raise OSError(f"Dask gave up on a part: {error}") from error
    finally:
        client.cancel(futures)
