"""Turning IPython's syntax into Python of the same length.

Equal length means that an offset in the result is the same offset in the cell or file.
"""

import re

from gradlint.sources.edits import UNKNOWN_NAME
from gradlint.sources.limits import STRING_OR_COMMENT

# These run their body once, in the notebook's own namespace.
_PYTHON_CELL_MAGICS = frozenset({"time", "capture", "prun", "debug", "local", "pyspark"})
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
    re.compile(rf"[ \t]*((?:!(?!=)|%+ ?[A-Za-z_]|\?){_REST})"),
    re.compile(r"[ \t]*([\w.*%\[\]()'\"]+\?\??)[ \t]*(?=\n|\Z)"),
    re.compile(
        rf"[ \t]*((?:{_AUTOMAGICS})[ \t]+(?!(?:if|in|is|and|or|not)\b)"
        rf"(?:[\w~$'\"]|[-./]+[\w/]|\.\.){_REST})"
    ),
)
# In a module, a line that starts like this is more likely a slip than a magic.
_CELL_MAGICS = (re.compile(rf"[ \t]*([!%/,;]{_REST})"), *_MAGICS)
_STRUCTURE = re.compile(
    rf"""{STRING_OR_COMMENT.pattern} | \\\n | [(\[{{}}\])\n]
    | [=!<>]= | =[ \t]*(?P<assigned>[!%]{_REST})""",
    STRING_OR_COMMENT.flags,
)


def is_python(cell: str) -> bool:
    magic = _CELL_MAGIC.match(cell)
    return magic is None or magic[1] in _PYTHON_CELL_MAGICS


def neutralise(code: str, *, is_cell: bool) -> str:
    forms = _CELL_MAGICS if is_cell else _MAGICS
    pieces = []
    start = 0
    while start < len(code):
        if timed := _TIMED_ASSIGNMENT.match(code, start):
            end = timed.end()
            pieces += [code[start : timed.start(1)], f"{UNKNOWN_NAME};".ljust(len(timed[1]))]
        else:
            line = next(filter(None, (form.match(code, start) for form in forms)), None)
            magic, end = line.span(1) if line else _assigned_magic(code, start)
            pieces += [code[start:magic], _stand_in(code[magic:end])]
        start = end
    return "".join(pieces)


def blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _stand_in(magic: str) -> str:
    # `%%time` above an indented body must not become a statement of its own.
    return magic and ("#" if magic.startswith("%%") else UNKNOWN_NAME) + blank(magic[1:])


def _assigned_magic(code: str, start: int) -> tuple[int, int]:
    """The span of the `!ls` in `if x: y = !ls`; in plain Python, an empty one at the line's end.

    Inside brackets, strings and continued lines, `%` and `!` are Python's own.
    """
    depth = 0
    for token in _STRUCTURE.finditer(code, start):
        if token["assigned"] and depth <= 0:
            return token.span("assigned")
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        elif token[0] == "\n" and depth <= 0:
            return token.end(), token.end()
    return len(code), len(code)
