"""Check that each file has the same findings in a whole run, in shuffled order and alone.

Every rule runs, and evidence and fixes are compared too. Exit status: 0 no difference, 1 a
difference, 2 a run that failed or had an internal error.
"""

import argparse
import json
import multiprocessing
import os
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from multiprocessing.connection import wait
from pathlib import Path

from pinned import fail, say

from gradlint import cli
from gradlint.engine.batch import find_targets
from gradlint.engine.check import preload
from gradlint.report.text import printable
from gradlint.rules.catalogue import all_rules
from gradlint.settings import Options, SettingsFinder
from gradlint.sources.discovery import absolute

OPTIONS = ["--isolated", "--no-cache", "--quiet", "--output-format=json", "--select=ALL"]

Findings = dict[Path, list[str]]


def run_command(paths: Sequence[Path], jobs: int, output: Path) -> None:
    sys.argv = ["gradlint", "check", *OPTIONS, f"--jobs={jobs}", *map(str, paths)]
    with output.open("w", encoding="utf-8") as sys.stdout:
        cli.main()


def check(runs: Sequence[Sequence[Path]], jobs: int, at_once: int = 1) -> Findings:
    """Each run is a fork of this process, which spares the imports and has read no file."""
    findings: Findings = defaultdict(list)
    pending, running = list(runs), {}
    with tempfile.TemporaryDirectory() as scratch:
        while pending or running:
            while pending and len(running) < at_once:
                paths, output = pending.pop(), Path(scratch, str(len(pending)))
                process = multiprocessing.get_context("fork").Process(
                    target=run_command, args=(paths, jobs, output)
                )
                process.start()
                running[process.sentinel] = (process, paths, output)
            process, paths, output = running.pop(wait(running)[0])
            process.join()
            try:
                rows = json.loads(output.read_bytes())
            except ValueError:
                rows = None
            if rows is None or process.exitcode not in (0, 1):
                fail(printable(f"the run on {paths[0]} failed (exit status {process.exitcode})"))
            for row in rows:
                findings[absolute(row["path"])].append(json.dumps(row))
    return dict(findings)


def print_difference(name: str, expected: Findings, found: Findings) -> bool:
    paths = sorted(path for path in {*expected, *found} if expected.get(path) != found.get(path))
    print(f"{name}: {sum(map(len, found.values()))} findings, {len(paths)} files differ")
    for path in paths:
        for sign, own, other in (("-", expected, found), ("+", found, expected)):
            for row in own.get(path, ()):
                if row not in other.get(path, ()):
                    print(sign, row)
    sys.stdout.flush()
    return bool(paths)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=absolute, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=0, help="of the shuffled order (0)")
    options = parser.parse_args()
    for folder in options.folders:
        if not folder.is_dir():
            parser.error(f"{folder}: no such folder")
    files = list(find_targets(options.folders, SettingsFinder(Options(isolated=True)), False))
    if not files:
        parser.error("the folders hold no file to check")
    random.Random(options.seed).shuffle(files)
    preload(frozenset(all_rules()))
    cores = os.cpu_count() or 1

    say(f"Checking {len(files)} files, three times")
    whole = check([options.folders], jobs=1)
    print(f"whole, --jobs 1: {sum(map(len, whole.values()))} findings in {len(files)} files")
    sys.stdout.flush()
    shuffled = check([files], jobs=cores + 1)
    differs = print_difference(f"shuffled, --jobs {cores + 1}", whole, shuffled)
    alone = check([[file] for file in files], jobs=1, at_once=cores)
    differs |= print_difference("alone", whole, alone)
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
