"""What a test says about the code under it."""

from __future__ import annotations

import re

from gradlint.analysis.context import Context
from gradlint.analysis.data import MODE, Data, current
from gradlint.analysis.flow import made_by
from gradlint.analysis.names import Name
from gradlint.analysis.values import Const, Func, Instance, Map, Partial, Seq, Value

# A name never makes a finding, but a home-made switch such as `self.is_train` may excuse one.
MODE_WORDS = re.compile(r"train|eval|test|infer|determin|predict", re.IGNORECASE)
_ENTRIES = frozenset({"getitem"})


def truth(value: Value) -> bool | None:
    value = current(value)
    if type(value) is Const:
        return bool(value.value)
    if type(value) is Seq or type(value) is Map:
        return bool(value.items) if value.exact else None
    if type(value) is Func or type(value) is Partial:
        return True
    if type(value) is Instance and type(value.cls) is Name:
        return None if value.cls.last.endswith(("List", "Dict", "Sequential")) else True
    return None


def mode_flag(test: Value) -> int:
    return test.flags & MODE if type(test) is Data else 0


def in_doubt(context: Context, test: Value) -> Context:
    """Return the context of code that runs only if an undecided test says so."""
    inner = context.copy()
    inner.doubt += 1
    inner.guarded = context.guarded or _is_switch(test)
    return inner


def after_jump(context: Context, test: Value, jumped_when: bool) -> Context:
    """Return the context of code that an early return may have skipped."""
    inner = in_doubt(context, test)
    if _implies_training(test, jumped_when):
        # Eval mode still gets here.
        inner.guarded = context.guarded
    return inner


def _is_switch(test: Value) -> bool:
    """Whether a test reads the training mode, or a flag that forward's caller passes."""
    if type(test) is not Data:
        return False
    if test.flags & MODE or made_by(test, _ENTRIES).op == "argument":
        return True
    return test.op in ("not", "and", "or", "join") and any(map(_is_switch, test.inputs))


def _implies_training(test: Value, outcome: bool) -> bool:
    if type(test) is not Data:
        return False
    if test.op == "training":
        return outcome
    if test.op == "not":
        return any(_implies_training(inner, not outcome) for inner in test.inputs)
    if test.op == ("and" if outcome else "or"):
        return any(_implies_training(inner, outcome) for inner in test.inputs)
    return False
