"""Which rules exist.

They are found by reading their modules as text, because importing one imports libcst, which a run
served from the cache must not pay for.
"""

from __future__ import annotations

import importlib
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gradlint.analysis.trace.facts import Facts
    from gradlint.rules.base import Rule

NOT_CHECKED = "GRD001"
UNUSED_NOQA = "GRD002"
# Selectors that stand for several rules.
GROUPS = {"portability": ("GRD302", "GRD303", "GRD304", "GRD311", "GRD312")}
WATCH_ONLY = "GRD609"
# The rules that `gradlint watch` reports too, from a real run.
WATCHED = frozenset(
    f"GRD{number}"
    for number in (308, 309, 402, 405, 406, 407, 408, 505, 507, 513)
    + (701, 702, 703, 704, 705, 706, 709, 801, 802, 803, 804)
)

_FOLDER = Path(__file__).parent
_CODE = re.compile(r'^    code = "(GRD\d{3})"', re.MULTILINE)
_NAME = re.compile(r'^    name = "([a-z0-9-]+)"', re.MULTILINE)
_OPT_IN = re.compile(r"^    opt_in = True\b", re.MULTILINE)
_READS = re.compile(r'^    reads = "([a-z_ ]+)"', re.MULTILINE)


class RuleInfo(NamedTuple):
    code: str
    name: str
    opt_in: bool
    file: Path
    reads: tuple[str, ...] = ()

    @property
    def docstring(self) -> str:
        return _docstring(self.file, self.code)

    @property
    def summary(self) -> str:
        return " ".join(self.docstring.partition("\n\n")[0].split())

    @property
    def fixable(self) -> bool:
        return "\n## Fix\n" in self.docstring

    @property
    def page(self) -> str:
        """The rule's page of the manual, in Markdown."""
        body = self.docstring.partition("\n\n")[2]
        selectors = [self.code, *(name for name, codes in GROUPS.items() if self.code in codes)]
        options = " or ".join(f"`--extend-select {selector}`" for selector in selectors)
        switch = f"Off by default; turn it on with {options}."
        parts = [f"# {self.code}: {self.name}", self.summary, switch if self.opt_in else ""]
        parts += ["`gradlint watch` sees it too, in a real run." * (self.code in WATCHED), body]
        return "\n\n".join(filter(None, parts)) + "\n"

    def may_find_something(self, facts: Facts) -> bool:
        return not self.reads or any(getattr(facts, name) for name in self.reads)

    def load(self) -> type[Rule]:
        return _load(self.file, self.code)


@cache
def all_rules() -> dict[str, RuleInfo]:
    """Every rule by its code, in order."""
    rules = []
    for file in _FOLDER.glob("*/[!_]*.py"):
        if file.parent.name == "repairs":
            continue
        text = file.read_text(encoding="utf-8")
        if (code := _CODE.search(text)) and (name := _NAME.search(text)):
            reads = tuple(" ".join(_READS.findall(text)).split())
            rules.append(RuleInfo(code[1], name[1], bool(_OPT_IN.search(text)), file, reads))
    return {rule.code: rule for rule in sorted(rules)}


def find_rule(code_or_name: str) -> RuleInfo | None:
    wanted = code_or_name.strip().lower()
    return next((r for r in all_rules().values() if wanted in (r.code.lower(), r.name)), None)


def unknown_rule(word: str) -> str:
    """An error message that suggests the nearest code or name."""
    from difflib import SequenceMatcher

    def likeness(spelling: str) -> tuple[float, list[bool]]:
        typed, known = word.lower(), spelling.lower()
        in_place = [a == b for a, b in zip(typed, known, strict=False)]
        return SequenceMatcher(None, typed, known).ratio(), in_place

    spellings = [spelling for rule in all_rules().values() for spelling in (rule.code, rule.name)]
    nearest = max([*spellings, *GROUPS, "ALL"], key=likeness)
    if likeness(nearest)[0] < 0.5:
        return f"unknown rule `{word}`; `gradlint explain` lists the rules"
    return f"unknown rule `{word}`; did you mean `{nearest}`?"


@cache
def _docstring(file: Path, code: str) -> str:
    import ast

    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.ClassDef) and f"code = '{code}'" in map(ast.unparse, node.body):
            return ast.get_docstring(node) or ""
    return ""


@cache
def _load(file: Path, code: str) -> type[Rule]:
    module = importlib.import_module(f"{__package__}.{file.parent.name}.{file.stem}")
    # `isinstance` would run the modules that are imported lazily.
    classes = (value for value in vars(module).values() if type(value) is type)
    return next(rule for rule in classes if vars(rule).get("code") == code)
