"""Samples from which a loss is computed, though no gradient goes back through them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gradlint.analysis.queries import demands, gradients, learning, ordering, paths, spelling, tape
from gradlint.analysis.torch import autograd, training
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.cuts import REPARAMETERISED, WRAPPING_DISTRIBUTIONS
from gradlint.analysis.trace.data import Data, alternatives, tensors_then
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, lineage, reach

_HANDING_ON = ("join", "move", "module", "scale", "escape", "write_through", "reordered")


class CutBySample(NamedTuple):
    """`learned` is a parameter of the distribution that requires grad."""

    sample: Data
    learned: Data
    demand: Data


def cuts(facts: Facts) -> Iterator[CutBySample]:
    for sample in facts.ops(["sample"]):
        distribution = sample.operand
        if distribution is None or not sample.context.records_graph or sample.context.expects_error:
            continue
        given = parameters_of(distribution)
        learned = next(filter(tape.tape_of(facts).is_live, given), None)
        if learned is None or _may_be_scored(sample, distribution, given):
            continue
        demand = _demand(facts, sample, distribution, learned)
        if demand is not None:
            yield CutBySample(sample, learned, demand)


def parameters_of(distribution: Data) -> list[Data]:
    """Return the tensors that a distribution is made of, if it has `rsample`."""
    name = (
        distribution.op.rpartition(".")[2] if distribution.op.startswith("distributions.") else ""
    )
    if name in WRAPPING_DISTRIBUTIONS:
        inner = tensors_then(distribution.argument(0, "base_distribution"))
        return parameters_of(inner[0]) if inner else []
    return list(distribution.inputs) if name in REPARAMETERISED else []


def _may_be_scored(sample: Data, distribution: Data, given: list[Data]) -> bool:
    """Whether its log-probability may be taken, by a method, by hand or by unknown code."""
    drawn = set(reach([sample], lambda step: (u for u in consumers(step) if u.op != "call")))
    for user in (user for step in drawn for user in consumers(step)):
        is_deviation = user.op == "sub" and any(
            made_by(each) in map(made_by, given) for each in user.inputs
        )
        takes_both = user.op == "call" and any(
            each is distribution or each in given for each in user.inputs
        )
        if (
            is_deviation
            or takes_both
            or (_is_log_prob(user) and not drawn.isdisjoint(user.inputs[1:]))
        ):
            return True
    return False


def _is_log_prob(step: Data) -> bool:
    return spelling.method_name(step) == "log_prob"


def _uses(data: Data) -> Iterator[Data]:
    """Yield the steps through which a gradient would come back to a value."""
    for user in consumers(data):
        if user.op == "call" or user.op in ops.ELEMENTWISE_LOSSES:
            # Not by a target, and of unknown code only by a criterion or a likelihood.
            is_loss = (
                user.op != "call"
                or _is_log_prob(user)
                or any(u.op == "backward" for u in user.users)
            )
            passes = is_loss and user.operand is data
        else:
            is_op = user.op in ops.ROWS and user.op not in ops.MAKERS
            passes = (
                is_op
                or user.op in _HANDING_ON
                or user.layer is not None
                or user.op.startswith("distributions.")
            )
        if passes and gradients.passes_gradient(user):
            yield user


def _demand(facts: Facts, sample: Data, distribution: Data, learned: Data) -> Data | None:
    later = set(reach([sample], _uses))
    for call in demands.backwards_in(facts, sample):
        if not later.isdisjoint(paths.losses_of(call)) and _may_train(facts, call, learned):
            return call
    if any(map(_is_log_prob, distribution.users)):
        return None
    # A forward that only returns its sample acts or generates, and its caller may score it.
    known = ordering.known_at(sample)
    decoded = set(
        reach((step for step in later if step.op == "module" or autograd.weights_of(step)), _uses)
    )
    for way_out in demands.exits_in(facts, sample):
        is_wanted = not decoded.isdisjoint(way_out.inputs) and distribution not in way_out.inputs
        if (
            is_wanted
            and known is not None
            and demands.is_for_training(facts, known, sample, way_out)
        ):
            return way_out
    return None


def _may_train(facts: Facts, backward: Data, learned: Data) -> bool:
    """Whether the optimizers that step next may hold what the distribution is computed from."""
    steps = [
        each for each in learning.optimizer_steps(facts) if ordering.can_lead_to(backward, each)
    ]
    others = [
        each
        for each in demands.backwards_in(facts, backward)
        if steps and ordering.is_before(steps[0], each)
    ]
    own = [step for step in steps if not any(ordering.is_before(each, step) for each in others)]
    optimizers = [option for step in own for option in alternatives(step.subject)]
    if not optimizers or not all(map(training.role_of, optimizers)):
        return True
    behind = set(lineage(learned))
    weights = learning.models_in(behind) | {step for step in behind if step.op in ops.MAKERS}
    return any(not weights.isdisjoint(learning.with_parts(each)) for each in optimizers)
