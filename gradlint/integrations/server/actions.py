"""What can be done about a finding: its fix, or a `noqa` comment."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lsprotocol import types

from gradlint.engine.findings import Finding, TextEdit
from gradlint.integrations.server.buffers import Buffer
from gradlint.report.text import printable
from gradlint.rules.catalogue import NOT_CHECKED
from gradlint.sources.decoding import unify_newlines
from gradlint.sources.noqa import add_noqas


class Action(NamedTuple):
    title: str
    edits: tuple[types.TextEdit, ...]
    # Editors may apply a preferred action without showing its title.
    preferred: bool = False


def actions_for(finding: Finding, buffer: Buffer, *, fixable: bool) -> Iterator[Action]:
    if fixable and (fix := finding.fix):
        title = f"Fix {finding.code}{'' if fix.safe else ' (unsafe)'}: {printable(fix.title)}"
        yield Action(title, _placed(fix.edits, buffer), preferred=fix.safe)
    if finding.code == NOT_CHECKED:
        return  # a comment would hide that the whole file goes unchecked
    text = unify_newlines(buffer.text.removeprefix("\ufeff"))
    offset = sum(len(above) + 1 for above in text.split("\n")[: finding.location.line - 1])
    if edit := add_noqas(text, [(offset, finding.code)])[0]:
        edits = [_edit(text, *edit)]
        yield Action(f"Add `# noqa: {finding.code}` to this line", _placed(edits, buffer))


def _edit(text: str, start: int, end: int, new: str) -> TextEdit:
    line, line_start = text.count("\n", 0, start) + 1, text.rfind("\n", 0, start)
    return TextEdit(None, line, start - line_start, line, end - line_start, new)


def _placed(edits: Iterable[TextEdit], buffer: Buffer) -> tuple[types.TextEdit, ...]:
    """In the order that `--fix` applies them, which decides between edits at one position."""
    ordered = sorted(edits, key=lambda e: (e.line, e.column, e.end_line, e.end_column))
    return tuple(
        types.TextEdit(buffer.range(edit), edit.text.replace("\n", buffer.newline))
        for edit in ordered
    )
