"""Backward calls that have no graph to go through."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis.queries import inert, non_leaves, ordering, paths, steps, tape
from gradlint.analysis.queries.inert import Inert
from gradlint.analysis.syntax.project import mentions
from gradlint.analysis.torch import effects, modules, switches
from gradlint.analysis.trace.context import MODULE_FORWARD
from gradlint.analysis.trace.data import Data, tensors_then
from gradlint.analysis.trace.events import WITH
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import attribute_read, lineage
from gradlint.analysis.trace.values import Instance


def _backwards(facts: Facts) -> Iterator[Data]:
    for call in facts.ops(["backward", "grad"]):
        context = call.context
        if (
            not context.expects_error
            and context.role in ("", MODULE_FORWARD)
            and not context.traced
        ):
            yield call


def without_graph(facts: Facts) -> Iterator[tuple[Data, Inert]]:
    """Yield each backward of a tensor that does not require grad."""
    for call in _backwards(facts):
        known = ordering.known_at(call)
        losses = tensors_then(call.argument(0, "outputs" if call.op == "grad" else "tensors"))
        # Lightning's `training_step` leaves a backward of all that it returns.
        if known is None or len(losses) != 1 or type(call.site.node) is not cst.Call:
            continue
        why = inert.why_inert(facts, losses, call, known)
        if (
            why is not None
            and not _is_guarded(call, losses[0])
            and not _follows_an_update(facts, why)
        ):
            yield call, why


def stopped_at_outputs(facts: Facts) -> Iterator[tuple[Data, Data, Inert]]:
    """Yield each backward that runs only because a trained model's output is marked."""
    calls = list(_backwards(facts))
    # The output's gradient may be wanted, or be handed on to the model by another backward.
    if len({call.site for call in calls}) != 1:
        return
    for call in calls:
        known, loss = ordering.known_at(call), call.operand
        if known is None or loss is None or call.op != "backward":
            continue
        marks = [s for s in lineage(loss) if s.op == "requires_grad" and s.requires_grad]
        if len(marks) != 1 or not _is_a_trained_output(facts, marks[0], call):
            continue
        sources = {facts.source, call.site.source, marks[0].site.source}
        if any(mentions(each.text, "grad", "register_hook") for each in sources):
            continue
        why = inert.why_inert(facts, [loss], call, known, despite=marks)
        if why is not None and not _is_guarded(call, loss):
            yield call, marks[0], why


def _is_a_trained_output(facts: Facts, output: Data, call: Data) -> bool:
    unrecorded = {step.layer for step in lineage(output) if step.context.no_grad}
    later = (e for e in facts.events if e.kind == effects.STEP and ordering.is_before(call, e))
    trained = (model for each in later for model in steps.trained_modules(each.subject))
    return any(
        type(m) is Instance and not unrecorded.isdisjoint(modules.family(m)) for m in trained
    )


def _is_guarded(call: Data, loss: Data) -> bool:
    """Whether a test may keep the backward for the runs that have a graph."""
    asks = (user for step in lineage(loss) for user in step.users)
    if (
        any(user.op == "is_requires_grad" or attribute_read(user) == "grad_fn" for user in asks)
        and call.context.is_conditional
    ):
        return True
    switch, gate = call.context.switch, call.context.block.gate
    # One function often serves for training and, under `no_grad`, for validation.
    return switch is not None and call.context.no_grad and gate is not switch.block.gate


def _follows_an_update(facts: Facts, why: Inert) -> bool:
    """`w = w - lr * w.grad` under `no_grad` is reported where it stands."""
    updates = {each.step.site for each in facts.once(non_leaves.lost_gradients) if each.is_update}
    return any(cut.site in updates for cut in why.cuts)


def is_found_elsewhere(facts: Facts, call: Data, why: Inert) -> bool:
    """Whether another file has both the backward and what cuts its graph."""
    blocks = (cut.context.switch.block for cut in why.cuts if cut.context.switch)
    sites = [
        *(cut.site for cut in why.cuts),
        *(b.site for b in blocks if b.site and b.kind == WITH),
    ]
    sites += [event.site for _, event in why.freezes]
    return bool(sites) and all(site.source is not facts.source for site in (call.site, *sites))


class SavedInference(NamedTuple):
    made: Data
    saver: Data
    backward: Data


def saved_inference_tensors(facts: Facts) -> Iterator[SavedInference]:
    """Yield the steps on the way to a backward that must save a tensor of inference mode."""
    backwards = list(_backwards(facts))
    if not backwards or not any(map(_is_inference_tensor, facts.operations)):
        return
    for call in backwards:
        known = ordering.known_at(call)
        for step, needed in (paths.run_by(call, known) if known is not None else {}).items():
            things = (saved.thing for saved in tape.tape_of(facts).saved_by(step))
            owners = (o for t in things if type(t) is Data for o in paths.owners(t, needed))
            if made := next(filter(_is_inference_tensor, owners), None):
                yield SavedInference(made, step, call)


def _is_inference_tensor(step: Data) -> bool:
    if step.context.switch is None or step.context.switch.kind != switches.INFERENCE:
        return False
    return not step.in_place and inert.is_new_tensor(step)
