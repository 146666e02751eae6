"""Whether a tensor surely requires grad when a step takes it."""

from __future__ import annotations

from typing import NamedTuple

from gradlint.analysis.queries import circumstances, kept, ordering
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.project import mentions
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch import autograd
from gradlint.analysis.torch.modules import with_holders
from gradlint.analysis.torch.tables import dtypes, ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.conditions import Known
from gradlint.analysis.trace.data import Data, tensors_then
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import first_version
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import Instance

_HARMLESS_MANAGERS = words("autocast tqdm trange open enable_grad")
_COMPUTED = frozenset(op.name for op in ops.COMPUTING)


class Proof(NamedTuple):
    evidence: Evidence
    # It rests on the top level of the checked file, which shows that grad mode is on.
    needs_the_program: bool = False


def requires_grad(facts: Facts, tensor: Data, step: Data, known: Known) -> Proof | None:
    if not _may_have_a_graph(tensor):
        return None
    graph = [each for each in autograd.graph_behind(tensor, known) if _may_have_a_graph(each)]
    is_trained = False
    for backward, steps in kept.backwards(facts).items():
        in_one_run = ordering.can_lead_to(backward, step) or ordering.can_lead_to(step, backward)
        if not in_one_run or steps.isdisjoint(graph):
            continue
        if any(loss in graph for loss in tensors_then(backward.subject)):
            return Proof(Evidence(backward.site, "a backward starts from it"))
        # One of them requires grad, or the backward would raise.
        sources = [each for each in steps if _may_bring_a_gradient(each)]
        if sources and all(each in graph and each.op != "call" for each in sources):
            return Proof(Evidence(backward.site, "this backward goes through it"))
        is_trained = is_trained or any(map(autograd.weights_of, steps.intersection(graph)))
    for source in graph:
        if tensor.requires_grad and source.requires_grad and source.leaf and not source.layer:
            if _is_grad_mode_on(facts, step, source):
                return Proof(Evidence(source.site, "this requires grad"))
        elif _has_live_weights(facts, source, is_trained) and _is_grad_mode_on(facts, step, source):
            evidence = Evidence(source.site, "weights that require grad go into it")
            if is_trained or _is_in_whole_program(facts, step):
                return Proof(evidence, needs_the_program=not is_trained)
    return None


def _may_have_a_graph(step: Data) -> bool:
    if step.op in ("detach", "data") or step.requires_grad is False:
        return False
    return step.context.records_graph and step.dtype not in dtypes.DISCRETE


def _may_bring_a_gradient(step: Data) -> bool:
    if autograd.weights_of(step) or step.op in ("parameter", "requires_grad"):
        return True
    is_unseen = step.op in ("module", "call") and type(step.detail) is not autograd.Passage
    return (is_unseen and bool(step.inputs)) or bool(step.requires_grad and step.leaf)


def _has_live_weights(facts: Facts, step: Data, is_trained: bool) -> bool:
    if step.op == "parameter" and any(each.requires_grad is False for each in step.inputs):
        return False
    cls = step.layer.cls if step.layer and step.op == "module" else None
    is_of_a_zoo = type(cls) is Name and cls.parent in ("torchvision.models", "timm")
    layers = [step.layer] if step.op == "parameter" or is_of_a_zoo else autograd.weights_of(step)
    return any(layer and not _may_be_frozen(facts, layer, is_trained) for layer in layers)


def _may_be_frozen(facts: Facts, layer: Instance, is_trained: bool) -> bool:
    family = with_holders(layer)
    if any("requires_grad_" in m.methods or (m.escaped and not is_trained) for m in family):
        return True
    return "weight" in layer.assigned or facts.once(_may_freeze_weights)


def _may_freeze_weights(facts: Facts) -> bool:
    """Whether anything but a plain tensor is told not to require grad, or is detached in place."""
    marks = (each for each in facts.ops(["requires_grad", "detach"]) if each.cell is not None)
    frozen = (first_version(each) for each in marks if not each.requires_grad)
    own = (each for each in frozen if each.op != "detach")
    return any(each.op not in ops.FACTORIES and each.op not in _COMPUTED for each in own)


def _is_grad_mode_on(facts: Facts, *steps: Data) -> bool:
    """A bare `set_grad_enabled` lasts beyond its function; `volatile` once did the same job."""
    if any(each.dropped for each in facts.ops(["set_grad_enabled"])):
        return False
    is_managed = any(circumstances.is_managed(each.context, _HARMLESS_MANAGERS) for each in steps)
    return not is_managed and not mentions(facts.source.text, "volatile")


def _is_in_whole_program(facts: Facts, step: Data) -> bool:
    source, node = step.context.calls[0] if step.context.calls else step.site
    return source is facts.source and order.scope_of(source, node) is source.tree
