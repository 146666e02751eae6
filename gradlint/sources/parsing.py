"""Text to a tree, or to a reason why there is none."""

import ast
import re
import sys
import warnings

import libcst as cst

from gradlint.sources.decoding import reject_impossible_characters
from gradlint.sources.errors import SourceError
from gradlint.sources.libcst_internals import parse_module, quick_nodes
from gradlint.sources.limits import STRING_OR_COMMENT, check_nesting

_PYTHON_2 = re.compile(
    r"""(?:^|[:;])\s*(?:print|exec)(?:\s+[\w\[{]|\s*"|\s*>>)
    | ^\s*except\s+[\w.()\ ,]+,\s*\w+\s*: | ^\s*raise\s+[\w.]+\s*,
    | `.+` | <> | \b\d+L\b | (?<![\w.])0\d+(?![\w.]) | \bur\"""",
    re.VERBOSE,
)
_INDENT_WITH_TAB = re.compile(
    rf"{STRING_OR_COMMENT.pattern} | (?P<indent>^[ \f]*\t[ \t\f]*)",
    STRING_OR_COMMENT.flags | re.MULTILINE,
)
_TRIAL = "import sys, libcst; libcst.parse_module(sys.stdin.buffer.read().decode())"
_TRIAL_SECONDS = 60


def parse(text: str) -> cst.Module:
    reject_impossible_characters(text)
    if check_nesting(text) and _kills_the_parser(text):
        raise SourceError(
            "the parser crashed on this file; look for a huge expression inside an f-string",
            "split the expression into smaller ones, or exclude the file",
        )
    try:
        with quick_nodes():
            return _parse_any_indents(text)
    except cst.ParserSyntaxError as error:
        line = None if error.message.startswith("tokenizer") else error.raw_line
        raise _syntax_error(text, line) from None
    except cst.CSTValidationError as error:
        raise _syntax_error(text, None, f"syntax error: {error}") from None
    except (SyntaxError, cst.CSTLogicError):
        raise _syntax_error(text, None) from None


def round_trips(tree: cst.Module, text: str) -> bool:
    """Whether the tree holds all of the text."""
    code = tree.code
    return code == text or _without_tabs(code) == _without_tabs(text)


def _parse_any_indents(text: str) -> cst.Module:
    """libcst refuses some mixtures of tabs and spaces that Python takes."""
    try:
        return parse_module(text)
    except cst.ParserSyntaxError:
        spaced = _without_tabs(text)
        if spaced == text or _is_badly_indented(text):
            raise
    return parse_module(spaced)


def _without_tabs(text: str) -> str:
    """Valid Python has the same blocks when a tab is one column wide, and offsets stay."""
    return _INDENT_WITH_TAB.sub(lambda f: f[0].replace("\t", " ") if f["indent"] else f[0], text)


def _is_badly_indented(text: str) -> bool:
    try:
        _parse_by_python(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return isinstance(error, IndentationError)
    return False


def _parse_by_python(text: str) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ast.parse(text)


def _kills_the_parser(text: str) -> bool:
    """Try in another process: a stack overflow in the native parser cannot be caught."""
    import subprocess

    try:
        trial = subprocess.run(
            [sys.executable, "-c", f"import sys; del sys.path[0]; {_TRIAL}"],
            input=text.encode(),
            capture_output=True,
            timeout=_TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return True
    return trial.returncode not in (0, 1)


def _syntax_error(text: str, parser_line: int | None, complaint: str = "") -> SourceError:
    """Python's own parser has the better messages and positions, so ask it what is wrong."""
    lines = text.split("\n")
    stopped = min(parser_line or 1, len(lines))
    try:
        _parse_by_python(text)
    except SyntaxError as error:
        line, column = min(max(error.lineno or 1, 1), len(lines)), max(error.offset or 1, 1)
        if _PYTHON_2.search(STRING_OR_COMMENT.sub('""', lines[line - 1].partition(" #")[0])):
            return SourceError("Python 2 syntax", "port the file to Python 3", line, column)
        between = (rest.strip() for rest in lines[max(error.end_lineno or 0, line) : stopped - 1])
        # Well before libcst stopped, Python has only met syntax that is newer than itself.
        if "never closed" in error.msg or not any(rest and rest[0] != "#" for rest in between):
            return SourceError(f"syntax error: {error.msg}", "correct the syntax", line, column)
    except (ValueError, RecursionError, MemoryError):
        pass
    else:
        if complaint:  # Python finds this one only when it compiles
            return SourceError(complaint, "correct the syntax")
        reason = "valid Python that the parser, libcst, does not accept"
        remedy = "look for a line holding only `\\`, `(x): int`, or thousands of adjacent strings"
        return SourceError(reason, remedy, stopped)
    return SourceError("syntax error", "correct the syntax", stopped)
