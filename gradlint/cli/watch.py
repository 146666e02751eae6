"""The `watch` command."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import click

from gradlint.cli import INTERRUPTED
from gradlint.cli.options import config_option, isolated_option, list_option, output_format_option
from gradlint.cli.streams import complain, fail, is_terminal, write
from gradlint.cli.user_code import (
    KeepsScriptArguments,
    python_option,
    signals_interrupt,
    timeout_option,
)
from gradlint.engine.findings import Finding
from gradlint.report.text import counted
from gradlint.rules.catalogue import WATCHED
from gradlint.settings import Options, SettingsError, SettingsFinder
from gradlint.verify.settings import CannotRun
from gradlint.verify.watching import table
from gradlint.verify.watching.launch import Launch, Ranks
from gradlint.verify.watching.placing import Placer, report_from
from gradlint.verify.watching.plan import LayerRow

_WHOLE_DOCUMENTS = ("json", "sarif")


@click.command(
    cls=KeepsScriptArguments, short_help="Run a training script, and check what it does."
)
@click.argument("script", required=False, metavar="SCRIPT [-- ARGS]")
@click.option("-m", "module", metavar="MODULE", help="Run this module, as `python -m` does.")
@click.option("--steps", type=click.IntRange(min=1), metavar="N", help="Stop after N steps.")
@click.option(
    "--quick",
    is_flag=True,
    help="Cut each DataLoader short, stop after two rounds of training and evaluation, and keep "
    "checkpoints in a scratch folder. The script's other effects still happen.",
)
@timeout_option("End the script after this time. Default: no limit.")
@python_option
@list_option("--select", "RULES", "Report only these: codes, prefixes, names, groups or ALL.")
@list_option("--extend-select", "RULES", "Report these as well.")
@list_option("--ignore", "RULES", "Do not report these.")
@config_option
@isolated_option
@output_format_option
@click.pass_context
def watch(
    ctx: click.Context,
    /,
    script: str | None,
    module: str | None,
    steps: int | None,
    quick: bool,
    timeout: float | None,
    python: str | None,
    output_format: str | None,
    **options: Any,
) -> None:
    """Run a training script, and report the rules from what happens. This runs your code.

    Exit status: 0 no findings; 1 findings, or the script failed; 2 nothing could be run.
    """
    if (script is None) == (module is None):
        raise click.UsageError("name one script, or one module with -m.")
    if options["config"] and options["isolated"]:
        raise click.UsageError("--config and --isolated cannot be used together.")
    if script is not None and not os.path.isfile(script):
        fail(f"{script}: {'not a script' if os.path.exists(script) else 'no such file'}")
    target = ["-m", str(module)] if script is None else [script]
    command = [python or sys.executable, *target, *ctx.meta["gradlint.arguments"]]
    name = output_format or ("full" if is_terminal(sys.stdout) else "concise")
    ranks, failure, status = Ranks.from_environment(), None, 0
    try:
        finder = SettingsFinder(Options(**options), also_on=WATCHED)
        finder.for_file(Path(script or "-").absolute())  # Bad settings are refused before the run.
        screen = _Screen(Placer(finder), name, speaks=not ranks.rank)
        try:
            with signals_interrupt():
                failure = Launch(ranks, screen.receive, timeout).run(
                    command,
                    2 if name in _WHOLE_DOCUMENTS else None,
                    steps=steps,
                    quick=quick,
                    package=(module or "").partition(".")[0],
                )
        except KeyboardInterrupt:
            failure, status = "interrupted", INTERRUPTED
    except (CannotRun, SettingsError, OSError) as error:
        fail(str(error))
    if screen.refusal:
        fail(screen.refusal)
    screen.finish(failure)
    ctx.exit(status or int(bool(failure or screen.findings)))


def names_a_script(args: list[str]) -> bool:
    """Whether these arguments are for `watch`, and not for a check of the folder `watch`."""
    ours = {"-m", "--steps", "--quick", "--timeout", "--python", "-h", "--help"}
    if any(each.partition("=")[0] in ours for each in args):
        return True
    try:
        context = watch.make_context("watch", list(args))
    except click.UsageError:
        return False
    return str(context.params["script"]).endswith(".py")


class _Screen:
    """Findings on stdout as they come; all else on stderr."""

    def __init__(self, placer: Placer, format_name: str, speaks: bool) -> None:
        self.findings: list[Finding] = []
        self.refusal: str | None = None
        self._placer, self._speaks = placer, speaks
        self._render = importlib.import_module(f"gradlint.report.{format_name}").render
        self._streams = format_name not in _WHOLE_DOCUMENTS
        self._troubles: set[str] = set()
        self._table = self._stopped = ""
        self._steps = self._passes = 0

    def receive(self, message: dict[str, Any]) -> None:
        match message["event"]:
            case "cannot-run":
                self.refusal = message["message"]
            case "finding" if self._speaks:
                if finding := self._placer.finding(report_from(message["report"])):
                    self.findings.append(finding)
                    write(self._render([finding]) if self._streams else "")
            case "trouble" if self._speaks and message["message"] not in self._troubles:
                self._troubles.add(message["message"])
                complain(message["message"], "warning")
            case "layers":
                rows = [LayerRow(*row) for row in message["rows"]]
                self._table = table.render(rows, message["step"])
            case "counts":
                self._steps = max(self._steps, message["steps"])
                self._passes = max(self._passes, message["passes"])
            case "stopped":
                self._stopped = f", stopped {message['reason']}"

    def finish(self, failure: str | None) -> None:
        if self._speaks:
            if not self._streams:
                write(self._render(sorted(self.findings, key=lambda finding: finding.order)))
            write(self._table, err=True)
            if not (self._steps or self._passes):
                complain("no optimizer step and no model call was seen", "warning")
            seen = f"{counted(self._steps, 'step')} and {counted(self._passes, 'model call')}"
            found = counted(len(self.findings), "finding") if self.findings else "no findings"
            write(f"Watched {seen}{self._stopped}: {found}.\n", err=True)
        if failure:
            complain(failure)
