"""What a check gives: plain data, with no tree behind it.

Lines and columns count from 1, in code points, and ends are exclusive. In a notebook, lines count
from the top of the cell, and cells from 1 with markdown included.
"""

import os
from collections.abc import Mapping
from typing import NamedTuple

from gradlint.rules.catalogue import NOT_CHECKED, all_rules
from gradlint.sources.errors import SourceError


class Location(NamedTuple):
    path: str  # absolute
    cell: int | None
    line: int
    column: int
    end_line: int
    end_column: int
    excerpt: tuple[str, ...] = ()  # the first few lines from `line` on, for display


class Note(NamedTuple):
    """One piece of evidence, in any file."""

    location: Location
    message: str


class TextEdit(NamedTuple):
    """Replace a range of the finding's file with `text`, whose lines end in a line feed."""

    cell: int | None
    line: int
    column: int
    end_line: int
    end_column: int
    text: str


class Repair(NamedTuple):
    """A fix: edits that are applied together or not at all."""

    title: str
    safe: bool
    edits: tuple[TextEdit, ...]


class HeldBack(NamedTuple):
    """A fix that is not offered, because of a use in another file."""

    safe: bool
    use: Location


class Finding(NamedTuple):
    code: str
    message: str
    remedy: str
    location: Location
    evidence: tuple[Note, ...] = ()
    fix: Repair | None = None
    # What a baseline knows it by: the code at fault, and the definitions around it.
    snippet: str = ""
    scope: str = ""
    held_back: HeldBack | None = None
    # The code of the finding whose place it takes.
    replaces: str = ""

    @property
    def name(self) -> str:
        return all_rules()[self.code].name

    @property
    def order(self) -> tuple[str, int, int, int, str, str]:
        at = self.location
        return at.path, at.cell or 0, at.line, at.column, self.code, self.message


class Unfinished(NamedTuple):
    """A definition, or a top-level statement, whose analysis ran out of budget."""

    path: str  # absolute
    cell: int | None
    line: int
    name: str


class Reason(NamedTuple):
    """Where a fact comes from. `file` is empty for the file itself."""

    fact: str
    file: str
    line: int
    code: str


class Tensor(NamedTuple):
    """An expression. `hint` is its shape, where that is worth showing in the text."""

    location: Location
    summary: str
    reasons: tuple[Reason, ...]
    hint: str


class Result(NamedTuple):
    """The outcome for one file."""

    findings: tuple[Finding, ...] = ()
    # Faults of gradlint itself. Each names the rule; the caller adds the file.
    errors: tuple[str, ...] = ()
    baselined: int = 0
    # 1 for a module that parses; for a notebook, the number of cells that do.
    parsed_parts: int = 0
    # False when the file has fixes but libcst does not give its text back exactly.
    round_trips: bool = True
    # The files that were read, the paths that were looked for, and the folders that were listed.
    digests: Mapping[str, str] = {}
    kinds: Mapping[str, str] = {}
    listings: Mapping[str, list[str]] = {}
    # A fix rests on how the project's other files use the code; see `check`'s `neighbours`.
    needs_neighbours: bool = False
    # In the order of the file. Findings may be missing there.
    unfinished: tuple[Unfinished, ...] = ()


def not_checked(path: str, error: SourceError, text: str | None = None) -> Finding:
    """GRD001. `text` is that of the file or cell, where there is one to show."""
    line, column = error.line, error.column
    excerpt = tuple(row[:500] for row in (text or "").split("\n", line)[line - 1 : line] if row)
    location = Location(path, error.cell, line, column, line, column + 1, excerpt)
    what = "cell" if error.cell else "file"
    return Finding(NOT_CHECKED, f"{what} not checked: {error.reason}", error.remedy, location)


def internal_error(culprit: str, error: BaseException) -> str:
    import traceback

    if os.environ.get("GRADLINT_TRACEBACK"):
        traceback.print_exception(error)
    frame = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    summary = f"{type(error).__name__}: {error}"[:300]
    origin = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return f"internal error in {culprit}: {summary} ({origin})"
