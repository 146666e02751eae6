"""The `verify` command."""

import sys
import time

import click

from gradlint.cli import INTERRUPTED
from gradlint.cli.user_code import (
    KeepsScriptArguments,
    python_option,
    signals_interrupt,
    timeout_option,
)
from gradlint.report.text import printable
from gradlint.verify import allowed, output
from gradlint.verify.result import Result
from gradlint.verify.running.job import Job
from gradlint.verify.settings import HALF_DTYPES, CannotRun
from gradlint.verify.supervisor import Supervisor
from gradlint.verify.targets import jobs_for

_NOTHING_RAN = 2


@click.command(cls=KeepsScriptArguments)
@click.argument("targets", nargs=-1, required=True, metavar="TARGET... [-- ARGS]")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]SHAPE|EXPR",
    help="An argument for an expression: 2x3, mask=2x5:bool or Python code. Repeats.",
)
@click.option(
    "--device",
    type=click.Choice(["cpu", "cuda", "both"]),
    help="Move each check there; 'both' also compares the two. Default: leave it where it is.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63 - 1),
    default=0,
    metavar="N",
    help="Seed for torch, NumPy, random and the experiments. Default: 0.",
)
@timeout_option("Limit for each target. Default: stop after 600 s without progress.")
@python_option
@click.option(
    "--allow",
    multiple=True,
    metavar="NAME",
    help="Trust this Function or hook, or the cuts in this function or class. Repeats.",
)
@click.option("--atol", type=float, metavar="X", help="Absolute tolerance. Default: 1e-5.")
@click.option("--rtol", type=float, metavar="X", help="Relative tolerance. Default: 1e-3.")
@click.option(
    "--dtype",
    type=click.Choice(HALF_DTYPES),
    help="Also run an expression in this dtype, and name the op that overflows or meets another.",
)
@click.option("--output-format", type=click.Choice(["text", "json"]), default="text")
@click.pass_context
def verify(
    ctx: click.Context,
    targets: tuple[str, ...],
    inputs: tuple[str, ...],
    device: str | None,
    seed: int,
    timeout: float | None,
    python: str | None,
    allow: tuple[str, ...],
    atol: float | None,
    rtol: float | None,
    dtype: str | None,
    output_format: str,
) -> None:
    """Run gradient checks, and say why they fail. This runs your code.

    \b
    TARGET is one of:
      script.py                       every gradcheck in it; ARGS go to the script
      tests/  test_x.py::test_y       the same through pytest; ARGS go to pytest
      'model.py::Net(8)' --input 2x3  a Module, Function or function, with no test

    Exit status: 0 if every check passed and no gradient is wrong, 1 otherwise, 2 if nothing could
    be run.
    """
    arguments = ctx.meta["gradlint.arguments"]
    template = Job(
        "script", [], arguments, list(inputs), device, seed, list(allow), atol, rtol, dtype
    )
    try:
        template.settings()
    except ValueError as error:
        raise click.UsageError(f"--{error}") from None
    screen = _Screen(as_text=output_format == "text")
    supervisors: list[Supervisor] = []
    refused = interrupted = False
    try:
        with signals_interrupt():
            for job in jobs_for(targets, template):
                supervisors.append(Supervisor(job, screen.show, screen.wait))
                supervisors[-1].run(python or sys.executable, timeout)
    except CannotRun as error:
        screen.tell(f"error: {error}")
        refused = True
    except KeyboardInterrupt:
        screen.tell("interrupted")
        interrupted = True
    for notice in (notice for supervisor in supervisors for notice in supervisor.notices):
        screen.tell(f"note: {notice}")
    reached = any(supervisor.checks for supervisor in supervisors)
    for warning in allowed.unmatched(allow, screen.results):
        screen.tell(f"warning: {warning}")
    screen.finish(reached)
    if interrupted:
        ctx.exit(INTERRUPTED)
    if not reached and not refused:
        screen.tell("error: no check was reached; without a test, use 'file.py::Net()' --input 2x3")
    if refused or not reached:
        ctx.exit(_NOTHING_RAN)
    ctx.exit(0 if all(result.ok for result in screen.results) else 1)


class _Screen:
    """Results on stdout as they come; progress and messages on stderr."""

    def __init__(self, as_text: bool) -> None:
        self.results: list[Result] = []
        self._as_text = as_text
        self._terminal = sys.stderr.isatty()
        self._started = time.monotonic()
        self._due = self._started + (2 if self._terminal else 15)
        self._status_shown = False

    def show(self, result: Result) -> None:
        self.results.append(result)
        if self._as_text:
            self._clear()
            click.echo(output.as_text(result))

    def wait(self, activity: str) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        self._due = now + (0.2 if self._terminal else 15)
        status = (
            f"{now - self._started:.0f} s, {len(self.results)} checked: {activity or 'running'}"
        )
        if self._terminal:
            click.echo(f"\x1b[K{printable(status)[:79]}\r", err=True, nl=False)
            self._status_shown = True
        else:
            self.tell(status)

    def tell(self, message: str) -> None:
        self._clear()
        click.echo(printable(message), err=True)

    def finish(self, reached: bool) -> None:
        self._clear()
        if not self._as_text:
            click.echo(output.as_json(self.results))
        if reached:
            self.tell(output.summary(self.results))

    def _clear(self) -> None:
        if self._status_shown:
            click.echo("\x1b[K", err=True, nl=False)
            self._status_shown = False
