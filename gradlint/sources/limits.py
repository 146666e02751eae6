"""Refusing code whose size or nesting would exhaust the parser, without parsing it."""

import re
from collections.abc import Iterator

from gradlint.sources.errors import SourceError

MAX_FILE_SIZE = 2 * 1024 * 1024
MAX_BRACKETS = 100
MAX_CHAIN = 500
# Nesting that the scan cannot see needs at least this many characters to overflow our stack.
_HARMLESS_LENGTH = 12_000
_HUGE_FIELD = re.compile(r"\{[^{}]{1000}")

STRING_OR_COMMENT = re.compile(
    r"""\#[^\n]*
    | \"\"\"[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*(?:\"\"\")?
    | '''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*(?:''')?
    | "[^"\\\n]*(?:\\.[^"\\\n]*)*"?
    | '[^'\\\n]*(?:\\.[^'\\\n]*)*'?""",
    re.VERBOSE | re.DOTALL,
)
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"[{]}", b"(())")
_INNERMOST = re.compile(rb"\([^()]*\)")
_USUAL_DEPTH = 12
_LINK = re.compile(
    rb"""(?P<operator>\b(?:and|or|not|if|for|lambda|await)\b|\*\*|//|<<|>>|[-+*/%@&|^~])
    | \d[\d_.]*(?:[eE][-+]?)?\w* | \w+
    | (?P<method>\.\s*[A-Za-z_]\w*\s*\() | (?P<dot>\.(?=\s*[A-Za-z_]))
    | (?P<open>\() | (?P<close>\)) | (?P<separator>[,;])""",
    re.VERBOSE,
)
_INTERPOLATED = re.compile(r"(?i)(?:[ft]r?)\Z")
_SPLIT_IT = "split the statement into smaller ones, or exclude the file"


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise SourceError(
            f"{size:,} bytes of code pass the size limit of {limit:,} (max-file-size)",
            "raise max-file-size in [tool.gradlint], or exclude the file",
        )


def check_nesting(text: str) -> bool:
    """Raise if a limit is passed. Return whether the code may hide nesting from this scan."""
    hidden = False

    def blank(found: re.Match[str]) -> str:
        nonlocal hidden
        start, end = found.span()
        literal = found[0]
        if literal[0] == "#":
            return " " * (end - start)
        huge = end - start > _HARMLESS_LENGTH or (
            end - start > 1000 and _HUGE_FIELD.search(literal)
        )
        if huge or literal[-1] != literal[0]:  # an f-string's field may run over its line's end
            hidden = hidden or bool(_INTERPOLATED.search(text, max(start - 2, 0), start))
        return '"' * (end - start)

    # One byte a character, so that offsets still point into `text`.
    code = STRING_OR_COMMENT.sub(blank, text).encode("ascii", "replace").replace(b"?", b"x")
    code = code.translate(_ONE_KIND_OF_BRACKET)
    for start, end in _long_statements(code):
        if end - start > MAX_CHAIN or code.count(b"(", start, end) > MAX_BRACKETS:
            if not _is_surely_shallow(code[start:end]):
                _check_statement(text, code, start, end)
            # The commas between a lambda's parameters look like the end of a chain.
            hidden = hidden or code.count(b"lambda", start, end) > MAX_CHAIN
    if code.count(b"elif") > MAX_CHAIN:
        _check_elifs(text, code)
    return hidden


def _statements(code: bytes) -> Iterator[tuple[int, int]]:
    start = end = depth = 0
    for line in code.split(b"\n"):
        end += len(line) + 1
        depth += line.count(b"(") - line.count(b")")
        if depth <= 0 and line[-1:] != b"\\":
            yield start, end
            start, depth = end, 0
    if start < end:
        yield start, end


def _long_statements(code: bytes) -> Iterator[tuple[int, int]]:
    return (span for span in _statements(code) if span[1] - span[0] > MAX_BRACKETS)


def _is_surely_shallow(statement: bytes) -> bool:
    """A link takes a character. Most long statements are tables of short items."""
    rest, links = statement.translate(None, b'" \n'), 0
    for _ in range(_USUAL_DEPTH):
        found = _INNERMOST.findall(rest)
        links += max(map(len, b",".join(found or [rest]).split(b",")))
        if not found:
            return links <= MAX_CHAIN and b"(" not in rest
        rest = _INNERMOST.sub(b"x", rest)
    return False


class _Chain:
    """The expression being read inside one pair of brackets."""

    def __init__(self, enclosing: int = 0) -> None:
        self.enclosing = enclosing
        self.operators = 0
        self.trailers = 0  # attributes, calls and subscripts since the last operator

    @property
    def links(self) -> int:
        return self.enclosing + self.operators + self.trailers


def _check_statement(text: str, code: bytes, start: int, end: int) -> None:
    chains = [_Chain()]
    for token in _LINK.finditer(code, start, end):
        kind, chain = token.lastgroup, chains[-1]
        if kind is None:
            continue
        if kind == "operator":
            chain.operators += 1
            chain.trailers = 0
        elif kind == "separator":
            chain.operators = chain.trailers = 0
        elif kind == "close":
            if len(chains) > 1:
                chains.pop()
        else:
            chain.trailers += 1
            if kind != "dot":
                chains.append(_Chain(enclosing=chain.links - 1))
        if len(chains) - 1 > MAX_BRACKETS:
            reason = f"brackets pass the nesting limit of {MAX_BRACKETS}"
            raise SourceError.at(text, token.start(), reason, _SPLIT_IT)
        if chain.enclosing + max(chain.operators, chain.trailers) > MAX_CHAIN:
            reason = f"operators or calls pass the chain limit of {MAX_CHAIN} links"
            raise SourceError.at(text, token.start(), reason, _SPLIT_IT)


def _check_elifs(text: str, code: bytes) -> None:
    runs: dict[int, int] = {}  # by indentation; a run inside a branch deepens the one around it
    for start, end in _statements(code):
        words = code[start:end].lstrip()
        if not words:
            continue
        indent = min(end, len(code)) - start - len(words)
        branch = re.match(rb"(elif|else)\b", words)
        runs = {at: run for at, run in runs.items() if at < indent or (branch and at == indent)}
        if branch and branch[1] == b"elif":
            runs[indent] = runs.get(indent, 0) + 1
        if sum(runs.values()) > MAX_CHAIN:
            reason = f"`elif` branches pass the chain limit of {MAX_CHAIN} links"
            raise SourceError.at(text, start + indent, reason, _SPLIT_IT)
