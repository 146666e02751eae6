"""Text to a tree, or to a reason why there is none."""

import ast
import re
import sys
import warnings

import libcst as cst

from gradlint.sources.decoding import reject_impossible_characters
from gradlint.sources.errors import SourceError
from gradlint.sources.limits import STRING_OR_COMMENT, check_nesting

_PYTHON_2 = re.compile(
    r"""(?:^|[:;])\s*(?:print|exec)(?:\s+[\w\[{]|\s*"|\s*>>)
    | ^\s*except\s+[\w.()\ ,]+,\s*\w+\s*: | ^\s*raise\s+[\w.]+\s*,
    | `.+` | <> | \b\d+L\b | (?<![\w.])0\d+(?![\w.]) | \bur\"""",
    re.VERBOSE,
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
        return cst.parse_module(text)
    except cst.ParserSyntaxError as error:
        line = None if error.message.startswith("tokenizer") else error.raw_line
        raise _syntax_error(text, line) from None
    except (SyntaxError, cst.CSTValidationError, cst.CSTLogicError):
        raise _syntax_error(text, None) from None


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


def _syntax_error(text: str, parser_line: int | None) -> SourceError:
    """Python's own parser has the better messages and positions, so ask it what is wrong."""
    lines = text.split("\n")
    stopped = min(parser_line or 1, len(lines))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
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
        reason = "valid Python that the parser, libcst, does not accept"
        remedy = "look for a line holding only `\\`, `(x): int`, or thousands of adjacent strings"
        return SourceError(reason, remedy, stopped)
    return SourceError("syntax error", "correct the syntax", stopped)
