"""Drive gradlint as its users do: through the command."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from .catalogue import Mark


def gradlint(*arguments, stdin=None):
    return _run(arguments, stdin).stdout


def _run(arguments, stdin=None):
    command = [sys.executable, "-m", "gradlint", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", timeout=300)
    # A crash of Python exits with 1 too, but leaves stdout empty.
    assert done.returncode in (0, 1), f"exit {done.returncode}: {done.stderr}"
    assert done.stdout.strip(), f"no output: {done.stderr}"
    return done


def check(paths, *options):
    return check_with_warnings(paths, *options)[0]


def check_with_warnings(paths, *options):
    done = _run(["check", "--isolated", "--no-cache", "--output-format", "json", *options, *paths])
    findings = json.loads(done.stdout)
    return [{**f, "path": Path(f["path"]).resolve()} for f in findings], done.stderr


def by_fixture(fixtures, findings):
    """Group findings by fixture id."""
    owners = {file: fixture.id for fixture in fixtures for file in fixture.files}
    grouped = defaultdict(list)
    for finding in findings:
        grouped[owners[finding["path"]]].append(finding)
    return grouped


def lint(fixtures):
    """What the default rules and each fixture's own rule find, by fixture id."""
    paths = [fixture.path for fixture in fixtures]
    found = by_fixture(fixtures, check(paths))
    everything = by_fixture(fixtures, check(paths, "--select", "ALL"))
    for fixture in fixtures:
        if not with_code(fixture.code, found[fixture.id]):
            found[fixture.id] += with_code(fixture.code, everything[fixture.id])
    return found


def fix(fixtures, *options):
    """Apply the fixes of the default rules and of each fixture's own rule."""
    paths = [fixture.path for fixture in fixtures]
    on_by_default = {finding["code"] for finding in check(paths)}
    groups = defaultdict(list)
    for fixture in fixtures:
        selection = () if fixture.code in on_by_default else ("--extend-select", fixture.code)
        groups[selection].append(fixture.path)
    for selection, group in groups.items():
        check(group, "--fix", *selection, *options)


def with_code(code, findings):
    return [finding for finding in findings if finding["code"] == code]


def as_marks(fixture, findings):
    """A line that holds two findings of one rule is marked once."""
    return sorted({Mark(fixture.name_of(f["path"]), f["line"], f["code"]) for f in findings})


def describe(findings):
    lines = [f"{f['path'].name}:{f['line']}: {f['code']} {f['message']}" for f in findings]
    return "\n".join(lines) or "no findings"
