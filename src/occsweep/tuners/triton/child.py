"""Work in a process of its own, since nothing else can end a compile that is inside LLVM.

The process is forked, so it has kernels from `__main__` or a notebook, and Triton's settings. A
fork lacks its parent's threads and may wait for them for ever, as after an OpenMP region. So only
work with a time limit comes here, and it must keep away from thread pools and the GPU.
"""

import gc
import os
import pickle
import signal
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from threading import Event, Lock
from typing import NoReturn, TypeVar

T = TypeVar("T")

# A sibling forked meanwhile would hold the pipe open, and hide this child's death.
_FORKING = Lock()
_POLL_SECONDS = 0.1


def in_child(work: Callable[[], T], seconds: float, stop: Event) -> T:
    """What `work` returns or raises; TimeoutError after `seconds`; ChildProcessError on a crash."""
    with _FORKING:
        reader, writer = Pipe(duplex=False)
        # Python 3.12 warns that the fork of a threaded process may hang. This one has an alarm,
        # and a process that uses a GPU always has threads. The filter matches only this module.
        warnings.filterwarnings("ignore", ".* fork", DeprecationWarning, module=__name__)
        pid = os.fork()
        if pid == 0:
            _serve(work, seconds, writer)
        writer.close()
    answer = None
    try:
        while not reader.poll(_POLL_SECONDS):
            if stop.is_set():
                raise InterruptedError
        answer = reader.recv_bytes()
    except EOFError:
        pass  # its status says why
    finally:
        reader.close()
        os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if answer is None:
        if status == -signal.SIGALRM:
            raise TimeoutError(f"timed out after {seconds:g} s")
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise ChildProcessError(f"the compiler crashed ({cause})")
    result: T
    result, error = pickle.loads(answer)
    if error is not None:
        raise error
    return result


def _serve(work: Callable[[], object], seconds: float, writer: Connection) -> NoReturn:
    try:
        # The system ends this process on time, even inside native code or if the parent is gone.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        signal.setitimer(signal.ITIMER_REAL, seconds)
        gc.freeze()  # the parent's garbage may hold GPU resources, which are not ours to free
        try:
            answer = pickle.dumps((work(), None))
        except Exception as error:
            answer = pickle.dumps((None, error))
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 10))  # the work was on time
        writer.send_bytes(answer)
    finally:
        os._exit(1)  # without the parent's exit handlers and buffered output
