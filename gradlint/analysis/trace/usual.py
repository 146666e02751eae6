"""What holds when a constructor that is run without a caller keeps its defaults."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import libcst as cst

from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.conditions import Condition, Known
from gradlint.analysis.trace.data import Data, usual_value
from gradlint.analysis.trace.events import Arm
from gradlint.analysis.trace.values import NONE, Const, as_number

Settings = Callable[[object], Const | None]


def default_of(setting: object) -> Const | None:
    """Return the default of a constructor's parameter, if that is a constant."""
    if type(setting) is not Data or setting.op != "setting":
        return None
    written = setting.site.node.default if type(setting.site.node) is cst.Param else None
    if type(written) is cst.SimpleString:
        return Const(written.evaluated_value)
    return NONE if type(written) is cst.Name and written.value == "None" else setting.hint


def rules_out(known: Known, settings: Settings = default_of) -> bool:
    """Whether the defaults, or other settings, keep code under these conditions from running."""
    return _decide(conditions.all_of(known), settings) is False


def takes(arm: Arm) -> bool:
    """Whether the defaults choose this way through a branch."""
    test = usual_value(arm.branch.test)
    if test is not None:
        return bool(test.value) != bool(arm.index)
    return bool(_decide(arm.condition(), default_of))


def _decide(condition: Condition, settings: Settings) -> bool | None:
    atom = condition.atom
    if type(atom) is frozenset:
        answers = {_decide(part, settings) for part in atom}
        answer = False if False in answers else None if None in answers else True
    else:
        answer = _answer(settings, *atom) if type(atom) is tuple else None
    return None if answer is None else answer == condition.holds


def _answer(
    settings: Settings, question: Hashable, subject: Hashable, other: Hashable = None
) -> bool | None:
    if question == "less":
        low, high = (as_number(_constant(each, settings)) for each in (subject, other))
        return None if low is None or high is None else low < high
    default = settings(subject)
    if default is None:
        return None
    return bool(default.value) if question == "true" else default.value == other


def _constant(identity: Hashable, settings: Settings) -> Const | None:
    if type(identity) is tuple and identity[0] == "constant":
        return Const(identity[1])
    return settings(identity)
