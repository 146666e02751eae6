"""Where the program puts a tensor, or the model that makes it, on a device that may be a GPU."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import ordering, placement, tolerance
from gradlint.analysis.queries.device_owners import tensor_behind
from gradlint.analysis.queries.precision import is_skipped_loop
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import devices, effects, modules, parameters
from gradlint.analysis.torch.casts import target_of
from gradlint.analysis.torch.flow import chain
from gradlint.analysis.torch.naming import words_in
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.families import LAYER_OPERANDS
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.conditions import Known, identity
from gradlint.analysis.trace.data import (
    ARRAY,
    META,
    NUMBER,
    TENSOR,
    Data,
    alternatives,
    instances_in,
)
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import attribute_read, reach
from gradlint.analysis.trace.values import Instance, Value, as_int, as_text, is_none

_HANDING_ON = ops.STAND_INS.union(ops.CASTS, ops.WRAPPERS, words("getitem reordered scale"))
_FIELDS = words("grad loss logits last_hidden_state pooler_output")
_LEAVING = words("cpu numpy tolist item")
_NO_DEVICE = words("dtype type precision")
_CHOSEN_AT_RUN_TIME = words("device unknown setting attribute call getitem")


def moved_at(facts: Facts, tensor: Data, known: Known = frozenset()) -> Site | None:
    """Return the move that may leave a tensor on a GPU, in a run in which `known` holds.

    A device that is chosen at run time counts. That of a tensor which a caller hands in does not.
    """
    for step in reach([tensor], lambda each: _on_the_device_of(each, known)):
        target = _target(step)
        if target is not None and may_be_a_gpu(facts, target):
            return step.site
        if target is None and (move := _move_of_its_model(facts, step)):
            return move.site
    return None


def may_be_a_gpu(facts: Facts, device: Value | str) -> bool:
    if isinstance(device, str):
        return not device.startswith("cpu")
    options = alternatives(device)
    # A device that may be None is an option of a library's, which need not be used.
    return not any(map(is_none, options)) and any(_is_no_cpu(facts, each) for each in options)


def _is_no_cpu(facts: Facts, device: Value) -> bool:
    if type(device) is not Data:
        return as_int(device) is not None or may_be_a_gpu(facts, as_text(device) or "cpu")
    source, node = device.site
    if device.op == "device" and type(node) is cst.Call and (first := device.argument(0)):
        # A formatted string, such as f"cuda:{rank}", is an unknown value.
        return type(first) is Value or may_be_a_gpu(facts, first)
    if device.op not in _CHOSEN_AT_RUN_TIME or tensor_behind(device) is not None:
        return False
    if any(user.operand is device and user.op in ops.TENSOR_METHODS for user in device.users):
        return False  # a tensor to imitate
    if device.operand is not None and instances_in(device.operand):
        return False  # an attribute of one of several objects, which is not followed
    if type(node) is cst.Param:
        # Its callers in this file decide, or else its default.
        default = words_in(source.code(node.default) if node.default else "") - {"torch", "device"}
        if facts.calls_of.get(order.scope_of(source, node)) or default == {"cpu"}:
            return False
        node = node.name
    # `to` takes a dtype in the same place.
    return device.kind == META or _NO_DEVICE.isdisjoint(words_in(source.code(node)))


def _target(step: Data) -> Value | str | None:
    """Return the device that a step asks for."""
    if step.op in ops.MOVES:
        return "cpu" if step.op == "pin_memory" else step.op
    if step.op in ops.MAKERS:
        return devices.given_to(step)
    if not placement.is_move(step):
        return None
    if step.op in ("move", "to"):
        return target_of("to", step.arguments, skip=1).device
    # A tensor type, as in `type(torch.FloatTensor)`, may name either device.
    return tensor_behind(step.argument(1, "other")) if step.op == "type_as" else "cpu"


def _on_the_device_of(step: Data, known: Known) -> Iterator[Data]:
    if step.kind in (ARRAY, NUMBER) or step.op in ops.TO_PYTHON:
        return
    if (target := _target(step)) is not None or step.op == "type_as":
        yield from filter(None, [tensor_behind(target)])
    elif step.op == "join":
        yield from _possible(step, known)
    elif step.op == "module":
        yield from () if _may_leave_the_device(step.layer) else step.inputs
    elif step.op in ops.MAKERS - ops.WRAPPERS:
        is_like = step.op in ops.LIKE_FACTORIES | ops.NEW_FACTORIES
        yield from [step.operand] if is_like and step.operand else ()
    elif step.op in ops.ROWS and not step.in_place and parameters.needing_one_device(step):
        yield from parameters.needing_one_device(step)
    elif step.operand is not None and _follows_its_operand(step):
        yield step.operand


def _follows_its_operand(step: Data) -> bool:
    if step.op == "attribute":
        return attribute_read(step) in _FIELDS
    return step.op in _HANDING_ON or step.op in ops.ROWS or step.op in LAYER_OPERANDS


def _possible(join: Data, known: Known) -> list[Data]:
    """If one path goes back to the CPU, that may be the one which a GPU takes."""
    if any(map(is_brought_back, join.inputs)):
        return []
    if join.cases:
        cases = (v for when, v in join.cases if conditions.assuming(known, [when()]) is not None)
        return [case for case in cases if type(case) is Data]
    # The items of a list or a dict need have nothing in common.
    is_of_paths = isinstance(join.site.node, cst.For | cst.While | cst.If)
    if not is_of_paths and len(join.options) > 1:
        return []
    return [
        each for each in join.inputs if len(join.inputs) == 1 or not is_skipped_loop(each, join)
    ]


def is_brought_back(tensor: Data) -> bool:
    steps = chain(tensor, _HANDING_ON | ops.VIEWS | ops.DETACHING)
    return any(step.op in _LEAVING or step.device == "cpu" for step in steps)


def _may_leave_the_device(module: Instance | None) -> bool:
    """Whether a forward that is not followed may give back something that is on the CPU."""
    if module is None or not isinstance(module.cls, Class):
        return False
    nodes = (n for cls in module.cls.lineage for n in syntax.walk(cls.node))
    return any(type(n) is cst.Attribute and n.attr.value in ("cpu", "numpy") for n in nodes)


def _move_of_its_model(facts: Facts, step: Data) -> Event | None:
    is_a_call = tolerance.has_weights(step) and not _may_leave_the_device(step.layer)
    if not (is_a_call or (step.op in ("parameter", "buffer") and step.kind == TENSOR)):
        return None

    def moves_it(event: Event) -> bool:
        if event.kind != effects.MOVE:
            return False
        if type(event.subject) is Instance:
            return step.layer in modules.family(event.subject)
        return type(step.detail) is Data and identity(event.subject) == identity(step.detail)

    last = next(ordering.events_before(facts, step, moves_it), None)
    values = (each.argument(1) for each in facts.ops(["set_data"]))
    is_undone = any(type(each) is Data and is_brought_back(each) for each in values)
    return last if last and not is_undone and may_be_a_gpu(facts, last.value) else None
