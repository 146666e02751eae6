"""Reads of `.grad` that give None, because the tensor is no leaf that requires grad."""

from __future__ import annotations

from typing import NamedTuple

from gradlint.analysis.queries import certainty, gradients, spelling, tape
from gradlint.analysis.torch import autograd, switches
from gradlint.analysis.torch.tables import ops, rows
from gradlint.analysis.trace.conditions import Comparison
from gradlint.analysis.trace.data import TENSOR, Data, tensors_then
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import attribute_read, first_version, lineage, reach

_MAY_BE_ITSELF = ops.MOVES.union(
    ops.CASTS, (op.name for op in ops.COMPUTING if op.view == rows.ITSELF), ops.DROPOUTS, ["move"]
)
_UNKNOWN = ("call", "unknown", "argument", "attribute")
_LOOKING = ("call", "assert", "not", "test", "return")


def reads_gradient(step: Data) -> bool:
    return attribute_read(step) == "grad"


def uses_gradient_of(step: Data, tensor: Data) -> bool:
    reads = (user for user in tensor.users if reads_gradient(user))
    return any(read in lineage(step) for read in reads)


class LostGradient(NamedTuple):
    """`read` is `.grad` of what `step` made. An update is `w - lr * w.grad`."""

    read: Data
    step: Data
    is_update: bool


def lost_gradients(facts: Facts) -> list[LostGradient]:
    found = []
    for read in filter(reads_gradient, facts.ops(["attribute"])):
        tensor = read.operand
        if tensor is None or read.context.expects_error or _is_tested(read):
            continue
        is_update = _is_an_update(tensor)
        step = first_version(tensor) if is_update else _computed_by(facts, tensor)
        if step is None or _may_be_retained(facts, tensor):
            continue
        if is_update or not _is_a_demonstration(read, tensor):
            found.append(LostGradient(read, step, is_update))
    return found


def _is_tested(read: Data) -> bool:
    """Code that asks whether there is a gradient allows for None."""
    assert read.operand is not None
    reads = (user for user in read.operand.users if reads_gradient(user))
    return any(
        type(u.detail) is Comparison and u.op == "test" for each in reads for u in each.users
    )


def _is_an_update(tensor: Data) -> bool:
    made = first_version(tensor)
    old = made.operand
    if made.op not in ("add", "sub") or old is None or not uses_gradient_of(made, old):
        return False
    if made.context.records_graph:
        is_sure = switches.kind_in(made.context) != switches.UNSURE
        return is_sure and bool(old.requires_grad) and tensor.requires_grad is not False
    return all(each.op not in ("requires_grad", "escape") for each in certainty.versions(made))


def _computed_by(facts: Facts, tensor: Data) -> Data | None:
    """Return the step that gave a tensor a `grad_fn`, if one surely did."""
    source = tape.tape_of(facts).source_of(tensor)
    step: Data | None = tensor
    while step is not None and step.op != "escape" and step.requires_grad is not False:
        if step.op in _MAY_BE_ITSELF and not step.in_place:
            if source is not None and (found := gradients.non_leaf_step(step)):
                return found[1]
            step = step.operand
        elif step.op in ("join", "requires_grad") or (
            step.in_place and not step.context.records_graph
        ):
            step = next(autograd.parents(step, frozenset()), None)
        else:
            return step if _is_computed(facts, step) else None
    return None


def _is_computed(facts: Facts, step: Data) -> bool:
    is_op = step.op in ops.ROWS and (step.op != "getitem" or step.kind == TENSOR)
    if (
        not (is_op and autograd.is_recorded(step))
        or switches.kind_in(step.context) == switches.UNSURE
    ):
        return False
    if step.in_place and first_version(step).leaf and step.operand and step.operand.requires_grad:
        return False  # the change itself raises
    source = tape.tape_of(facts).source_of(step)
    is_guess = source is not None and source.op == "module" and not autograd.weights_of(source)
    return source is not None and not is_guess and switches.is_set_by_blocks(facts, enabled=True)


def _may_be_retained(facts: Facts, tensor: Data) -> bool:
    """Whether `retain_grad()` is called on it, or its `.grad` set, under any name."""
    same = set(reach([tensor], _may_be_same))
    for marked in facts.once(_given_a_gradient):
        options = set(reach([marked], _may_be_same))
        is_unknown = any(each.op in _UNKNOWN for each in options)
        if is_unknown or not options.isdisjoint(same):
            return True
    return False


def _may_be_same(data: Data) -> list[Data]:
    made = first_version(data)
    hands_on = (
        made.op in _MAY_BE_ITSELF
        or made.op == "join"
        or (made.op == "getitem" and made.kind != TENSOR)
    )
    return [made, *(made.inputs if hands_on else ())]


def _given_a_gradient(facts: Facts) -> list[Data]:
    calls = (step for step in facts.ops(["call"]) if spelling.method_name(step) == "retain_grad")
    inside = (
        step
        for call in facts.applications
        for step in call.body.operations
        if step.op == "retain_grad"
    )
    steps = [*facts.ops(["retain_grad", "set_grad"]), *calls, *inside]
    named = (t for e in facts.ops(["backward"]) for t in tensors_then(e.argument(4, "inputs")))
    # Where the receiver is not known, the call itself stands for it.
    return [*named, *(step.operand or step for step in steps)]


def _is_a_demonstration(read: Data, tensor: Data) -> bool:
    """Whether it is only shown, beside the gradient of the leaf or to see that there is none."""
    is_shown = read.dropped or all(
        u.op in _LOOKING and not u.users and _is_no_method(u, read) for u in read.users
    )
    if not is_shown:
        return False
    found = gradients.non_leaf_step(tensor)
    return found is None or any(
        reads_gradient(u) for v in certainty.versions(found[0]) for u in v.users
    )


def _is_no_method(step: Data, read: Data) -> bool:
    return getattr(getattr(step.site.node, "func", None), "value", None) is not read.site.node
