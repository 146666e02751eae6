"""Suppression comments, read as flake8 reads them."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradlint.sources.edits import Edit
from gradlint.sources.limits import STRING_OR_COMMENT

_NOQA = re.compile(r"# noqa(?::\s?(?P<codes>[A-Z]+[0-9]+(?:[,\s]*[A-Z]+[0-9]+)*))?", re.IGNORECASE)
_SKIP_FILE = re.compile(r"#\s*gradlint\s*:\s*skip-file\b")
_LINE_STRUCTURE = re.compile(rf"{STRING_OR_COMMENT.pattern} | \\\n | \n", STRING_OR_COMMENT.flags)


class Noqa(NamedTuple):
    """One directive, by offsets into the text. With no codes it suppresses everything."""

    start: int
    end: int
    codes: tuple[str, ...]
    # The lines it speaks for: several when a string or a backslash joins them.
    reach: range
    # flake8 also obeys a directive inside a string.
    in_comment: bool

    def covers(self, code: str) -> bool:
        return not self.codes or code.startswith(self.codes)


def find_noqas(text: str) -> list[Noqa]:
    if not _NOQA.search(text):
        return []
    noqas = []
    for start, end, comment in _joined_lines(text):
        if found := _NOQA.search(text, start, end):
            codes = tuple(found["codes"].replace(",", " ").split()) if found["codes"] else ()
            reach = range(start, end + 1)
            noqas.append(Noqa(found.start(), found.end(), codes, reach, comment <= found.start()))
    return noqas


def add_noqas(text: str, findings: Sequence[tuple[int, str]]) -> list[Edit | None]:
    """For each offset and code, the edit that suppresses it. Those of one line share theirs.

    Where a string or a backslash continues the line, the comment goes where that ends.
    """
    line_ends = [end for _, end, _ in _joined_lines(text)]
    ends = [line_ends[bisect_left(line_ends, offset)] for offset, _ in findings]
    existing = {noqa.reach[-1]: noqa for noqa in find_noqas(text)}
    codes: dict[int, set[str]] = {}
    for end, (_, code) in zip(ends, findings, strict=True):
        codes.setdefault(end, set()).add(code)

    def edit(end: int) -> Edit | None:
        listed, old = ", ".join(sorted(codes[end])), existing.get(end)
        if old is None:
            return Edit(len(text[:end].rstrip(" \t")), end, f"  # noqa: {listed}")
        # Only the first directive counts, and one inside a string is the program's data.
        return Edit(old.end, old.end, f", {listed}") if old.in_comment else None

    return [edit(end) for end in ends]


def skips_file(text: str) -> bool:
    if not _SKIP_FILE.search(text):
        return False
    pieces = (found[0] for found in STRING_OR_COMMENT.finditer(text))
    return any(piece[0] == "#" and _SKIP_FILE.search(piece) for piece in pieces)


def _joined_lines(text: str) -> Iterator[tuple[int, int, int]]:
    """Each line's start, its end, and the start of its comment (its end if it has none)."""
    start, comment = 0, None
    for token in _LINE_STRUCTURE.finditer(text):
        if token[0] == "\n":
            yield start, token.start(), token.start() if comment is None else comment
            start, comment = token.end(), None
        elif token[0][0] == "#":
            comment = token.start()
    yield start, len(text), len(text) if comment is None else comment
