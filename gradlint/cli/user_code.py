"""What `verify` and `watch` share, as the commands that run the user's code."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

import click

_Function = Callable[..., None]

python_option = click.option(
    "--python", metavar="PATH", help="The interpreter that has your torch."
)


def timeout_option(help: str) -> Callable[[_Function], _Function]:
    seconds = click.FloatRange(0, min_open=True)
    return click.option("--timeout", type=seconds, metavar="SECONDS", help=help)


class KeepsScriptArguments(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["gradlint.arguments"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


@contextlib.contextmanager
def signals_interrupt() -> Iterator[None]:
    """Being terminated ends the child too, and keeps the results so far."""
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            undo.callback(signal.signal, signal.SIGTERM, previous)
        yield
