"""What a loss is given."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis.queries import ordering
from gradlint.analysis.torch import modules
from gradlint.analysis.trace.data import INPUT, PROBABILITY, RAW, Data
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import lineage
from gradlint.analysis.trace.values import Const, Value, as_text, is_constant


def scores_of(loss: Data) -> Value | None:
    if loss.op.startswith("distributions."):
        return loss.argument(1, "logits")
    return loss.argument(0, "input")


def activation_of(scores: Value | None) -> Data | None:
    """Return the step that has made probabilities of a tensor, on every path."""
    return scores.range_origin if type(scores) is Data and scores.range == PROBABILITY else None


def is_made_up(data: Data) -> bool:
    """Whether neither a model nor a caller has a part in it."""
    sources = list(lineage(data))[data.range != RAW :]
    return not any(s.flags & INPUT or s.layer or s.op in ("module", "call") for s in sources)


def may_be_replaced(origin: Data) -> bool:
    """Whether a forward hook may return something else, or another layer may have its place."""
    module = origin.layer or origin.context.owner
    around = modules.with_holders(module) if module else []
    return any({"register_forward_hook", modules.REFITTED} & each.methods for each in around)


def is_seen_elsewhere(facts: Facts, loss: Data, activation: Data) -> bool:
    """Whether the loss lies in another file that has all it takes to report it."""
    if loss.site.source is facts.source:
        return False
    model = activation.layer or activation.context.owner
    if model is None or model is loss.context.owner:
        return activation.site.source is not facts.source
    return ordering.is_made_elsewhere_too(facts, model.context.calls, loss)


def operand(loss: Data, parameter: str) -> Data | None:
    given = loss.argument(parameter == "target", parameter)
    return given if type(given) is Data else None


def makes_scores(step: Data) -> bool:
    """Other ops have these ranges by the way, as a comparison or a random draw does."""
    return step.range == RAW or step.op in ("softmax", "sigmoid", "log_softmax")


def is_meant_so(facts: Facts, loss: Data, parameter: str) -> bool:
    """Whether a loss is told what it gets, is used for something else, or is only being tried."""
    if parameter == "target":
        flag = loss.argument(5, "log_target")
        if flag is not None and not is_constant(flag, False):
            return True
    if loss.op == "nll_loss":
        keywords = loss.arguments.keywords
        is_reduced = as_text(loss.argument(6, "reduction") or Const("mean")) in ("mean", "sum")
        if (
            not is_reduced
            or "reduce" in keywords
            or any(u.op in ("neg", "abs") for u in loss.users)
        ):
            return True
    sites = (site for site in (*loss.context.calls, loss.site) if site.source is facts.source)
    around = (node for site in sites for node in facts.enclosing(site.node))
    return any(type(n) is cst.FunctionDef and n.name.value.startswith("test_") for n in around)
