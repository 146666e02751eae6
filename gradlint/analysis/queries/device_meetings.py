"""Steps at which a tensor that a program has moved meets one that it has left on the CPU."""

from __future__ import annotations

from itertools import takewhile
from typing import NamedTuple

from gradlint.analysis.queries import whole_run
from gradlint.analysis.queries.circumstances import may_inherit_a_device
from gradlint.analysis.queries.conversions_of_models import is_wrapped
from gradlint.analysis.queries.residence import Place, Residence, moves_anything
from gradlint.analysis.queries.whole_run import Side, Use
from gradlint.analysis.torch import parameters
from gradlint.analysis.torch.flow import is_in_constructor
from gradlint.analysis.torch.tables.layers import TAKES_SCORES
from gradlint.analysis.torch.tables.namespaces import LOADERS
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Instance


class Meeting(NamedTuple):
    use: Use
    left: Side
    moved: Side


def is_an_echo(meeting: Meeting, every: list[Meeting]) -> bool:
    """Whether the run has already ended at an error that the same tensor caused."""
    cause = meeting.left.cause
    # A loader is the cause of each field of its batches, and each needs a move of its own.
    if type(cause) is not Data or cause.op in LOADERS:
        return False
    earlier = (
        e for e in takewhile(lambda each: each is not meeting, every) if e.left.cause is cause
    )
    return any(whole_run.surely_precedes(each.use, meeting.use) for each in earlier)


def meetings(facts: Facts) -> list[Meeting]:
    if not moves_anything(facts):
        return []
    finder = _Finder(facts)
    finder.go_through_the_file()
    return finder.found


class _Finder(Residence):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self.found: list[Meeting] = []

    def work_out(self, use: Use) -> Place | None:
        step = use.step
        layer = whole_run.layer_called(step)
        tensors = whole_run.inputs_of_layer(step) if layer else parameters.needing_one_device(step)
        places: dict[Data | Instance, Place | None] = {t: self.at_use(t, use) for t in tensors}
        if layer is not None:
            places[layer] = self.of_layer(layer, use)
        elif step.layer is not None and step.op in TAKES_SCORES:
            places.update(self._weights_of_loss(step.layer, use))
        known = {thing: place for thing, place in places.items() if place is not None}
        moved = [Side(thing, p.cause) for thing, p in known.items() if p.is_moved]
        left = [Side(t, p.cause) for t, p in known.items() if not p.is_moved and p.has_axis]
        if layer in known and not left:
            left = [Side(thing, p.cause) for thing, p in known.items() if not p.is_moved]
        if moved and left:
            meeting = Meeting(use, left[0], moved[0])
            if not self._is_certain(meeting):
                return None
            self.found.append(meeting)
            # Once mended, the result is moved, and the next tensor on the CPU fails on meeting it.
            is_new = step.layer is None and not step.in_place and step.op != "getitem"
            return known[moved[0].thing] if is_new else None
        if layer is not None:
            # Whatever runs a model that is out of sight may move its input.
            return places[layer] or (known[moved[0].thing] if moved else None)
        return super().work_out(use)

    def _weights_of_loss(self, loss: Instance, use: Use) -> dict[Data | Instance, Place | None]:
        own = self.of_layer(loss, use)
        given = (loss.arguments.get(0, "weight"), loss.arguments.keywords.get("pos_weight"))
        is_left = own is not None and not own.is_moved
        return {each: self.of(each) for each in given if type(each) is Data and is_left}

    def _is_certain(self, meeting: Meeting) -> bool:
        use, cause = meeting.use, meeting.left.cause
        owners = use.modules
        if any(type(o.cls) is Class and o.cls.defines("_apply") for o in owners):
            return False
        # A parallel wrapper moves the inputs, but not what the model makes itself.
        is_own = type(cause) is Data and (is_in_constructor(cause) or bool(cause.context.role))
        if any(map(is_wrapped, owners)) and not is_own:
            return False
        if not self.is_sure(use, (meeting.left, meeting.moved)):
            return False
        return isinstance(cause, Event) or not may_inherit_a_device(self.facts, cause, use.sites[0])
