"""The numbers that command-line options stand for when they are not given."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.graph import attribute_read
from gradlint.analysis.trace.values import Value, as_int


def default_number(value: Value | None) -> float | None:
    """Return the default of `args.rate` or `args.rates[0]`, if the file that parses declares it."""
    written = _default(value)
    return float(written.evaluated_value) if isinstance(written, cst.Integer | cst.Float) else None


def _default(value: Value | None) -> cst.BaseExpression | None:
    if type(value) is not Data or value.operand is None:
        return None
    if value.op == "getitem":
        whole, index = _default(value.operand), as_int(value.argument(1))
        items = whole.elements if isinstance(whole, cst.List | cst.Tuple) else ()
        is_there = index is not None and -len(items) <= index < len(items)
        return items[index or 0].value if is_there else None
    name, (source, parsing) = attribute_read(value), value.operand.site
    if not name or syntax.method_name(parsing) != "parse_args":
        return None
    calls = (node for node in syntax.walk(source.tree) if type(node) is cst.Call)
    declared = [c for c in calls if syntax.method_name(c) == "add_argument" and _dest(c) == name]
    if len(declared) != 1 or "set_defaults" in source.text:
        return None
    return _keyword(declared[0], "default")


def _dest(call: cst.Call) -> str:
    dest = _keyword(call, "dest")
    given = [dest] if dest else [each.value for each in call.args if each.keyword is None]
    flags = [str(each.evaluated_value) for each in given if type(each) is cst.SimpleString]
    flags.sort(key=lambda flag: not flag.startswith("--"))
    return flags[0].lstrip("-").replace("-", "_") if flags else ""


def _keyword(call: cst.Call, name: str) -> cst.BaseExpression | None:
    return next((a.value for a in call.args if a.keyword and a.keyword.value == name), None)
