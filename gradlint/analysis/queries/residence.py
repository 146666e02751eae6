"""Which tensors a program leaves on the CPU and which it moves, in a run that has a GPU."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import batches, circumstances, learning, spelling, whole_run
from gradlint.analysis.queries.conversions_of_models import Conversions
from gradlint.analysis.queries.device_owners import is_chosen_by_a_tensor, tensor_behind
from gradlint.analysis.queries.whole_run import Tracker, Use
from gradlint.analysis.syntax.bindings import imported_callee
from gradlint.analysis.torch import casts, devices, effects, parameters
from gradlint.analysis.torch.naming import words_in
from gradlint.analysis.torch.promotion import is_scalar
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.data import (
    ARRAY,
    GRADIENT,
    LEFT_ON_THE_CPU,
    META,
    MODULE,
    NUMBER,
    TENSOR,
    Data,
)
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers
from gradlint.analysis.trace.values import (
    UNKNOWN,
    Const,
    Instance,
    Seq,
    Value,
    is_constant,
    is_none,
)

_PLACING = ops.MAKERS | ops.MOVES | {"move", "to", "type"}
_SAME_TENSOR = words("escape checked write_through requires_grad Variable move")
_FOLLOWING = _SAME_TENSOR.union(ops.CASTS, words("getitem argmax sample rsample"))
_OF_DISTRIBUTIONS = ("log_prob", "entropy")
_SETTINGS = words("unknown setting attribute call getitem")
_PLAIN_MANAGERS = circumstances.PLAIN_MANAGERS | {"autocast"}
_MAX_CHOICES = 4


class Place(NamedTuple):
    """`cause` moved it, or else made it on the CPU: a step, a loader, or a layer never moved."""

    is_moved: bool
    cause: Data | Event | Instance
    # A 0-dim tensor on the CPU may meet any other.
    has_axis: bool = False


def is_spelt_as_a_device(call: cst.CSTNode) -> bool:
    """Whether `to` is given `device` or `args.device`, of which nothing else is known."""
    given = call.args[0].value if type(call) is cst.Call and call.args else None
    return "device" in words_in(syntax.dotted(given).rpartition(".")[2])


def moves_anything(facts: Facts) -> bool:
    """Whether a model or a tensor is sent to a device that does not just follow another's."""
    steps = list(facts.ops(_PLACING))
    if learning.events_of(facts, effects.MOVE) or any(_is_a_gpu(each.device) for each in steps):
        return True
    is_a_program = bool(facts.events) or any(facts.ops(["cuda.is_available"]))
    return is_a_program and any(map(_target_of, steps))


def _is_a_gpu(device: object) -> bool:
    return type(device) is str and device not in LEFT_ON_THE_CPU


def _target_of(step: Data) -> Value | None:
    """Return the device that a step asks for."""
    if step.op in ops.MOVES:
        return Const("cpu" if step.op == "pin_memory" else step.op)
    if step.op in ops.CONSTRUCTORS:
        package = imported_callee(step.site).rpartition(".")[0]
        return Const("cuda") if package == "torch.cuda" else None if package == "torch" else UNKNOWN
    if step.op in ops.MAKERS:
        target = None if step.op in ops.WRAPPERS else devices.given_to(step)
    elif step.op == "type":
        kind = step.argument(1, "dtype")
        target = None if casts.is_dtype(kind) and step.device else UNKNOWN
    else:
        target = casts.target_of("to" if step.op == "move" else step.op, step.arguments, 1).device
    return None if is_none(target) else target


