"""What holds while a function's parameters keep their defaults."""

from __future__ import annotations

from gradlint.analysis.trace.context import Context
from gradlint.analysis.trace.data import usual_value
from gradlint.analysis.trace.events import Arm


def is_switched_off(context: Context) -> bool:
    """Whether code runs only for a caller who changes an option."""
    arms = (block for block in context.block.outwards() if type(block) is Arm)
    tests = ((usual_value(arm.branch.test), arm.index) for arm in arms)
    return any(test is not None and bool(test.value) == bool(index) for test, index in tests)
