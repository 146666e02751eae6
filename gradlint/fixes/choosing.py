"""Which fixes can be applied to a file in one round."""

from collections.abc import Iterable

from gradlint.engine.findings import Finding, TextEdit


def choose(findings: Iterable[Finding], unsafe: bool) -> tuple[list[Finding], list[TextEdit]]:
    """Take fixes in order. One that clashes with an earlier one waits for the next round."""
    chosen = []
    edits: dict[TextEdit, None] = {}
    by_line: dict[tuple[int | None, int], list[TextEdit]] = {}
    for finding in findings:
        if finding.fix is None or not (finding.fix.safe or unsafe):
            continue
        new = [edit for edit in finding.fix.edits if edit not in edits]
        near = {other for edit in new for line in _lines(edit) for other in by_line.get(line, ())}
        near.difference_update(finding.fix.edits)
        if any(_clash(edit, other) for edit in new for other in near):
            continue
        chosen.append(finding)
        for edit in new:
            edits[edit] = None
            for line in _lines(edit):
                by_line.setdefault(line, []).append(edit)
    return chosen, list(edits)


def _lines(edit: TextEdit) -> list[tuple[int | None, int]]:
    return [(edit.cell, line) for line in range(edit.line, edit.end_line + 1)]


def _clash(one: TextEdit, other: TextEdit) -> bool:
    """Touching counts too: there, the order of the two texts would be a guess."""
    return (
        one.cell == other.cell
        and (one.line, one.column) <= (other.end_line, other.end_column)
        and (other.line, other.column) <= (one.end_line, one.end_column)
    )
