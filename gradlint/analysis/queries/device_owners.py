"""Whether `thing.device` or `thing.dtype` is what a tensor happens to have, or a choice."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis.queries import spelling, tensors
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import TENSOR, Data
from gradlint.analysis.trace.events import Arm
from gradlint.analysis.trace.values import Value

_ASKING = ("is_cuda", "get_device")
_MAX_DEPTH = 6


def tensor_behind(device: Value | str | None) -> Data | None:
    """Return the tensor whose device this is."""
    if type(device) is not Data:
        return None
    is_read = device.op == "device" and type(device.site.node) is cst.Attribute
    if is_read and device.operand is not None:
        return None if _holds_options(device.operand) else device.operand
    return device if device.op == "argument" or tensors.is_tensor(device) else None


def asks_a_tensor(test: Value | None, depth: int = _MAX_DEPTH) -> bool:
    """Whether a test reads a tensor's own device or dtype, so that no option decides it."""
    if type(test) is not Data or test.kind == TENSOR or not depth:
        return False
    if test.op in _ASKING:
        return True
    if test.op in ("device", "dtype") and type(test.site.node) is cst.Attribute:
        return test.operand is not None and not _holds_options(test.operand)
    if test.op == "join" and is_chosen_by_a_tensor(test, depth - 1):
        return True
    parts = (*test.arguments.values(), *test.options)
    return any(asks_a_tensor(each, depth - 1) for each in parts)


def is_chosen_by_a_tensor(choice: Data, depth: int = _MAX_DEPTH) -> bool:
    """As in `"cuda" if x.is_cuda else "cpu"`."""
    arms = (getattr(when, "__self__", None) for when, _ in choice.cases)
    return any(type(arm) is Arm and asks_a_tensor(arm.branch.test, depth) for arm in arms)


def _holds_options(owner: Data) -> bool:
    """Whether it is like the `args` of `args.device`: nothing computes with it."""
    if owner.op == "argument" or tensors.is_tensor(owner):
        return False
    if any(user.op in ops.ROWS and user.op != "getitem" for user in owner.users):
        return False
    has_fields = any(user.op == "attribute" for user in owner.users)
    is_computed = owner.op in ops.ROWS or owner.op == "module" or spelling.is_call_of(owner, "next")
    return not is_computed and (has_fields or type(owner.site.node) is not cst.Param)
