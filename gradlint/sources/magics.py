"""Turning a notebook cell's IPython syntax into Python of the same length.

Equal length means that an offset in the result is the same offset in the cell.
"""

import re

from gradlint.sources.limits import STRING_OR_COMMENT

# A letter that looks like `!`: a name that nothing defines, so its value is unknown.
UNKNOWN_NAME = "\u01c3"
# These run their body once, in the notebook's own namespace.
_PYTHON_CELL_MAGICS = frozenset({"time", "capture", "prun", "debug"})
_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#[^\n]*)?\n)*[ \t]*%%(\w*)")
_REST = r"(?:\\\n|[^\n])*"
_TARGET = r"""\*?\w+(?:\.\w+|\[(?:\w*|"\w*"|'\w*')\])*"""
_TARGETS = rf"[(\[]?{_TARGET}(?: *, *{_TARGET})*,?[)\]]? *=(?!=)"
_AUTOMAGICS = (
    "cat|cd|clear|conda|cp|env|history|less|ll|load|load_ext|ls|lsmagic|mamba|man|matplotlib|"
    "mkdir|more|mv|pip|pwd|reload_ext|autoreload|rm|rmdir|run|set_env|store|time|timeit|who|whos"
)
# `%time y = f(x)` really binds `y`, so the assignment stays.
_TIMED_ASSIGNMENT = re.compile(rf"[ \t]*(%time[ \t]+)(?={_TARGETS})(?![^\n]*=\s*[!%])")
_MAGICS = (
    re.compile(rf"[ \t]*([!%?/,;]{_REST})"),
    re.compile(rf"[ \t]*{_TARGETS}[ \t]*([!%]{_REST})"),
    re.compile(r"[ \t]*([\w.*%\[\]()'\"]+\?\??)[ \t]*(?=\n|\Z)"),
    re.compile(
        rf"[ \t]*((?:{_AUTOMAGICS})[ \t]+(?!(?:if|in|is|and|or|not)\b)"
        rf"(?:[\w~$'\"]|[-./]+[\w/]|\.\.){_REST})"
    ),
)
_STRUCTURE = re.compile(
    rf"{STRING_OR_COMMENT.pattern} | \\\n | [(\[{{}}\])\n]", STRING_OR_COMMENT.flags
)


def is_python(cell: str) -> bool:
    magic = _CELL_MAGIC.match(cell)
    return magic is None or magic[1] in _PYTHON_CELL_MAGICS


def neutralise(cell: str) -> str:
    pieces = []
    start = 0
    while start < len(cell):
        if timed := _TIMED_ASSIGNMENT.match(cell, start):
            end = timed.end()
            pieces += [cell[start : timed.start(1)], f"{UNKNOWN_NAME};".ljust(len(timed[1]))]
        elif magic := next(filter(None, (form.match(cell, start) for form in _MAGICS)), None):
            end = magic.end(1)
            # `%%time` above an indented body must not become a statement of its own.
            name = "#" if magic[1].startswith("%%") else UNKNOWN_NAME
            pieces += [cell[start : magic.start(1)], name, blank(magic[1][1:])]
        else:
            end = _end_of_statement(cell, start)
            pieces.append(cell[start:end])
        start = end
    return "".join(pieces)


def blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _end_of_statement(cell: str, start: int) -> int:
    """Inside brackets, strings and continued lines, `%` and `!` are Python's own."""
    depth = 0
    for token in _STRUCTURE.finditer(cell, start):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        elif token[0] == "\n" and depth <= 0:
            return token.end()
    return len(cell)
