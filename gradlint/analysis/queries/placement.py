"""Where a tensor that is made on the CPU meets tensors that follow the input's device."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import ordering, tensors
from gradlint.analysis.queries.precision import UNARY, Clash, follows_by_itself, is_skipped_loop
from gradlint.analysis.queries.tolerance import has_weights
from gradlint.analysis.syntax import order
from gradlint.analysis.torch import devices, parameters
from gradlint.analysis.torch.casts import is_dtype, target_of
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.torch.promotion import is_scalar
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import LEFT_ON_THE_CPU, NUMBER, PLACED, TENSOR, Data, data_in
from gradlint.analysis.trace.graph import consumers, nearest, reach

_FOLLOWS_ITS_OPERAND = UNARY.union(ops.CASTS, ops.INDEXING, ops.BOOLEAN, ops.BITWISE, ops.SORTING)
_KEEPS_AXES = frozenset(name for name in ops.UNARY if ops.ROWS[name].shape == "same")
_NO_TENSORS: frozenset[Data] = frozenset()


def device_clash(start: Data) -> Clash | None:
    """Return the first use at which a tensor on the CPU meets one on the input's device."""
    # An empty tensor is a sentinel, which `cat` takes from any device.
    if start.shape == (0,) or nearest(start, _left_behind, is_moved):
        return None
    clash = _first_meeting(start)
    if clash is None or _is_no_use_on_a_gpu(clash):
        return None
    # The test under which it is made may be the one that skips the use.
    is_one_run = start.context.block.root is clash.step.context.block.root
    return None if is_one_run and ordering.known_at(start, clash.step) is None else clash


def _is_no_use_on_a_gpu(clash: Clash) -> bool:
    """Whether the result goes as it is to NumPy, or is made only to learn its shape."""
    step = clash.step
    if step.context.in_forward_code:
        return False
    if clash.partner is None:
        return _is_only_measured(step)
    return bool(nearest(step, _before_any_move, _is_an_array))


def _is_only_measured(step: Data) -> bool:
    ends = [each for each in reach([step], consumers) if not consumers(each)]
    return all(each.users for each in ends) and not _returns_more_than_sizes(step)


def _returns_more_than_sizes(step: Data) -> bool:
    """Outside forward a `return` leaves no step, so look at what the function gives back."""
    func = step.context.func
    returns = (n for n in syntax.walk(func.node) if type(n) is cst.Return) if func else ()
    parts = [{part.value for part in syntax.walk(n) if type(part) is cst.Name} for n in returns]
    return any(names and names.isdisjoint(("shape", "size", "numel")) for names in parts)


def _before_any_move(data: Data) -> Iterator[Data]:
    return (user for user in consumers(data) if not is_move(user) and user.op != "call")


def _is_an_array(data: Data) -> bool:
    return data.op == "numpy" and not data.arguments.keywords


def staying_with(start: Data) -> list[Data]:
    """Return a tensor, and what is computed from it on its device with nothing from the input."""
    return list(reach([start], _left_behind))


def _first_meeting(start: Data) -> Clash | None:
    clash = nearest(start, _left_behind, _meeting)
    if clash is None or clash.partner is None or not nearest(start, _left_behind, _is_placed):
        return clash
    # It is one alternative of a choice, so its partner may have come from that choice too.
    carriers = staying_with(start)
    inside = frozenset(carriers)
    return next(filter(None, (_meeting(data, inside) for data in carriers)), None)


def is_moved_afterwards(step: Data) -> bool:
    """Whether a result is moved before it enters a layer, as in a model that moves its input."""
    return bool(nearest(step, _before_any_layer, is_moved))


def _before_any_layer(data: Data) -> Iterator[Data]:
    return (user for user in consumers(data) if not has_weights(user) and user.op != "return")


def _left_behind(data: Data) -> Iterator[Data]:
    return (user for user in consumers(data) if _stays_put(data, user))


