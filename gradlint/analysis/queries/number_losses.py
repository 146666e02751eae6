"""Backward calls on a loss that `item()` has made a Python number."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.analysis.queries import ordering, spelling
from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.conditions import Condition, Known
from gradlint.analysis.trace.data import NUMBER, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import reach


def backwards_of_numbers(facts: Facts) -> Iterator[tuple[Data, Data]]:
    """Yield each such call, with the `item()`."""
    unknown = (step for step in facts.ops(["call"]) if spelling.method_name(step) == "backward")
    for call in (*facts.ops(["backward"]), *unknown):
        known, loss = ordering.known_at(call), call.operand
        if known is None or loss is None or call.context.expects_error:
            continue
        # `engine.backward(loss)` is another's method.
        if len(call.arguments.positional) == 1 and (item := _item_behind(loss, known, call)):
            yield call, item


def _item_behind(loss: Data, known: Known, call: Data) -> Data | None:
    # A test around the call, such as `torch.is_tensor(loss)`, may keep the number from it.
    if call.context.block.gate is not loss.context.block.gate:
        return None
    if loss.op != "join":
        return _item_in(loss)
    cases = ((conditions.parts(when()), case) for when, case in loss.cases if type(case) is Data)
    chosen = (case for tests, case in cases if all(_is_settable(each, known) for each in tests))
    return next(filter(None, map(_item_in, chosen)), None)


def _item_in(number: Data) -> Data | None:
    if number.kind != NUMBER:
        return None
    terms = reach([number], lambda term: (each for each in term.inputs if each.kind == NUMBER))
    return next((term for term in terms if term.op == "item"), None)


def _is_settable(condition: Condition, known: Known) -> bool:
    """Whether it holds, or is up to the command line. Any other flag may always be the same."""
    answer = conditions.decide(condition, known)
    if answer is not None:
        return answer
    match condition.atom:
        case ("true", (Data() as options, _)):
            return spelling.method_name(options) == "parse_args"
    return False
