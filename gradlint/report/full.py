"""Each finding with its source, evidence and remedy. Styled; the caller strips that for a pipe."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from click import style

from gradlint.engine.findings import Finding, Location
from gradlint.report.paths import place, shown
from gradlint.report.text import printable


class _Mark(NamedTuple):
    location: Location
    label: str | None  # None marks the finding itself


def render(findings: Sequence[Finding]) -> str:
    return "".join(f"{line}\n" for finding in findings for line in _finding(finding))


def _finding(finding: Finding) -> Iterator[str]:
    at = finding.location
    code = style(finding.code, fg="red", bold=True)
    yield f"{style(place(at), bold=True)}: {code} {printable(finding.message)}"
    marks = [_Mark(at, None), *(_Mark(*note) for note in finding.evidence)]
    marks = [mark for mark in marks if mark.location.excerpt]
    margin = " " * max(
        (len(str(m.location.line + len(m.location.excerpt) - 1)) for m in marks), default=1
    )
    home = (at.path, at.cell)
    for path, cell in dict.fromkeys((mark.location.path, mark.location.cell) for mark in marks):
        group = [mark for mark in marks if (mark.location.path, mark.location.cell) == (path, cell)]
        if (path, cell) == home:
            yield _frame(f"{margin} |")
        else:
            name = printable(shown(path)) + (f":cell {cell}" if cell else "")
            yield f"{_frame(f'{margin}-->')} {name}"
        yield from _excerpt(group, margin)
    yield f"{_frame(f'{margin} =')} {style('help', bold=True)}: {printable(finding.remedy)}"
    if finding.fix:
        flags = "--fix" if finding.fix.safe else "--fix --unsafe-fixes"
        title = printable(finding.fix.title)
        yield f"{_frame(f'{margin} =')} {style('fix', bold=True)}: {title} ({flags})"
    yield ""


def _excerpt(marks: list[_Mark], margin: str) -> Iterator[str]:
    rows = [
        (mark.location.line + index, text, mark)
        for mark in marks
        for index, text in enumerate(mark.location.excerpt[: None if mark.label is None else 1])
    ]
    rows.sort(key=lambda row: row[0])
    for (number, text), on_line in groupby(rows, key=lambda row: row[:2]):
        yield f"{_frame(f'{number:>{len(margin)}} |')} {_visible(text)}".rstrip()
        for _, _, mark in on_line:
            yield f"{_frame(f'{margin} |')} {_underline(mark, number, text)}"


def _underline(mark: _Mark, number: int, text: str) -> str:
    at = mark.location
    start = at.column - 1 if number == at.line else len(text) - len(text.lstrip())
    end = at.end_column - 1 if number == at.end_line else len(text)
    indent, length = " " * _width(text[:start]), max(_width(text[start:end]), 1)
    if mark.label is None:
        return indent + style("^" * length, fg="red", bold=True)
    return indent + style(f"{'-' * length} {printable(mark.label)}", fg="cyan")


def _visible(text: str) -> str:
    return printable(text.replace("\t", "    "))


def _width(text: str) -> int:
    """Terminal cells: East Asian characters take two, combining marks none."""
    spacing = (char for char in _visible(text) if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


def _frame(text: str) -> str:
    return style(text, fg="blue")
