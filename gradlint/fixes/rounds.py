"""Fixing files in memory, round after round, until nothing changes.

Each round sees every file as the round before left it, so the outcome does not depend on the
order of files or the number of workers. Nothing is written until all rounds are over.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gradlint.engine.batch import Batch
from gradlint.engine.findings import Finding, Result
from gradlint.fixes.choosing import choose
from gradlint.fixes.splicing import FixError, apply_edits
from gradlint.fixes.writing import read_as_checked, save
from gradlint.sources.files import is_notebook

_MOST_ROUNDS = 50


@dataclass
class Change:
    old: bytes
    new: bytes
    fixed: list[Finding] = field(default_factory=list)


class Fixer:
    """`results` always describes the files with `changes` applied."""

    def __init__(
        self, batch: Batch, results: Mapping[Path, Result], stdin: Mapping[Path, bytes]
    ) -> None:
        self._batch = batch
        self._stdin = stdin
        self.results = dict(results)
        self.changes: dict[Path, Change] = {}
        self.refusals: dict[Path, str] = {}

    def settle(self, unsafe: bool) -> None:
        for round_number in range(_MOST_ROUNDS + 1):
            edited = [path for path in self.results if self._edit(path, unsafe)]
            if not edited:
                break
            before = dict(self.results)
            self._recheck(edited)
            for path in edited:
                codes = ", ".join(sorted({finding.code for finding in self.changes[path].fixed}))
                if _is_broken(self.results[path], before[path]):
                    self.refusals[path] = f"internal error: the fix for {codes} breaks the file"
                elif round_number == _MOST_ROUNDS:
                    self.refusals[path] = f"internal error: the fixes for {codes} never settle"
            self._undo_refused()
        self._undo_refused()

    def write(self) -> None:
        for path, change in self.changes.items():
            try:
                save(path, change.old, change.new)
            except FixError as error:
                self.refusals[path] = str(error)
        self._undo_refused()

    def _edit(self, path: Path, unsafe: bool) -> bool:
        fixed, edits = choose(self.results[path].findings, unsafe)
        if not edits or path in self.refusals:
            return False
        try:
            change = self.changes.get(path) or self._begin(path)
            new = apply_edits(change.new, edits, notebook=is_notebook(path))
        except FixError as error:
            self.refusals[path] = str(error)
            return False
        if new == change.new:
            return False
        self.changes[path] = Change(change.old, new, change.fixed + fixed)
        return True

    def _begin(self, path: Path) -> Change:
        result = self.results[path]
        if not result.round_trips:
            raise FixError(
                "libcst does not give it back byte for byte; look for a form feed before a "
                "statement, or a space as in `except E :`"
            )
        old = self._stdin[path] if path in self._stdin else read_as_checked(path, result)
        return Change(old, old)

    def _undo_refused(self) -> None:
        self._recheck([path for path in self.refusals if self.changes.pop(path, None)])

    def _recheck(self, changed: Collection[Path]) -> None:
        names = set(map(str, changed))
        stale = [
            path
            for path, result in self.results.items()
            if str(path) in names or not names.isdisjoint(result.digests)
        ]
        overlay = {**self._stdin, **{path: change.new for path, change in self.changes.items()}}
        self.results.update(self._batch.run(stale, overlay))


def _is_broken(after: Result, before: Result) -> bool:
    return after.parsed_parts < before.parsed_parts or len(after.errors) > len(before.errors)