class Residence(Tracker[Place]):
    switches = words("cuda gpu gpus cpu device mps")

    def __init__(self, facts: Facts) -> None:
        asked = whole_run.every_step(facts, frozenset(["cuda.is_available"]))
        super().__init__(facts, frozenset(map(conditions.condition_of, asked)))
        events = learning.events_of(facts, effects.MOVE)
        targets = [(step, _target_of(step)) for step in whole_run.every_step(facts, _PLACING)]
        moves: list[Data | Event] = [e for e in events if not is_constant(e.value, "cpu")]
        moves += (step for step, to in targets if to is not None and not is_constant(to, "cpu"))
        self.run = whole_run.taking_each(moves, self.run)
        self._models = Conversions(self, events, effects.MOVE)

    def likeness(self, module: Instance, moment: Data, given: list[Place | None]) -> Hashable:
        places = (True if each and each.is_moved else each for each in given)
        return self._models.state(module, moment), *places

    def work_out(self, use: Use) -> Place | None:
        step = use.step
        if step.kind in (NUMBER, META, ARRAY) or step.op in ops.TO_PYTHON:
            return None
        if whole_run.weight_behind(step):
            return None
        if step.op == "join":
            return self._of_choice(step)
        if step.op in _PLACING or step.op == "type_as":
            target = _target_of(step)
            if target is not None:
                place = self._at(target, step, use)
                return place and place._replace(has_axis=self._has_axis(step))
            if step.op in ops.FACTORIES or step.op in ops.CONSTRUCTORS:
                return self._of_made(step)
        if (member := batches.field(self.facts, step)) is not None:
            place = self.of(member.tensor) if member.tensor else Place(False, member.loader)
            is_left = place is not None and not place.is_moved
            return Place(False, member.loader, True) if is_left else place
        return self._of_result(use)

    def of_layer(self, layer: Instance, use: Use) -> Place | None:
        last = self._models.last(layer, use.moment)
        if type(last) is Event:
            place = self._at(last.value, last, use)
            return place and place._replace(has_axis=True)
        is_left = last is not None and not self._has_another_default(layer)
        return Place(False, layer, True) if is_left else None

    def at_use(self, value: Value, use: Use) -> Place | None:
        """Return where an operand is. A model's own tensors go where the model has gone."""
        value = whole_run.weight_behind(value) or value
        if type(value) is not Data or value.op not in ("parameter", "buffer") or not value.layer:
            return self.of(value)
        place = self.of_layer(value.layer, use)
        if place is None or place.is_moved:
            return place
        made = self.as_made(value)
        is_left = value.operand is None or (made is not None and not made.is_moved)
        return place._replace(has_axis=bool(value.rank)) if is_left else None

    def _of_choice(self, choice: Data) -> Place | None:
        places = [self.of(option) for option in self.options(choice)]
        known = [place for place in places if place is not None]
        if len(known) < len(places) or len({place.is_moved for place in known}) != 1:
            return None
        return known[0]._replace(has_axis=all(place.has_axis for place in known))

    def _of_made(self, made: Data) -> Place | None:
        source = made.argument(0, "data")
        copies = made.op in ops.COPYING_FACTORIES or made.op in ops.CONSTRUCTORS
        if copies and (place := self.of(source)) is not None:
            return place
        # A typed constructor refuses a tensor on a GPU, and a list is always copied to the CPU.
        is_typed = made.op in ops.CONSTRUCTORS and made.op != "Tensor"
        is_plain = made.op == "Tensor" and getattr(source, "kind", "") != TENSOR
        is_left = made.device in LEFT_ON_THE_CPU or (copies and type(source) is Seq)
        # An empty tensor is a sentinel, which `cat` may skip.
        if not (is_left or is_typed or is_plain) or made.shape == (0,):
            return None
        return None if self._has_another_default(made) else Place(False, made, bool(made.rank))

    def _has_another_default(self, made: Data | Instance) -> bool:
        is_set = circumstances.may_set_a_default(self.facts, made.site.source, "set_default_device")
        return is_set or circumstances.is_managed(made.context, _PLAIN_MANAGERS)

    def _of_result(self, use: Use) -> Place | None:
        step = use.step
        row = ops.ROWS.get(step.op)
        is_plain_layer = step.layer is not None and step.op != "module"
        if not (row or is_plain_layer or step.op in _FOLLOWING or step.in_place or _draws(step)):
            return None
        operands = [step.operand] if step.operand else []
        if not step.in_place and step.op not in _FOLLOWING and step.op not in ops.MAKERS:
            operands = parameters.needing_one_device(step) or operands
        places = [self.at_use(each, use) for each in operands if not is_scalar(each)]
        known = [place for place in places if place is not None]
        if moved := [place for place in known if place.is_moved]:
            return moved[0]
        deciding = next((place for place in known if place.has_axis), None)
        if not known or (deciding is None and len(known) < len(places)):
            return None
        return (deciding or known[0])._replace(has_axis=self._has_axis(step, deciding))

    def _has_axis(self, step: Data, operand: Place | None = None) -> bool:
        if step.rank is not None:
            return bool(step.rank)
        row, operand = ops.ROWS.get(step.op), operand or self.of(step.operand)
        keeps = step.op in _SAME_TENSOR or step.op in ops.CASTS or step.op in ops.MOVES
        keeps = keeps or (row is not None and row.shape in ("same", "broadcast", "rank"))
        return keeps and operand is not None and operand.has_axis

    def _at(self, target: Value, cause: Data | Event, use: Use) -> Place | None:
        is_named = cause.site is not None and is_spelt_as_a_device(cause.site.node)
        is_device = is_named or (type(cause) is Data and cause.op in ops.MAKERS)
        is_moved = self._is_a_move(target, use, is_device, _MAX_CHOICES)
        return None if is_moved is None else Place(is_moved, cause)

    def _is_a_move(self, target: Value, use: Use, is_device: bool, depth: int) -> bool | None:
        target = self.actual(target)
        if type(target) is Const:
            return None if target.value is None else not str(target.value).startswith("cpu")
        if type(target) is not Data or not depth:
            return None
        if target.op == "join":
            found = {self._is_a_move(o, use, is_device, depth - 1) for o in self.options(target)}
            if len(found) > 1 and is_chosen_by_a_tensor(target):
                return None
            return True if True in found else False if found == {False} else None
        given = target.arguments.values()
        if target.op == "device" and type(target.site.node) is cst.Call and given:
            return self._is_a_move(given[0], use, True, depth - 1)
        model = self.actual(target.operand) if target.op == "device" and target.operand else target
        if (place := self.at_use(model, use)) is not None:
            return place.is_moved
        if type(model) is Data and spelling.is_call_of(model, "next"):
            # A model that is not moved as a whole may have parts that are.
            weights = (self.at_use(each, use) for each in model.inputs)
            return any(each and each.is_moved for each in weights) or None
        if tensor_behind(target) is not None:
            return None
        is_chosen = (is_device or target.op == "device") and self._is_a_setting(model, use)
        return True if is_chosen else None

    def _is_a_setting(self, value: Value, use: Use) -> bool:
        """Whether a program chooses it at run time, unlike a library's caller or a tensor."""
        moment = use.moment.context
        if moment.block.root not in self.deep or (moment.role and not moment.for_one_caller):
            return False
        if type(value) is not Data or value.kind in (TENSOR, MODULE) or value.flags & GRADIENT:
            return False
        if value.op == "device":
            return type(value.site.node) is not cst.Attribute  # unlike a model's own `device`
        uses = {user.op for user in consumers(value)} - _PLACING
        return value.op in _SETTINGS and uses.isdisjoint(ops.ROWS)


def _draws(step: Data) -> bool:
    """Whether it makes a distribution, or asks one for a tensor."""
    made = step.operand if spelling.method_name(step) in _OF_DISTRIBUTIONS else step
    return made is not None and made.op.startswith("distributions.")
