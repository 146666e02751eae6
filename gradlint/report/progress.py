"""A progress bar, for long runs in a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_PATIENCE_SECONDS = 1.0
_REDRAW_SECONDS = 0.1


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with the files done and their total."""
    due = time.monotonic() + _PATIENCE_SECONDS
    draw: Callable[[int, int], None] | None = None

    def advance(done: int, total: int) -> None:
        nonlocal due, draw
        if wanted and done < total and time.monotonic() >= due and sys.stderr.isatty():
            draw = draw or _open(stack)
            draw(done, total)
            due = time.monotonic() + _REDRAW_SECONDS

    with ExitStack() as stack:
        yield advance


def _open(stack: ExitStack) -> Callable[[int, int], None]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    # No refresh thread: a worker may have to be forked while the bar is up.
    bar = Progress(
        "Checking",
        BarColumn(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = stack.enter_context(bar).add_task("")
    return lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
