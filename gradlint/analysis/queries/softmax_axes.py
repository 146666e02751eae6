"""Softmax over an axis that holds one number, or that holds the samples of a batch."""

from __future__ import annotations

from collections.abc import Iterator

from gradlint.analysis.queries import shaped_steps
from gradlint.analysis.queries.shaped_steps import Step
from gradlint.analysis.torch.promotion import is_scalar
from gradlint.analysis.torch.shapes import last_sizes, shape_of
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.conditions import identity
from gradlint.analysis.trace.data import DIMENSIONED, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import reach
from gradlint.analysis.trace.values import as_int, is_none

_SOFTMAXES = words("softmax log_softmax softmin")
_CLASSIFYING = words("cross_entropy nll_loss")
_LAYERS = ops.CONVOLUTIONS | {"linear"}
_KEEPING_AXES = ops.ELEMENTWISE | ops.FLOATING | ops.CASTS | ops.MOVES | ops.CLAMPS
_KEEPING_AXES |= words("move contiguous escape batch_norm")


def over_one_number(facts: Facts) -> Iterator[tuple[Step, Data]]:
    """Yield each softmax over an axis that the model's design makes 1, with the step that does."""
    for step in shaped_steps.steps(facts, _SOFTMAXES):
        softmax, scores = step.data, step.data.operand
        axis = _axis_from_the_end(softmax)
        if scores is None or axis is None or last_sizes(scores, -axis)[0] != 1:
            continue
        causes = _causes_of_ones(facts, scores)
        is_by_design = causes and all(_is_by_design(facts, softmax, cause) for cause in causes)
        if is_by_design and shaped_steps.is_meant_to_run(facts, step):
            yield step, causes[0]


def _axis_from_the_end(softmax: Data) -> int | None:
    dim, rank = softmax.argument(1, "dim"), softmax.rank
    axis = as_int(dim)
    if rank is None or rank == DIMENSIONED:
        return axis if axis is not None and -8 <= axis < 0 else None
    if dim is None or is_none(dim):
        axis = 0 if rank in (0, 1, 3) else 1  # torch's own guess
    return axis % rank - rank if axis is not None and -rank <= axis < rank else None


def _causes_of_ones(facts: Facts, scores: Data) -> list[Data]:
    """Return the steps at which the axes of size 1 in a tensor came about."""

    def earlier(step: Data) -> list[Data]:
        if (result := shaped_steps.result_behind(facts, step)) is not step:
            return [result]
        if step.op == "parameter" or (step.op in _LAYERS and _ones(step) == 1 == _width(step)):
            return []
        return [each for each in step.inputs if _ones(each)]

    return [step for step in reach([scores], earlier) if not earlier(step)]


def _ones(data: Data) -> int:
    return (data.shape or ()).count(1)


def _width(layer: Data) -> object:
    return last_sizes(layer, 1 if layer.op == "linear" else 1 + int(layer.op[-2]))[0]


def _is_by_design(facts: Facts, softmax: Data, cause: Data) -> bool:
    """One caller may well have one head, one expert or one token, where others have more."""
    if cause.op in _LAYERS or cause.op == "parameter":
        is_general = softmax.context.in_tensor_code and not softmax.context.for_one_caller
        return is_general or softmax in facts.once(_scores_of_losses) or _is_spelt_out(cause)
    is_added = cause.op == "unsqueeze" or cause.op in ops.REDUCTIONS
    return (
        is_added and cause.context.calls == softmax.context.calls and not _is_of_a_caller(softmax)
    )


def _is_of_a_caller(step: Data) -> bool:
    return step.context.for_one_caller or bool(step.context.calls)


def _is_spelt_out(cause: Data) -> bool:
    """Whether the layer is built with a literal 1, by the code that calls it."""
    layer = cause.layer
    if layer is None or cause.op == "parameter" or layer.context.calls != cause.context.calls:
        return False
    return any(
        getattr(each.value, "value", "") == "1" for each in getattr(layer.site.node, "args", ())
    )


def _scores_of_losses(facts: Facts) -> dict[Data, Step]:
    """Return each softmax whose result goes to a loss with its axes as they are."""
    losses = shaped_steps.steps(facts, _CLASSIFYING | {"binary_cross_entropy", "kl_div"})
    found = ((_behind(facts, loss.data.operand, _SOFTMAXES), loss) for loss in losses)
    return {softmax: loss for softmax, loss in found if softmax is not None}


def _behind(facts: Facts, data: Data | None, wanted: frozenset[str]) -> Data | None:
    """Go back to one of these ops, over those that treat each number by itself."""
    while data is not None and (data := shaped_steps.result_behind(facts, data)).op not in wanted:
        given = [each for each in data.inputs if not is_scalar(each)]
        keeps_axes = data.op in _KEEPING_AXES or data.op in ops.ARITHMETIC
        data = given[0] if keeps_axes and len(given) == 1 else None
    return data


def over_the_batch(facts: Facts) -> Iterator[tuple[Step, Data]]:
    """Yield each classification loss whose scores were normalised over samples, and the softmax."""
    for loss in shaped_steps.steps(facts, _CLASSIFYING):
        whole = _before_picking_samples(loss.data)
        softmax = _behind(facts, whole or loss.data.operand, _SOFTMAXES)
        if softmax is None or softmax.operand is None:
            continue
        # Similarities of pairs come from a product, and may be normalised either way.
        is_of_a_graph_layer = whole is not None and softmax.operand.op == "module"
        if not is_of_a_graph_layer and _behind(facts, softmax.operand, _LAYERS) is None:
            continue
        targets = shape_of(loss.data.argument(1, "target")) or ()
        # One sample alone has its classes on axis 0.
        is_a_batch = whole is not None or len(softmax.shape or ()) > 1 or (softmax.rank or 0) > 1
        is_a_batch |= softmax.rank != 1 and loss.data.op == "nll_loss" and _is_many(targets)
        axis = as_int(softmax.argument(1, "dim"))
        is_first = axis == 0 or (axis == -2 and softmax.rank == 2)
        if is_a_batch and is_first and shaped_steps.is_meant_to_run(facts, loss):
            yield loss, softmax


def _before_picking_samples(loss: Data) -> Data | None:
    """Return the `scores` of `loss(scores[mask], labels[mask])`, whose axis 0 has the samples."""
    scores, labels = loss.operand, loss.argument(1, "target")
    if scores is None or type(labels) is not Data or not scores.op == labels.op == "getitem":
        return None
    ours, theirs = scores.argument(1), labels.argument(1)
    is_shared = type(ours) is Data and theirs is not None and identity(ours) == identity(theirs)
    return scores.operand if is_shared else None


def _is_many(targets: tuple[object, ...]) -> bool:
    return len(targets) == 1 and targets[0] != 1
