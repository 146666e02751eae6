"""The dtype of each tensor and layer, in the run in which a program casts what it may."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from gradlint.analysis.queries import batches, circumstances, learning, whole_run
from gradlint.analysis.queries.conversions_of_models import Conversions
from gradlint.analysis.queries.residence import is_spelt_as_a_device
from gradlint.analysis.queries.whole_run import Tracker, Use
from gradlint.analysis.torch import casts, effects, layers, parameters
from gradlint.analysis.torch.promotion import is_scalar
from gradlint.analysis.torch.tables import dtypes, ops, rows
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import ARRAY, META, NUMBER, TENSOR, Data
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Instance, Value

_SAME_TENSOR = words("escape write_through requires_grad Variable move getitem detach data")
_UNUSUAL = dtypes.FLOATS - {"float32"}


class Typed(NamedTuple):
    """`cause` decided the dtype: a step, the cast of a model, or a layer that is never cast."""

    dtype: str
    cause: Data | Event | Instance


class Typing(Tracker[Typed]):
    switches = words("half fp bf amp bfloat float double dtype precision")

    def __init__(self, facts: Facts) -> None:
        events = learning.events_of(facts, effects.CAST)
        events = [event for event in events if not is_spelt_as_a_device(event.site.node)]
        changes: list[Data | Event] = [e for e in events if casts.named_dtype(e.value) in _UNUSUAL]
        changes += (s for s in whole_run.every_step(facts, ops.CASTS) if s.dtype in _UNUSUAL)
        super().__init__(facts, whole_run.taking_each(changes))
        self._models = Conversions(self, events, effects.CAST)

    def likeness(self, module: Instance, moment: Data, given: list[Typed | None]) -> Hashable:
        types = (each and each.dtype for each in given)
        return self._models.state(module, moment), moment.context.autocast, *types

    def work_out(self, use: Use) -> Typed | None:
        step = use.step
        if step.kind in (NUMBER, META) or step.op in ops.TO_PYTHON:
            return None
        if whole_run.weight_behind(step) and not step.context.traced:
            return None
        if step.op == "join":
            found = [self.of(option) for option in self.options(step)]
            agree = len({each and each.dtype for each in found}) == 1
            return found[0] if agree else None
        if any(context.autocast for context in use.contexts) and step.dtype not in dtypes.DISCRETE:
            return None
        if (member := batches.field(self.facts, step)) is not None:
            return self.of(member.tensor) or _of_sample(member.sample, step)
        if step.dtype is not None and (step.origin is step or step.context.traced):
            return Typed(step.dtype, step.origin or step)
        return self._of_result(use)

    def of_layer(self, layer: Instance, use: Use) -> Typed | None:
        last = self._models.last(layer, use.moment)
        if type(last) is Event:
            dtype = casts.named_dtype(last.value)
            return Typed(dtype, last) if dtype in dtypes.FLOATS and dtype else None
        source = layer.site.source
        if last is None or circumstances.may_set_a_default(self.facts, source, "set_default_dtype"):
            return None
        return Typed("float32", layer) if layers.spec_of(layer) else None

    def at_use(self, value: Value | None, use: Use) -> Typed | None:
        """Return an operand's dtype. A model's own floats are cast with it."""
        value = value if use.step.context.traced else whole_run.weight_behind(value) or value
        is_state = type(value) is Data and value.op in ("parameter", "buffer")
        if type(value) is not Data or not is_state or value.layer is None or value.context.traced:
            return self.of(value)
        made = self.as_made(value)
        if value.operand is not None and (made is None or made.dtype not in dtypes.FLOATS):
            return made
        last = self._models.last(value.layer, use.moment)
        return made if made and last is value.layer else self.of_layer(value.layer, use)

    def _of_result(self, use: Use) -> Typed | None:
        step, row = use.step, ops.ROWS.get(use.step.op)
        is_a_move = step.op == "to" and is_spelt_as_a_device(step.site.node)
        if is_a_move or step.op in ops.MOVES or step.in_place or step.op in _SAME_TENSOR:
            return self.at_use(step.operand, use)
        if step.op in ops.CASTS or casts.dtype_argument(step) is not None:
            return self._of_cast(use)
        given = parameters.operands(step, row) if row else step.inputs
        found = [self.at_use(each, use) for each in given if not is_scalar(each)]
        known = [each for each in found if each is not None]
        if not known or len(known) < len(found):
            return None
        if step.dtype is not None:
            # The interpreter's own answer holds if what it started from does.
            assumed = [getattr(each, "dtype", None) for each in given if not is_scalar(each)]
            if assumed == [each.dtype for each in known]:
                return next((e for e in known if e.dtype == step.dtype), Typed(step.dtype, step))
        is_one = len({each.dtype for each in known}) == 1 and known[0].dtype in dtypes.FLOATS
        keeps = row is not None and row.floats in rows.FOLLOWING and row.halves in rows.FOLLOWING
        return known[0] if is_one and keeps and step.kind != ARRAY else None

    def _of_cast(self, use: Use) -> Typed | None:
        """Follow `type_as(other)` and `dtype=other.dtype`."""
        step = use.step
        is_cast = step.op in ops.CASTS
        wanted = casts.target_of(step.op, step.arguments, 1).dtype if is_cast else None
        wanted = wanted or casts.dtype_argument(step)
        if type(wanted) is Data and wanted.op == "dtype":
            wanted = wanted.operand
        return self.at_use(wanted, use)


def _of_sample(sample: Value | None, field: Data) -> Typed | None:
    """A loader keeps the dtype of its dataset's arrays and tensors."""
    if type(sample) is not Data or sample.kind not in (TENSOR, ARRAY) or sample.dtype is None:
        return None
    return None if sample.defaulted else Typed(sample.dtype, field)
