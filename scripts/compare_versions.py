"""Run two versions of gradlint over real code, and print the difference in findings by rule.

Both run on this Python and its libraries. Exit status: 0 no difference, 1 a difference, 2 a run
that failed or had an internal error.
"""

import argparse
import io
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pinned import CHECKOUT, DEFAULT_WORK, PINS, fail, package, say, work_folder

from gradlint.report.text import printable
from gradlint.sources.decoding import decode_python, unify_newlines
from gradlint.sources.errors import SourceError

# The chosen version comes first on the path, ahead of an installed one.
START = "import sys; sys.path[0] = sys.argv.pop(1); from gradlint.cli import main; main()"


class Place(NamedTuple):
    code: str
    path: Path
    cell: int
    line: int
    column: int


Findings = dict[Place, list[str]]


def export(repository: Path, revision: str | None, target: Path) -> Path:
    """Even the working tree is copied, so that it may be edited during a long run."""
    if revision is None:
        shutil.copytree(repository / "gradlint", target / "gradlint")
        return target
    command = ["git", "-C", repository, "archive", "--format=zip", "--", revision, "gradlint"]
    done = subprocess.run(command, capture_output=True)
    if done.returncode:
        fail(f"cannot read gradlint at {revision}: {done.stderr.decode(errors='replace').strip()}")
    zipfile.ZipFile(io.BytesIO(done.stdout)).extractall(target)
    return target


def check(version: Path, name: str, folder: Path, select: str | None) -> tuple[Findings, bool]:
    """The findings, and whether there was an internal error."""
    say(f"Checking {folder.name} with {name}")
    options = ["--isolated", "--no-cache", "--quiet", "--output-format=json"]
    options += [f"--select={select}"] if select else []
    command = [sys.executable, "-c", START, version, "check", *options, "."]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE)
    try:
        rows = json.loads(done.stdout)
    except ValueError:
        fail(f"{name} gave no findings for {folder} (exit status {done.returncode})")
    findings = defaultdict(list)
    for row in rows:
        at = Place(row["code"], folder / row["path"], row["cell"] or 0, row["line"], row["column"])
        findings[at].append(row["message"])
    return findings, done.returncode not in (0, 1)


def source_line(at: Place) -> str:
    try:
        data = at.path.read_bytes()
        if at.cell:
            text = "".join(json.loads(data)["cells"][at.cell - 1]["source"])
        else:
            text = decode_python(data).characters
        return unify_newlines(text).split("\n")[at.line - 1].strip()[:200]
    except (OSError, ValueError, LookupError, SourceError):
        return "(the line cannot be read)"


def print_difference(old: Findings, new: Findings) -> bool:
    places = sorted(at for at in {*old, *new} if old.get(at) != new.get(at))
    table = ["| Rule | Old | New | Added | Removed | Reworded |", "|---|--:|--:|--:|--:|--:|"]
    for code in sorted({at.code for at in places}):
        own = [at for at in places if at.code == code]
        print(f"## {code}\n")
        for at in own:
            cell = f":cell {at.cell}" if at.cell else ""
            for sign, findings in (("-", old), ("+", new)):
                for message in findings.get(at, ()):
                    print(printable(f"{sign} {at.path}{cell}:{at.line}:{at.column}: {message}"))
            print(f"      {printable(source_line(at))}")
        print()
        totals = [sum(at.code == code for at in findings) for findings in (old, new)]
        added, removed = (sum(at not in findings for at in own) for findings in (old, new))
        counts = [code, *totals, added, removed, len(own) - added - removed]
        table.append(f"| {' | '.join(map(str, counts))} |")
    print("\n".join(table) if places else f"No difference (findings: {len(new)}).")
    return bool(places)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("old", nargs="?", default="HEAD", help="a git revision (HEAD)")
    add("new", nargs="?", help="a git revision (the working tree)")
    add("--package", action="append", choices=PINS, default=[], help="repeatable (all of them)")
    add("--folder", action="append", type=Path, default=[], help="check this instead; repeatable")
    add("--select", metavar="RULES", help="as in gradlint (each version's default rules)")
    add("--work", type=Path, default=DEFAULT_WORK, help="for downloads (%(default)s)")
    add("--packages", type=Path, help="a folder that already holds the packages, as NAME-VERSION")
    add("--repository", type=Path, default=CHECKOUT, help="the clone of gradlint (this one)")
    options = parser.parse_args()
    for folder in options.folder:
        if not folder.is_dir():
            parser.error(f"{folder}: no such folder")
    return options


def main() -> int:
    options = parse_options()
    names = options.package or ([] if options.folder else list(PINS))
    revisions = [options.old, options.new]
    old: Findings = {}
    new: Findings = {}
    had_errors = False
    with tempfile.TemporaryDirectory() as scratch:
        versions = [
            export(options.repository, revision, Path(scratch, str(number)))
            for number, revision in enumerate(revisions)
        ]
        folders = [folder.resolve() for folder in options.folder]
        folders += [package(name, work_folder(options.work), options.packages) for name in names]
        for folder in folders:
            for version, revision, total in zip(versions, revisions, (old, new), strict=True):
                found, erred = check(
                    version, revision or "the working tree", folder, options.select
                )
                total.update(found)
                had_errors |= erred
    differs = print_difference(old, new)
    return 2 if had_errors else int(differs)


if __name__ == "__main__":
    sys.exit(main())
