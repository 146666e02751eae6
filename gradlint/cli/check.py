"""`gradlint check`: its options."""

import sys
from typing import Any

import click

from gradlint.cli.options import (
    FILE,
    config_option,
    isolated_option,
    list_option,
    output_format_option,
)
from gradlint.cli.run import Request, run
from gradlint.cli.streams import fail
from gradlint.engine.findings import internal_error
from gradlint.settings import Options, SettingsError

_CONFLICTS = (
    ("config", "isolated"),
    ("baseline", "no-baseline"),
    ("write-baseline", "diff"),
    *(("add-noqa", other) for other in ("fix", "diff", "write-baseline", "statistics")),
)


@click.command(short_help="Check files and folders (the default command).")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@list_option("--select", "RULES", "Run only these: codes, prefixes, names, groups or ALL.")
@list_option("--extend-select", "RULES", "Run these as well.")
@list_option("--ignore", "RULES", "Do not run these.")
@list_option("--exclude", "GLOBS", "Skip these files and folders, in place of the setting.")
@list_option("--extend-exclude", "GLOBS", "Skip these as well.")
@click.option("--force-exclude", is_flag=True, help="Apply excludes to paths named outright too.")
@config_option
@isolated_option
@output_format_option
@click.option("--statistics", is_flag=True, help="Print a count for each rule, not the findings.")
@click.option("--fix", is_flag=True, help="Apply the safe fixes.")
@click.option("--unsafe-fixes", is_flag=True, help="Include fixes that may change behaviour.")
@click.option("--diff", is_flag=True, help="Print what --fix would change, and write nothing.")
@click.option("--add-noqa", is_flag=True, help="Put a noqa comment on each line with a finding.")
@click.option("--baseline", type=FILE, help="Report only findings that this file does not list.")
@click.option("--no-baseline", is_flag=True, help="Report the findings in the baseline too.")
@click.option("--write-baseline", type=FILE, help="Record the findings in this file, and exit 0.")
@click.option("--stdin-filename", metavar="PATH", help="Check stdin as if it were saved here.")
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Worker processes. Default: one a core, up to 8.",
)
@click.option("--exit-zero", is_flag=True, help="Exit 0 even with findings.")
@click.option("-q", "--quiet", is_flag=True, help="Print no summary and no progress.")
@click.option("--verbose", is_flag=True, help="Name each definition whose analysis was cut short.")
def check(**given: Any) -> None:
    """Check Python files and notebooks, without running them.

    PATH is a file, a folder (default: the current one), or `-` for stdin. Settings come from
    [tool.gradlint] in the nearest pyproject.toml that has it.

    Exit status: 0 no findings; 1 findings; 2 wrong usage, bad settings, a missing path or an
    internal error.
    """
    for one, other in _CONFLICTS:
        if given[one.replace("-", "_")] and given[other.replace("-", "_")]:
            raise click.UsageError(f"--{one} and --{other} cannot be used together.")
    given["no_baseline"] |= given["write_baseline"] is not None
    options = Options(**{name: given.pop(name) for name in Options._fields})
    request = Request(options, **given)
    if request.add_noqa and request.reads_stdin:
        raise click.UsageError("--add-noqa changes files, and cannot be used with stdin.")
    if request.statistics and request.output_format in ("sarif", "github"):
        raise click.UsageError(f"--statistics has no {request.output_format} format.")
    if request.reads_stdin and set(request.paths) - {"-"}:
        raise click.UsageError("stdin cannot be checked together with other paths.")
    try:
        sys.exit(run(request))
    except SettingsError as error:
        fail(str(error))
    except OSError as error:  # no process can be started, say, or the working folder is gone
        fail(f"cannot run: {error}")
    except Exception as error:  # a traceback would exit with 1, which means "findings"
        fail(internal_error("the command", error))
