"""The calls of models, and whether a backward goes through them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from gradlint.analysis.queries import kept, ordering
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import effects, training, uses
from gradlint.analysis.trace.data import Data, tensors_then
from gradlint.analysis.trace.events import CALL, ESCAPE, FORWARD, Block, Event
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.analysis.trace.graph import reach


class Pass:
    """One call of a model, by code outside any model."""

    def __init__(self, call: Event) -> None:
        self.call = call
        self.model = call.subject
        self.results = [each for each in tensors_then(call.value) if each.born >= call.born]
        # Those that may reach it.
        self.backwards: list[Event] = []

    @cached_property
    def steps(self) -> list[Data]:
        """The model's own steps on the way to its results."""
        start = self.call.born
        return list(reach(self.results, lambda s: (i for i in s.inputs if i.born >= start)))

    @property
    def inputs(self) -> set[Data]:
        return {each for s in self.steps for each in s.inputs if each.born < self.call.born}

    def site_in(self, block: Block) -> Site:
        """Return the call, in the function that holds a block, that leads to this pass."""
        way = self.call.context.block.outwards(until=block)
        sites = [each.site for each in way if each.kind in (CALL, FORWARD) and each.site]
        return sites[-1] if sites else self.call.site


class Passes:
    """All those of one file."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.all = [Pass(event) for event in facts.events if event.kind == uses.PASS_THROUGH]
        self.by_model = grouped(self.all, lambda each: each.model)
        self.backwards = kept.backwards(facts) if self.all else {}
        # The runs whose training is out of sight, so that any pass may be a part of it.
        self._lost: set[Block] = set()
        # For each loop, the backward calls in it.
        self.training_in: dict[Block, list[Event]] = {}
        by_result = {result: each for each in self.all for result in each.results}
        for event, steps in self.backwards.items():
            trained = {by_result[step] for step in steps if step in by_result}
            for each in trained:
                each.backwards.append(event)
            if not trained:
                self._lost.add(event.context.block.root)
            for loop in ordering.loops_around(event):
                self.training_in.setdefault(loop, []).append(event)
        if self.all:
            self._lost |= _roots_with_optimizers(facts) - {
                e.context.block.root for e in self.backwards
            }

    def untrained(self) -> Iterator[Pass]:
        """Yield those that no backward in sight may go through."""
        for each in self.all:
            context = each.call.context
            may_be_trained = context.records_graph and context.block.root in self._lost
            can_happen = ordering.known_at(each.call) is not None
            if each.results and can_happen and not each.backwards and not may_be_trained:
                yield each

    def last_training(self, later: Pass) -> Pass | None:
        every = self.by_model[later.model]
        earlier = (each for each in reversed(every[: every.index(later)]) if each.backwards)
        return next((e for e in earlier if ordering.can_lead_to(e.call, later.call)), None)

    @cached_property
    def training_sites(self) -> set[Site]:
        """The calls that lead to a pass that is trained, in any run."""
        calls = (each.call for each in self.all if each.backwards)
        return {site for call in calls for site in (call.site, *call.context.calls)}


def _roots_with_optimizers(facts: Facts) -> set[Block]:
    used = (event for event in facts.events if event.kind in (effects.STEP, ESCAPE))
    return {e.context.block.root for e in used if training.role_of(e.subject) == training.OPTIMIZER}


def passes(facts: Facts) -> Passes:
    return facts.once(Passes)
