"""Signs that a pass is an evaluation, where the metric lies in code that is not followed."""

from __future__ import annotations

from itertools import islice

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import kept, learning, ordering
from gradlint.analysis.queries.passes import Pass, Passes
from gradlint.analysis.torch import modes, uses
from gradlint.analysis.trace.data import Data, data_in, tensors_then
from gradlint.analysis.trace.graph import reach

_MAX_SOURCES = 400


def are_gathered(seen: Passes, run: Pass, used: list[Data]) -> bool:
    """Whether a loop of its own, under `no_grad`, collects a model's results for each batch."""
    loop = next(iter(ordering.loops_around(run.call)), None)
    if loop is None or loop.site is None or loop in seen.training_in:
        return False
    source, node = loop.site
    if run.call.context.records_graph or type(node) is not cst.For:
        return False
    # An agent's rollout counts steps, and takes its input from the environment.
    if _counts_steps(node.iter):
        return False
    # A generator's samples are often drawn with the statistics of their batch, on purpose.
    if any(layer.op in ("batch_norm", "module") for layer in _followers(run)):
        return False
    results = {*run.results, *used}
    keeps = (e for e in learning.events_of(seen.facts, uses.KEEP) if kept.is_in(e, loop))
    if all(results.isdisjoint(tensors_then(event.value)) for event in keeps):
        return False
    given = islice(
        reach(run.inputs, lambda s: _operands(s) if kept.is_in(s, loop) else ()), _MAX_SOURCES
    )
    sites = [run.site_in(loop), *(step.site for step in given if kept.is_in(step, loop))]
    batch = {name.value for name in syntax.variables(node.target)}
    read = (name for site in sites if site.source is source for name in syntax.variables(site.node))
    return any(name.value in batch for name in read)


def _followers(run: Pass) -> list[Data]:
    return list(filter(None, map(modes.follower, run.steps)))


def _operands(step: Data) -> list[Data]:
    """An index is no input, but it is how a batch may be picked."""
    return [*step.inputs, *data_in(step.argument(1) if step.op == "getitem" else None)]


def _counts_steps(items: cst.BaseExpression) -> bool:
    if type(items) is not cst.Call or not items.args:
        return False
    name = syntax.callee(items).rpartition(".")[2]
    if name in ("tqdm", "enumerate"):
        return _counts_steps(items.args[0].value)
    return name in ("range", "trange") and sum(not each.keyword for each in items.args) < 3
