"""Room for the deep recursion and the many short-lived cycles of parsing and analysis."""

import gc
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

from gradlint.sources.libcst_internals import quick_nodes
from gradlint.sources.store import STORE

_RECURSION_LIMIT = 20_000
_STACK_BYTES = 128 * 1024 * 1024
_ONE_AT_A_TIME = threading.Lock()  # the limits and the store belong to the whole process

T = TypeVar("T")


def with_headroom(work: Callable[[], T]) -> T:
    """Run on a thread with a large stack, then restore the interpreter's settings."""
    results: list[T] = []
    failures: list[BaseException] = []

    def run() -> None:
        with _ONE_AT_A_TIME:
            limit, collecting = sys.getrecursionlimit(), gc.isenabled()
            sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
            gc.disable()
            try:
                with quick_nodes():
                    results.append(work())
            except BaseException as failure:
                failures.append(failure)
            finally:
                STORE.collect_garbage()
                sys.setrecursionlimit(limit)
                if collecting:
                    gc.enable()

    thread = threading.Thread(target=run, daemon=True)
    with _ONE_AT_A_TIME:
        usual = threading.stack_size(_STACK_BYTES)
        try:
            thread.start()
        finally:
            threading.stack_size(usual)
    thread.join()
    if failures:
        raise failures[0]
    return results[0]
