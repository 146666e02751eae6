"""Writing to stdout and stderr, whatever they are connected to."""

import os
import sys
from typing import NoReturn, TextIO

import click

from gradlint.report.text import printable


def write(output: str | bytes, *, err: bool = False) -> None:
    """Text keeps its colours only on a terminal. Bytes are a user's file: exact in a pipe."""
    stream = sys.stderr if err else sys.stdout
    if stream is None:
        return
    if isinstance(output, bytes) and stream.isatty():
        output = printable(output.decode(errors="replace").replace("\r\n", "\n"), keep="\n\t")
    if isinstance(output, str):
        output = output if has_colour(stream) else click.unstyle(output)
        output = output.encode(stream.encoding or "utf-8", "backslashreplace")
    try:
        stream.buffer.write(output)
        stream.flush()
    except OSError as error:
        # Python flushes once more at exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError) and not err:
            fail(f"cannot write the output: {error.strerror}")


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def has_colour(stream: TextIO | None) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    capable = is_terminal(stream) and os.environ.get("TERM") != "dumb"
    return capable or bool(os.environ.get("FORCE_COLOR"))


def complain(message: str, label: str = "error") -> None:
    colour = "red" if label == "error" else "yellow"
    write(f"{click.style(label, fg=colour, bold=True)}: {printable(message)}\n", err=True)


def fail(message: str) -> NoReturn:
    complain(message)
    sys.exit(2)
