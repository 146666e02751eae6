"""Random numbers whose bounds are known."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis.syntax.bindings import imported_callee
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.values import Value

_GENERATORS = frozenset(("random.random", "numpy.random.rand", "numpy.random.random"))


def is_unit_draw(value: Value) -> bool:
    """Whether it is a Python number that is drawn from [0, 1)."""
    if type(value) is not Data or type(value.site.node) is not cst.Call or value.site.node.args:
        return False
    if value.op == "item":
        return value.operand is not None and value.operand.op == "rand"
    return imported_callee(value.site) in _GENERATORS
