"""Calls to names in `torch` and `numpy`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradlint.analysis.python import calls, standard
from gradlint.analysis.torch import (
    arrays,
    casts,
    checkpoints,
    gradcheck,
    layers,
    modules,
    ops,
    tensors,
    training,
    zoo,
)
from gradlint.analysis.torch.classes import is_layer
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.torch.tables.cuts import COLLECTIVES
from gradlint.analysis.torch.tables.layers import TAKES_SCORES
from gradlint.analysis.torch.tables.namespaces import WRAPPERS
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.data import META, MODULE, OPAQUE, Data, current, instances_in
from gradlint.analysis.trace.names import Name, external
from gradlint.analysis.trace.values import DTYPE, NONE, UNKNOWN, Const, Instance, Value, is_constant

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

# Their members go by their bare names.
_PLAIN = frozenset(("torch", "torch.nn.functional", "torch.nn", "torch.autograd"))
_GRADCHECKS = ("torch.autograd.gradcheck", "torch.autograd.gradgradcheck")


def call(m: TorchMachine, name: Name, arguments: Arguments) -> Value | None:
    first = arguments.positional[0] if arguments.positional else None
    if name.root == "numpy":
        return arrays.call(m, name.dotted[len("numpy.") :], arguments)
    if name.root == "torch":
        return _call_torch(m, name, arguments)
    if name.dotted == "copy.deepcopy" and type(first) is Instance and first.is_module:
        if m.deep:
            return _unknown_copy(m, name, arguments)
        return None if first.symbolic else modules.copy_of(m, first, arguments.site)
    if training.kind_of(name):
        return training.create(m, name, arguments)
    return zoo.create(m, name, arguments)


def _unknown_copy(m: TorchMachine, name: Name, arguments: Arguments) -> Value:
    copy = standard.call(m, name, arguments)
    if type(copy) is Data:
        copy.kind = MODULE
    return copy


def _call_torch(m: TorchMachine, name: Name, arguments: Arguments) -> Value:
    if name.dotted in WRAPPERS and (wrapped := arguments.get(0, "module")) is not None:
        for each in instances_in(wrapped) if "Parallel" in name.last else ():
            each.methods.add(modules.WRAPPED)
        if name.last == "DistributedDataParallel":
            m.emit(modules.DISTRIBUTE, wrapped, arguments.site, Const(_may_allow_unused(arguments)))
        return wrapped
    if name.dotted in checkpoints.FUNCTIONS and arguments.positional:
        return checkpoints.call(m, name.last, arguments)
    if name.parent == "torch.distributed" and name.last in COLLECTIVES:
        collective = calls.opaque_call(m, arguments)
        collective.detail = COLLECTIVES[name.last]
        return collective
    if training.kind_of(name):
        return training.create(m, name, arguments)
    if name.dotted in ("torch.autograd.backward", "torch.autograd.grad"):
        return training.backward(m, name.last, arguments)
    if name.dotted.startswith("torch.nn.utils.clip_grad"):
        return training.clip(m, arguments)
    if name.last in TAKES_SCORES or name.last in ("Categorical", "Bernoulli"):
        training.note_loss(m, arguments.keywords.get("logits") or arguments.get(0, "input"))
    if name.dotted in _GRADCHECKS:
        return gradcheck.call(m, name.last, arguments)
    if is_layer(name):
        return layers.create(m, name, arguments)
    if name.last == "UninitializedParameter":
        flag = arguments.get(0, "requires_grad") or Const(True)
        return ops.apply(m, "Parameter", Arguments(arguments.site, [UNKNOWN, flag]))
    if name.parent == "torch.Tensor" and arguments.positional:
        receiver, *rest = arguments.positional
        unbound = arguments.replace(rest)
        unbound.direct = False
        return tensors.call_method(m, current(receiver), name.last, unbound)
    if name.parent == "torch.nn.init":
        return ops.apply(m, "initialise_", arguments)
    if name.dotted == "torch.nn.Module.__init__":
        if type(module := arguments.get(0)) is Instance:
            module.methods.add("__init__")
        return NONE
    special = _special(m, name, arguments) if name.parent == "torch" else None
    if special is not None:
        return special
    if name.parent == "torch.cuda" and name.last in dtypes.TENSOR_TYPES:
        return ops.apply(m, name.last, arguments)
    if name.parent in _PLAIN:
        return ops.apply(m, name.last, arguments)
    if name.dotted.startswith(("torch.nn.", "torch.distributed.", "torch.testing.")):
        return calls.opaque_call(m, arguments)
    return ops.apply(m, name.dotted[len("torch.") :], arguments)


def _may_allow_unused(arguments: Arguments) -> bool:
    options = (arguments.keyword(name) for name in ("find_unused_parameters", "static_graph"))
    is_spelt_out = arguments.complete and len(arguments.positional) <= 3
    return not (is_spelt_out and all(each is None or is_constant(each, False) for each in options))


def _special(m: TorchMachine, name: Name, arguments: Arguments) -> Value | None:
    first = arguments.get(0) or UNKNOWN
    if name.last in ("set_default_dtype", "set_default_tensor_type"):
        dtype = casts.named_dtype(first)
        m.trail.write(m.settings, DTYPE, external(f"torch.{dtype}") if dtype else UNKNOWN)
        return NONE
    if name.last == "get_default_dtype":
        return m.settings[DTYPE]
    if name.last == "set_grad_enabled":
        m.context = m.context.copy()
        m.context.no_grad = is_constant(first, False)
        return m.make(name.last, OPAQUE, arguments)
    if name.last == "is_grad_enabled":
        return m.switch(arguments.site)
    if name.last == "is_tensor":
        standard.note_type_test(m, current(first), arguments.site)
        answer = tensors.is_tensor(first)
        return UNKNOWN if answer is None else Const(answer)
    if name.last in ("device", "Size"):
        return m.make("device" if name.last == "device" else "shape", META, arguments)
    return None
