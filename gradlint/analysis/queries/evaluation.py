"""Models that are trained while an evaluation has left them in eval mode."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from gradlint.analysis.queries import ordering, state, steps
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import effects, modes, modules, zoo
from gradlint.analysis.torch.flow import recorded_inputs
from gradlint.analysis.trace.data import Data, tensors_then
from gradlint.analysis.trace.events import ESCAPE, FORWARD, Block, Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import reach
from gradlint.analysis.trace.values import Instance, Value, is_constant


class TrainingPass(NamedTuple):
    """A step of a forward whose gradients are applied, and the `layer` in it that has modes."""

    run: Data
    layer: Data
    owner: Instance
    update: steps.Update


class Evaluation(NamedTuple):
    """A call of `eval()` on a model that lasts until a training pass, and a use between them."""

    call: Event
    model: Instance
    use: Data | None


class Modes:
    """The training passes of one file, and the calls of `eval()` that reach them."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._evals = [e for e in facts.events if _is_eval(e) and type(e.subject) is Instance]
        self._family = cache(lambda model: set(modules.family(model)))
        self._setting = cache(lambda layer: state.setting(layer, state.MODE))
        self._behind = cache(_behind)
        self._trained = cache(steps.trained_modules)

    def training_passes(self) -> list[TrainingPass]:
        """Return, in order, one for each model with modes that a backward and a step train."""
        found: dict[tuple[Event, Value], TrainingPass] = {}
        for update in steps.updates(self.facts) if self._evals else ():
            models = self._trained(update.step.subject)
            for run in self._behind(update.backward) if models else ():
                layer = modes.follower(run)
                owner = modes.mode_owner(layer) if layer else None
                if layer is None or owner is None:
                    continue
                if modes.may_be_off(layer) or modes.may_be_off(run):
                    continue
                for model in (model for model in models if owner in self._family(model)):
                    found.setdefault(
                        (update.backward, model), TrainingPass(run, layer, owner, update)
                    )
        return sorted(found.values(), key=lambda each: each.run.born)

    def left_in_eval(self, training: TrainingPass) -> Iterator[Evaluation]:
        """Yield each `eval()` of the whole model that reaches a pass, latest first."""
        run, _, owner, update = training
        sets_mode = self._setting(owner)
        for index in reversed(range(bisect_right(self._evals, run.born, key=ordering.TIME))):
            call = self._evals[index]
            assert type(call.subject) is Instance
            family = self._family(call.subject)
            # A part of the model may be frozen on purpose.
            if owner not in family or family.isdisjoint(self._trained(update.step.subject)):
                continue
            if not ordering.can_lead_to(call, run, update.backward, update.step):
                continue
            tests: list[ordering.Test] = [
                lambda event: (
                    event.kind == effects.MODE and not _is_eval(event) and sets_mode(event)
                ),
                lambda event: event.kind == ESCAPE and sets_mode(event),
            ]
            between = (
                e for test in tests for e in ordering.events_between(self.facts, call, run, test)
            )
            undoing = next(between, None)
            if undoing is None:
                yield Evaluation(call, call.subject, self._use_between(call, run))
            if ordering.one_surely_precedes([undoing or call], run):
                return  # no earlier call lasts beyond this

    def _use_between(self, call: Event, last: Data) -> Data | None:
        """Return a use of the model that is no part of any training."""
        runs: list[Data] = []
        for calls in (layer.calls for layer in self._family(call.subject)):
            start = bisect_left(calls, call.born, key=ordering.TIME)
            runs += calls[start : bisect_right(calls, last.born, key=ordering.TIME)]
        unused = (run for run in runs if _call_of_model(run) not in self._in_training)
        later = (run for run in unused if ordering.can_lead_to(call, run))
        return min(later, key=ordering.TIME, default=None)

    @cached_property
    def _in_training(self) -> set[object]:
        backwards = (event for event in self.facts.events if event.kind == effects.BACKWARD)
        return {_call_of_model(run) for event in backwards for run in self._behind(event)}


def is_fine_tuned_as_loaded(facts: Facts, model: Instance, training: TrainingPass) -> bool:
    """Whether a loop trains a model in the eval mode that `from_pretrained` has set unasked."""
    run = training.run
    if not ordering.loops_around(run) or state.may_be_frozen(facts, model, run):
        return False
    return not ordering.is_made_elsewhere_too(facts, model.context.calls, run)


def _is_eval(event: Event) -> bool:
    return event.kind == effects.MODE and is_constant(event.value, False)


def _behind(backward: Event) -> list[Data]:
    """Return the layers' steps that a loss is computed from."""
    # An accelerator's `backward` takes the loss as its argument.
    call = backward.step if zoo.is_accelerator(backward.subject) else None
    found = reach(tensors_then(call.argument(1) if call else backward.subject), recorded_inputs)
    return [step for step in found if step.layer or step.op in modes.FOLLOWS_MODE]


def _call_of_model(run: Data) -> tuple[Block, Site] | Block:
    """Return what all the steps of one call of a model share."""
    block = run.context.block
    calls = [each for each in block.outwards() if each.kind == FORWARD]
    return calls[-1] if calls else (block, run.site)
