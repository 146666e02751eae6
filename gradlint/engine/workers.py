"""Worker processes that may die without taking the run with them.

The standard pools hang or give up every pending job when a worker is killed, and cannot keep
neighbouring files on one worker, where they share their parsed imports.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from gradlint.engine.starting import take_over_process

T = TypeVar("T")

_MOST_WORKERS = 8
# With less code than this, a worker spends its time parsing what another has parsed already.
_BYTES_A_WORKER = 60_000
_EARLY: "list[_Worker[Any]]" = []


class Death(NamedTuple):
    """Stands in for the result of the file that a worker died on."""

    cause: str


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def default_jobs(total_size: int) -> int:
    return max(1, min(_cores(), _MOST_WORKERS, total_size // _BYTES_A_WORKER))


def start_one_early() -> None:
    """Have a worker import the analysis on another core, while we find out what there is to do."""
    if _cores() > 1 and sys.platform == "linux":
        with contextlib.suppress(OSError):
            _EARLY.append(_Worker(None, []))


def has_early_worker() -> bool:
    return bool(_EARLY)


def plan(sizes: Mapping[Path, int], jobs: int) -> list[deque[Path]]:
    """Give each worker a stretch of neighbouring files, with any outsized ones first."""
    total = sum(sizes.values()) + len(sizes)
    stretches: list[list[Path]] = [[] for _ in range(jobs)]
    before = 0
    for path in sorted(sizes):
        stretches[before * jobs // total].append(path)
        before += sizes[path] + 1
    outsized = total // (jobs * 20)
    return [deque(sorted(s, key=lambda path: -max(sizes[path], outsized))) for s in stretches]


def run_in_workers(
    work: Callable[[Path], T], sizes: Mapping[Path, int], jobs: int
) -> Iterator[tuple[Path, T | Death]]:
    """Yield each file's result as it comes. An idle worker helps the one furthest behind."""
    queues = plan(sizes, min(jobs, len(sizes)))
    workers: list[_Worker[T]] = []
    busy: dict[object, tuple[_Worker[T], deque[Path], Path]] = {}

    def assign(worker: "_Worker[T] | None", queue: deque[Path]) -> None:
        if not any(queues):
            return
        if worker is None:
            if _EARLY:
                worker = _EARLY.pop()
                worker.send(work)
            else:
                worker = _Worker(work, [other.pipe for other in workers])
            workers.append(worker)
        path = queue.popleft() if queue else max(queues, key=len).pop()
        worker.send(path)
        busy[worker.pipe] = (worker, queue, path)

    try:
        for queue in queues:
            assign(None, queue)
        while busy:
            for pipe in wait([worker.pipe for worker, _, _ in busy.values()]):
                worker, queue, path = busy.pop(pipe)
                result = worker.receive()
                assign(None if isinstance(result, Death) else worker, queue)
                yield path, result
    finally:
        for worker in workers:
            worker.stop()


class _Worker(Generic[T]):
    """One that is started without `work` is sent it first."""

    def __init__(self, work: Callable[[Path], T] | None, siblings: list[Connection]) -> None:
        # A fork starts with libcst and the rules imported, but is only dependable on Linux.
        forks = sys.platform == "linux"
        context = (
            multiprocessing.get_context("fork") if forks else multiprocessing.get_context("spawn")
        )
        self.pipe, theirs = context.Pipe()
        inherited = [self.pipe, *siblings] if forks else []
        self._process = context.Process(target=_serve, args=(work, theirs, inherited), daemon=True)
        with _interrupts_held():
            self._process.start()
        theirs.close()

    def send(self, message: Path | Callable[[Path], T]) -> None:
        with contextlib.suppress(OSError):  # `receive` tells of the death
            self.pipe.send(message)

    def receive(self) -> T | Death:
        try:
            result: T = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            status = self._process.exitcode or 0
            return Death((status < 0 and signal.strsignal(-status)) or f"exit status {status}")
        return result

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """Keep Ctrl-C from reaching a new worker before it has chosen to ignore it."""
    if sys.platform == "win32":
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _serve(
    work: Callable[[Path], object] | None, pipe: Connection, inherited: list[Connection]
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    for other in inherited:
        other.close()  # or the pipes would stay open, and we alive, after the parent is killed
    threading.Thread(target=_follow_parent, daemon=True).start()
    take_over_process()
    with contextlib.suppress(EOFError, ConnectionError):
        work = work or pipe.recv()
        while True:
            pipe.send(work(pipe.recv()))


def _follow_parent() -> None:
    """End at once, even in the middle of a file, if the parent is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
