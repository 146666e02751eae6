"""What holds when a constructor that is run without a caller keeps its defaults."""

from __future__ import annotations

from collections.abc import Hashable

import libcst as cst

from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.conditions import Condition, Known
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.values import NONE, Const, as_number


def default_of(setting: object) -> Const | None:
    """Return the default of a constructor's parameter, if that is a constant."""
    if type(setting) is not Data or setting.op != "setting":
        return None
    written = setting.site.node.default if type(setting.site.node) is cst.Param else None
    if type(written) is cst.SimpleString:
        return Const(written.evaluated_value)
    return NONE if type(written) is cst.Name and written.value == "None" else setting.hint


def rules_out(known: Known) -> bool:
    """Whether the defaults keep code under these conditions from running."""
    return _decide(conditions.all_of(known)) is False


def _decide(condition: Condition) -> bool | None:
    atom = condition.atom
    if type(atom) is frozenset:
        answers = set(map(_decide, atom))
        answer = False if False in answers else None if None in answers else True
    else:
        answer = _answer(*atom) if type(atom) is tuple else None
    return None if answer is None else answer == condition.holds


def _answer(question: Hashable, subject: Hashable, other: Hashable = None) -> bool | None:
    if question == "less":
        low, high = as_number(_constant(subject)), as_number(_constant(other))
        return None if low is None or high is None else low < high
    default = default_of(subject)
    if default is None:
        return None
    return bool(default.value) if question == "true" else default.value == other


def _constant(identity: Hashable) -> Const | None:
    if type(identity) is tuple and identity[0] == "constant":
        return Const(identity[1])
    return default_of(identity)
