"""Mapping a function over items in other processes, in order.

Results travel in files without a name, and the processes share no semaphore. So nothing stays in
`/dev/shm` when they are killed, and its size sets no limit. `multiprocessing`'s queues and pools,
and the loaders built on them, have both faults.
"""

import contextlib
import itertools
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import connection, reduction
from multiprocessing import resource_tracker as multiprocessing_tracker
from typing import IO, Any, TypeVar

import cloudpickle
import cv2
import threadpoolctl

from input_pipelines.allocator import keep_freed_memory

T = TypeVar("T")
U = TypeVar("U")
_RESULTS_AHEAD = 2  # Of each process.
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}


class WorkerError(RuntimeError):
    """A worker process ended without giving its result."""


def available_cores() -> int:
    """Those that this process may use, within its container's quota."""
    import loky

    return loky.cpu_count()


@contextlib.contextmanager
def mapping(function: Callable[[T], U], items: Sequence[T], count: int) -> Iterator[Iterator[U]]:
    """The results of `function`, or the errors that it raises, made ahead by `count` processes.

    The processes ignore stop signals sent to their whole group, because a trainer first finishes
    its step. They end with the block, or with this process.
    """
    # Unlike multiprocessing's, loky's processes do not run the user's script again.
    from loky.backend import get_context, resource_tracker

    pipes, task = [], cloudpickle.dumps(function)
    with contextlib.ExitStack() as stack:
        # The trackers ignore the other two signals themselves, and unblock them as they start.
        with _blocked({signal.SIGUSR1}):
            resource_tracker.ensure_running()
            multiprocessing_tracker.ensure_running()
        for _ in range(min(count, len(items))):
            ours, theirs = connection.Pipe()
            stack.callback(ours.close)
            process = get_context("loky").Process(target=_serve, args=(theirs, os.getpid()))
            with theirs, _blocked(_STOP_SIGNALS):
                process.start()
            stack.callback(_kill, process)
            pipes.append(ours)
        for number, pipe in enumerate(pipes):
            with _reporting_death():
                _send(pipe, (task, cloudpickle.dumps(items[number :: len(pipes)])))
        yield (_next_result(pipe) for pipe in itertools.islice(itertools.cycle(pipes), len(items)))


@contextlib.contextmanager
def _blocked(signals: set[signal.Signals]) -> Iterator[None]:
    """A process that starts in the block inherits the mask."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _kill(process: Any) -> None:
    if process.is_alive():
        os.kill(process.pid, signal.SIGKILL)
    process.join()


@contextlib.contextmanager
def _reporting_death() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError) as error:
        message = "A worker process was killed, perhaps for lack of memory. Lower data.workers."
        raise WorkerError(message) from error


def _next_result(pipe: connection.Connection) -> Any:
    with _reporting_death():
        result, error = _receive(pipe)
        pipe.send_bytes(b"")  # Asks for one more.
    if error is not None:
        raise error
    return result


def _unnamed_file() -> IO[bytes]:
    if sys.platform == "linux":
        return open(os.memfd_create("foveal"), "w+b")
    return tempfile.TemporaryFile()


def _send(pipe: connection.Connection, value: Any) -> None:
    with _unnamed_file() as file:
        cloudpickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        file.seek(0)
        reduction.send_handle(pipe, file.fileno(), None)


def _receive(pipe: connection.Connection) -> Any:
    with open(reduction.recv_handle(pipe), "rb") as file:
        return pickle.load(file)


def _serve(pipe: connection.Connection, parent: int) -> None:
    # A worker that used JAX would otherwise take the accelerator's memory, or fail to lock it.
    os.environ["JAX_PLATFORMS"] = "cpu"
    cv2.setNumThreads(0)
    threadpoolctl.threadpool_limits(1)
    keep_freed_memory()
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        function, items = map(pickle.loads, _receive(pipe))
        for number, item in enumerate(items):
            try:
                outcome: tuple[Any, Exception | None] = function(item), None
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                outcome = None, error
            if number >= _RESULTS_AHEAD:
                pipe.recv_bytes()
            _send(pipe, outcome)
        while True:  # The pipe must stay open for the requests that follow the last results.
            pipe.recv_bytes()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
