"""Attributes and methods of tensors, and of opaque values that may be tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradlint.analysis.python import attributes, calls, mutation
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import (
    arrays,
    effects,
    geometry,
    module_methods,
    ops,
    slips,
    training,
    versions,
    zoo,
)
from gradlint.analysis.torch.tables import ops as table
from gradlint.analysis.torch.tables.layers import MODULE_ONLY_METHODS
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.data import (
    ARRAY,
    GRADIENT,
    META,
    MODULE,
    NUMBER,
    OPAQUE,
    TENSOR,
    Data,
    current,
)
from gradlint.analysis.trace.events import ESCAPE
from gradlint.analysis.trace.graph import is_certain_tensor, lineage
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import UNKNOWN, Value, is_none

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

_VIEW_ATTRIBUTES = ("T", "mT", "data")
_DESCRIBING = table.DESCRIPTIONS - {"size"} | {"ndim", "is_cuda", "is_leaf"}
SAMPLING = ("sample", "rsample")
_PRODUCTS = ("matmul", "mm", "bmm")
_TENSOR_EVIDENCE = table.TENSOR_ONLY_METHODS | {"size", "dim", "detach"}


def is_tensor(value: Value) -> bool | None:
    value = current(value)
    if type(value) is Data:
        return True if is_certain_tensor(value) else None
    return None if type(value) in (Value, Name) else False


def get_attribute(m: TorchMachine, data: Data, name: str, site: Site) -> Value:
    if data.op == "device" and data.kind == META and name in ("type", "index"):
        return m.derive("device_field", site, data, kind=META)
    if data.kind in (META, NUMBER):
        return UNKNOWN
    if name == "shape" and data.op == "argument":
        data.kind = TENSOR
    if name == "requires_grad":
        return ops.apply(m, "is_requires_grad", Arguments(site, [data]))
    if name in _DESCRIBING or name in _VIEW_ATTRIBUTES:
        return ops.apply(m, name, Arguments(site, [data]))
    if name == "training":
        return m.switch(site)
    result = attributes.unknown(m, data, name, site)
    if name == "grad" or data.kind == MODULE:
        result.flags &= ~GRADIENT
    return result


def set_attribute(m: TorchMachine, data: Data, name: str, value: Value, site: Site) -> bool:
    """Return whether the attribute is one that changes the tensor."""
    slips.note_if_misspelt(m, data, name, value, site)
    if name == "grad":
        m.emit(effects.CLEAR, data, site)
        if not is_none(value):
            m.derive("set_grad", site, data, kind=META).inputs = ()
    elif name == "training" and data.kind == MODULE:
        m.emit(effects.MODE, data, site, value)
    elif name == "requires_grad":
        if zoo.is_part(data):
            data.kind = MODULE
        m.emit(effects.FREEZE, data, site, value)
        ops.apply(m, "requires_grad_", Arguments(site, [data, value]))
    elif name == "data":
        version = m.derive("set_data", site, data, value, kind=data.kind)
        version.requires_grad = data.requires_grad
        if type(new := version.argument(1)) is Data:
            version.resemble(new)
        versions.change_in_place(m, data, version, values=False)
        for step in lineage(data):
            if step.layer is not None and step.op == "parameter":
                module_methods.forget_state(m, step.layer, site)
                geometry.alter(m, [step.layer])
    return name in ("requires_grad", "data")


def call_method(m: TorchMachine, receiver: Value, name: str, arguments: Arguments) -> Value:
    kind = receiver.kind if type(receiver) is Data else OPAQUE
    whole = arguments.after(receiver)
    if kind == NUMBER and name == "backward":
        return calls.opaque_call(m, whole)
    if kind in (META, NUMBER):
        return m.integer if name == "numel" else calls.opaque_call(m, arguments)
    if kind == ARRAY and name not in ("item", "tolist"):
        return arrays.call(m, name, whole)
    if kind == OPAQUE and name in _PRODUCTS and len(arguments.values()) > 1:
        return calls.opaque_call(m, whole)  # a library's function, not a tensor's method
    stem = name.removesuffix("_")
    if type(receiver) is Data and kind == OPAQUE and not receiver.options:
        if name in MODULE_ONLY_METHODS:
            receiver.kind = kind = MODULE
        elif stem in _TENSOR_EVIDENCE and (receiver.op == "argument" or stem != "size"):
            receiver.kind = kind = TENSOR
    if name in SAMPLING and type(receiver) is Data and receiver.op.startswith("distributions."):
        sample = m.make(name, OPAQUE, whole)
        sample.flags &= ~GRADIENT if name == "sample" or not m.context.records_graph else ~0
        return sample
    if name == "backward":
        return training.backward(m, name, whole)
    if name == "step" and kind != TENSOR and not arguments.values():
        training.step(m, receiver, arguments, takes_closure=False)
        return calls.opaque_call(m, whole, pure=True)
    if kind == MODULE or name in ("zero_grad", "requires_grad_", "train", "eval"):
        module_methods.note_effect(m, receiver, name, arguments)
    if kind == MODULE and name in module_methods.RETURN_SELF:
        return receiver
    if kind == MODULE and name in module_methods.METHODS:
        result = calls.opaque_call(m, whole, pure=True)
        result.flags = 0
        return result
    if name == "where" and len(whole.positional) == 3:
        whole.positional[:2] = whole.positional[1], receiver
        whole.direct = False
        return ops.apply(m, name, whole)
    is_known = stem in table.TENSOR_METHODS or (stem != name and stem in table.IN_PLACE_METHODS)
    if kind == TENSOR or (is_known and kind != MODULE):
        return ops.apply(m, name, whole)
    if name == "prepare" and arguments.complete and zoo.is_accelerator(receiver):
        return zoo.prepare(m, arguments)
    given = arguments.values()
    result = calls.opaque_call(m, whole, pure=True)
    if m.deep and name != "zero_grad" and receiver is not UNKNOWN:
        m.emit(ESCAPE, receiver, arguments.site)
    for value in given:
        mutation.escape(m, value, arguments.site)
    return result
