"""What holds while a function's parameters keep their defaults, or what the file gives them."""

from __future__ import annotations

from gradlint.analysis.trace import usual
from gradlint.analysis.trace.context import Context
from gradlint.analysis.trace.data import Data, usual_value
from gradlint.analysis.trace.events import Arm
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Const, Instance


def is_switched_off(context: Context) -> bool:
    """Whether code runs only for a caller who changes an option."""
    arms = (block for block in context.block.outwards() if type(block) is Arm)
    tests = ((usual_value(arm.branch.test), arm.index) for arm in arms)
    return any(test is not None and bool(test.value) == bool(index) for test, index in tests)


def is_never_chosen(facts: Facts, context: Context) -> bool:
    """Whether the file builds the Module that holds this code, and always with it switched off."""
    owner = context.owner
    if owner is None or not owner.symbolic or not context.is_conditional:
        return False
    built = [each for each in facts.modules if each.cls is owner.cls and not each.symbolic]
    return bool(built) and all(
        usual.rules_out(context.block.known, _options(owner, each).get) for each in built
    )


def _options(stand_in: Instance, built: Instance) -> dict[object, Const]:
    """Return the constant that each unknown attribute of a stand-in is in one real instance."""
    pairs = ((value, built.store.get(name)) for name, value in stand_in.store.items())
    return {value: given for value, given in pairs if type(value) is Data and type(given) is Const}