def _stays_put(data: Data, user: Data) -> bool:
    if is_move(user) or has_weights(user):
        return False
    if user.op == "join":
        others = (other for other in user.inputs if other is not data)
        is_replaced = is_skipped_loop(data, user) or _is_a_placeholder(data, user)
        return not is_replaced and not any(map(_is_placed_by_hand, others))
    if user.in_place:
        return user.operand is data
    if data.rank == 0 and any(o is not data and not is_scalar(o) for o in user.inputs):
        return False  # the other operand decides where the result is
    if data in (operands := parameters.needing_one_device(user)):
        return not any(other.flags & PLACED for other in operands if other is not data)
    return user.op in _FOLLOWS_ITS_OPERAND and user.operand is data


def _is_a_placeholder(data: Data, join: Data) -> bool:
    """Whether it outlives only a chain of `elif mode == ...`, which names every mode there is."""
    source, node = join.site
    if type(node) is not cst.If or node.orelse is not None or join.inputs[-1] is not data:
        return False
    test = node.test
    names_a_mode = type(test) is cst.Comparison and type(test.comparisons[0].operator) is cst.Equal
    return names_a_mode and type(order.parents(source).get(node)) is cst.If


def _is_placed_by_hand(alternative: Data) -> bool:
    """If one branch picks a device, the other may run only where the input is on the CPU."""
    follows_input = alternative.flags & PLACED and not _names_a_device(alternative)
    return not follows_input and alternative.device not in LEFT_ON_THE_CPU


def _names_a_device(step: Data) -> bool:
    return is_move(step) or (step.op in ops.FACTORIES and devices.given_to(step) is not None)


def _is_placed(data: Data) -> bool:
    return bool(data.flags & PLACED)


def is_moved(data: Data) -> bool:
    return any(map(is_move, consumers(data)))


def is_move(step: Data) -> bool:
    if step.op == "to":
        return target_of("to", step.arguments, skip=1).device is not None
    if step.op == "type":
        return not is_dtype(step.argument(1, "dtype")) or step.device is None
    return step.op in ("move", "type_as") or step.op in ops.MOVES


def _meeting(data: Data, inside: frozenset[Data] = _NO_TENSORS) -> Clash | None:
    # An index or a mask is no input of the step that takes it, so look at all users.
    for user in data.users if _has_an_axis(data) else ():
        if _enters_a_layer(data, user):
            return Clash(user, None, "it enters a layer that is on the input's device")
        operands = parameters.needing_one_device(user)
        for other in operands if data in operands else ():
            if other is data or not may_be_a_tensor(other):
                continue
            if follows_by_itself(other, PLACED, inside):
                return Clash(user, other, "it meets a tensor on the input's device")
    return None


def _has_an_axis(data: Data) -> bool:
    """Of a choice, the alternative that is made on the CPU counts."""
    data = made_by(data, _KEEPS_AXES) if data.rank is None else data
    if data.rank is not None or data.op != "join":
        return bool(data.rank)
    made = [each for each in data.inputs if not each.flags & PLACED and each.kind == TENSOR]
    return bool(made) and all(each.rank for each in made)


def _enters_a_layer(data: Data, step: Data) -> bool:
    layer = step.layer
    if layer is None or step.op == "module" or not has_weights(step):
        return False
    # A layer that forward builds is on the CPU too.
    is_held = step.context.in_forward_code or (step.context.in_tensor_code and bool(layer.holders))
    is_own = is_held and not layer.context.in_tensor_code
    # The call may be meant for another of the layers in a list.
    takes_it = data is step.operand or data in parameters.needing_one_dtype(step)
    is_mask = step.op in ("multi_head_attention", "transformer") and any(
        data in data_in(value) for value in step.arguments.values()
    )
    return is_own and (takes_it or is_mask)


def may_be_a_tensor(data: Data) -> bool:
    if data.kind == TENSOR or data.kind == NUMBER or data.op == "attribute":
        return data.kind == TENSOR or tensors.is_tensor(data)
    # Python's `max` cannot compare tensors that have an axis.
    return syntax.callee(data.site.node) not in ("max", "min", "round")
