"""Applying edits to a file's bytes, leaving all other bytes as they are."""

import re
from collections.abc import Iterable, Sequence

from gradlint.engine.findings import TextEdit
from gradlint.fixes.notebook import splice_cells
from gradlint.sources.decoding import decode, decode_python
from gradlint.sources.edits import Edit

_LINE_END = re.compile(r"\r\n?|\n")


class FixError(Exception):
    """Why a file is left as it is."""


def apply_edits(data: bytes, edits: Sequence[TextEdit], *, notebook: bool) -> bytes:
    characters, encoding = decode(data) if notebook else decode_python(data)
    try:
        if characters.encode(encoding) != data:
            raise FixError(f"its {encoding} text does not encode back to the same bytes")
        if notebook:
            cells = {edit.cell for edit in edits}
            characters = splice_cells(
                characters,
                lambda cell, code: _offsets(code, [e for e in edits if e.cell == cell]),
                {cell for cell in cells if cell is not None},
            )
        else:
            characters = _splice(characters, _offsets(characters, edits))
        return characters.encode(encoding)
    except UnicodeError:
        raise FixError(f"the fixed text cannot be encoded as {encoding}") from None


def _offsets(characters: str, edits: Iterable[TextEdit]) -> list[Edit]:
    """Edits by offset and in order, each using the line end of the line that it starts on."""
    ends = list(_LINE_END.finditer(characters))
    starts = [0, *(end.end() for end in ends)]
    placed: list[Edit] = []
    for edit in sorted(edits, key=lambda e: (e.line, e.column, e.end_line, e.end_column)):
        newline = ends[min(edit.line, len(ends)) - 1][0] if ends else "\n"
        start = starts[edit.line - 1] + edit.column - 1
        if placed and start < placed[-1].end:
            raise FixError("internal error: the edits of one fix overlap")
        end = starts[edit.end_line - 1] + edit.end_column - 1
        placed.append(Edit(start, end, edit.text.replace("\n", newline)))
    return placed


def _splice(characters: str, edits: Iterable[Edit]) -> str:
    pieces, done = [], 0
    for start, end, text in edits:
        pieces += [characters[done:start], text]
        done = end
    return "".join([*pieces, characters[done:]])
