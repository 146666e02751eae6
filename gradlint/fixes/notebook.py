"""Editing cells inside a notebook's JSON text, so that its layout and escapes survive."""

import json
import re
from collections.abc import Callable, Collection, Iterator

from gradlint.sources.edits import Edit

_DECODER = json.JSONDecoder()
_FILLER = re.compile(r"[ \t\r\n,:]*")
# How one character is spelled in a JSON string; a surrogate pair is one character.
_SPELLING = re.compile(
    r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w | \\u\w{4} | \\. | .", re.VERBOSE | re.DOTALL
)
_LINE_FEEDS = frozenset({"\\n", "\\u000a", "\\u000A"})


def splice_cells(
    document: str, edits_of: Callable[[int, str], list[Edit]], numbers: Collection[int]
) -> str:
    """`edits_of(number, code)` gives a cell's edits, in order, by offset into its code."""
    cells = list(_items(document, _member(document, _skip(document, 0), "cells")[0]))
    for number in sorted(numbers, reverse=True):
        start, end = _member(document, cells[number - 1][0], "source")
        source = document[start:end]
        edits = edits_of(number, "".join(json.loads(source)))
        document = document[:start] + _edited(source, edits, document.isascii()) + document[end:]
    return document


def _edited(source: str, edits: list[Edit], ascii_only: bool) -> str:
    """`source` is the JSON of one string, or of a list of lines."""
    strings = list(_items(source, 0)) if source[0] == "[" else [(0, len(source))]
    spelled = [s for start, end in strings for s in _SPELLING.findall(source, start + 1, end - 1)]
    for start, end, text in reversed(edits):
        spelled[start:end] = [json.dumps(char, ensure_ascii=ascii_only)[1:-1] for char in text]
    if source[0] != "[":
        return f'"{"".join(spelled)}"'
    opening, closing = (source[: strings[0][0]], source[strings[-1][1] :]) if strings else "[]"
    comma = source[strings[0][1] : strings[1][0]] if len(strings) > 1 else f",{opening[1:]}"
    lines = "".join(f"{s}\n" if s in _LINE_FEEDS else s for s in spelled).removesuffix("\n")
    return opening + comma.join(f'"{line}"' for line in lines.split("\n")) + closing


def _skip(document: str, offset: int) -> int:
    filler = _FILLER.match(document, offset)
    return filler.end() if filler else offset


def _items(document: str, bracket: int) -> Iterator[tuple[int, int]]:
    """The spans of an array's values, or of an object's keys and values in turn."""
    start = _skip(document, bracket + 1)
    while document[start] not in "]}":
        end = _DECODER.raw_decode(document, start)[1]
        yield start, end
        start = _skip(document, end)


def _member(document: str, brace: int, name: str) -> tuple[int, int]:
    items = list(_items(document, brace))
    keys = [json.loads(document[start:end]) for start, end in items[::2]]
    return dict(zip(keys, items[1::2], strict=True))[name]
