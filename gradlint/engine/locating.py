"""From nodes and offsets to positions that outlive the tree."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

import libcst as cst

from gradlint.engine.findings import Finding, HeldBack, Location, Note, Repair, TextEdit, Unfinished
from gradlint.rules.base import Diagnostic
from gradlint.sources.edits import UNKNOWN_NAME, Edit, Fix
from gradlint.sources.limits import STRING_OR_COMMENT
from gradlint.sources.source import Source

_EXCERPT_LINES = 5
_EXCERPT_WIDTH = 500
_SNIPPET_WIDTH = 200


def place(code: str, diagnostic: Diagnostic) -> Finding:
    source, node = diagnostic.site
    notes = [
        Note(locate(site.source, *site.source.header_span(site.node)), message)
        for site, message in diagnostic.evidence
    ]
    finding = finding_at(
        source,
        source.header_span(node),
        code,
        diagnostic.message,
        diagnostic.remedy,
        diagnostic.fix,
    )
    return finding._replace(evidence=tuple(dict.fromkeys(notes)), replaces=diagnostic.replaces)


def finding_at(
    source: Source, span: tuple[int, int], code: str, message: str, remedy: str, fix: Fix | None
) -> Finding:
    start, end = span
    return Finding(
        code,
        " ".join(part.strip() for part in message.split("\n")),  # it may quote wrapped code
        " ".join(part.strip() for part in remedy.split("\n")),
        locate(source, start, end),
        fix=_repair(source, fix) if fix and not fix.obstacle else None,
        held_back=_held_back(fix) if fix else None,
        snippet=_snippet(source.text[start:end]),
        scope=_scope(source, start),
    )


def locate(source: Source, start: int, end: int) -> Location:
    first, last = source.position(start), source.position(end)
    excerpt = tuple(line[:_EXCERPT_WIDTH] for line in source.lines(start, end)[:_EXCERPT_LINES])
    return Location(
        str(source.path), first.cell, first.line, first.column, last.line, last.column, excerpt
    )


def place_unfinished(source: Source, nodes: Iterable[cst.CSTNode]) -> tuple[Unfinished, ...]:
    placed = []
    for node in sorted(nodes, key=source.span):
        at = source.position(source.span(node)[0])
        placed.append(Unfinished(str(source.path), at.cell, at.line, _dotted_name(source, node)))
    return tuple(placed)


def _dotted_name(source: Source, node: cst.CSTNode) -> str:
    """Such as `Net.forward`. What has no name is called as in a traceback."""
    if isinstance(node, cst.ClassDef | cst.FunctionDef):
        own = node.name.value
    elif isinstance(node, cst.Lambda):
        own = "<lambda>"
    else:
        return "<module>"
    around = _definitions_at(source, source.span(node)[0])
    return ".".join([*(outer.name.value for outer in around if outer is not node), own])


def _held_back(fix: Fix) -> HeldBack | None:
    if fix.obstacle is None:
        return None
    path, line, column, cell = fix.obstacle
    return HeldBack(fix.safe, Location(str(path), cell, line, column, line, column))


def _repair(source: Source, fix: Fix) -> Repair | None:
    placed = [place_edit(source, edit) for edit in dict.fromkeys(fix.edits)]
    edits = tuple(filter(None, placed))
    return Repair(fix.title, fix.safe, edits) if edits and len(edits) == len(placed) else None


def place_edit(source: Source, edit: Edit) -> TextEdit | None:
    """None if it would rewrite a magic, or span cells."""
    start, end, text = edit
    if not 0 <= start <= end <= len(source.text):
        raise ValueError(f"{edit} lies outside the file")
    if UNKNOWN_NAME in text or source.text[start:end] != source.written[start:end]:
        return None
    placed = _within_cell(source, edit) if source.cells else edit
    if placed is None:
        return None
    first, last = source.position(placed.start), source.position(placed.end)
    return TextEdit(first.cell, *first[:2], *last[:2], placed.text)


def _within_cell(source: Source, edit: Edit) -> Edit | None:
    """Fit an edit into one cell. The line feed that follows each cell is ours, not the user's."""
    start, end, text = edit
    index = max(bisect_right(source.cells, start, key=lambda cell: cell.start) - 1, 0)
    cell = source.cells[index]
    if start == end and index and start == cell.start and text[:1].isspace():
        cell = source.cells[index - 1]  # an indented line continues the cell above
    if start == end == cell.end + 1:
        return Edit(cell.end, cell.end, "\n" + text.removesuffix("\n"))
    if end == cell.end + 1:
        return Edit(start, cell.end, text.removesuffix("\n"))
    return edit if cell.start <= start and end <= cell.end else None


def _snippet(code: str) -> str:
    if not code.startswith("#"):
        code = STRING_OR_COMMENT.sub(lambda found: "" if found[0][0] == "#" else found[0], code)
    return " ".join(code.split())[:_SNIPPET_WIDTH]


def _scope(source: Source, offset: int) -> str:
    return ".".join(definition.name.value for definition in _definitions_at(source, offset))


def _definitions_at(source: Source, offset: int) -> Iterator[cst.ClassDef | cst.FunctionDef]:
    """The definitions that hold an offset, outermost first."""
    body: Sequence[cst.BaseStatement] = source.statements_near(offset)
    while index := bisect_right(body, offset, key=lambda statement: source.span(statement)[0]):
        inner = body[index - 1]
        if offset > source.span(inner)[1] or not isinstance(inner, cst.ClassDef | cst.FunctionDef):
            break
        yield inner
        body = inner.body.body if isinstance(inner.body, cst.IndentedBlock) else []
