"""Class bodies that do more than bind names, as with `model.to(device)` between the variables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python import statements
from gradlint.analysis.trace.classes import Class

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine

_DEFINITIONS = (cst.FunctionDef, cst.ClassDef)


def run_once(m: Machine, cls: Class) -> None:
    """Run such a body in order. The variables of any other are worked out one by one."""
    if cls.is_body_run:
        return
    cls.is_body_run = True
    bound = cls.bindings.by_name.values()
    # Definitions, and what rebinds them, are left to the lookup.
    left_out = {s for each in bound if any(type(s) in _DEFINITIONS for s in each) for s in each}
    lines = [line for line in cls.node.body.body if left_out.isdisjoint(syntax.statements([line]))]
    if not any(map(_changes_an_object, syntax.statements(lines))):
        return
    start, dropped = len(m.trail.log), m.dropped
    with m.elsewhere(cls.scope):
        statements.run_block(m, lines)
    m.dropped = dropped
    # It ran, in truth, before the branch that is being explored.
    del m.trail.log[start:]


def _changes_an_object(statement: cst.CSTNode) -> bool:
    if type(statement) is cst.Expr:
        return type(statement.value) is cst.Call
    return any(type(target) is not cst.Name for target in syntax.targets(statement))
