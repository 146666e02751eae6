"""The methods and attributes that a Module inherits: casts, modes and listings."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradlint.analysis import syntax
from gradlint.analysis.python import calls, instances, joins
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import casts, effects, layers, modules, versions
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.torch.tables.layers import HARMLESS_METHODS
from gradlint.analysis.torch.tables.ops import MOVES
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import (
    FROM_INPUT,
    GRADIENT,
    META,
    MODULE,
    OPAQUE,
    TENSOR,
    Data,
    current,
)
from gradlint.analysis.trace.names import Name, external
from gradlint.analysis.trace.values import (
    CHILDREN,
    DTYPE,
    FALSE,
    NONE,
    TRAINING,
    TRUE,
    UNKNOWN,
    Const,
    Instance,
    Method,
    Partial,
    Seq,
    Value,
)

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

_CASTS = words("to type float double half bfloat16")
RETURN_SELF = _CASTS | MOVES | words("train eval apply requires_grad_ share_memory")
_REGISTERING = words("add_module register_module register_buffer register_parameter")
_LISTING = words("parameters named_parameters modules children named_modules named_children")
METHODS = RETURN_SELF | HARMLESS_METHODS | _REGISTERING | _LISTING
_CONTAINER_METHODS = words("append extend insert pop update values items keys")
_INHERITED = _CONTAINER_METHODS | words("weight bias device dtype forward module")
_STATE = ("parameter", "buffer")


def get_attribute(m: TorchMachine, module: Instance, name: str, site: Site) -> Value | None:
    is_overridden = isinstance(module.cls, Class) and module.cls.defines(name)
    if name in METHODS and not is_overridden:
        return Method(module, name)
    if name == "__setattr__" and not is_overridden:
        return Partial(external("builtins.setattr"), (module,))
    if name == "training":
        instances.build(m, module)
        return training_mode(m, module, site)
    if is_overridden or name not in _INHERITED:
        return None
    instances.build(m, module)
    return None if name in module.store else _inherited_attribute(m, module, name, site)


def note_effect(m: TorchMachine, module: Value, name: str, arguments: Arguments) -> None:
    """Emit what one of Module's methods does to its state."""
    site = arguments.site
    if name in ("train", "eval"):
        m.writes["training"] = m.writes.get("training", 0) + 1
        m.emit(effects.MODE, module, site, _mode_set_by(name, arguments))
    elif name == "zero_grad":
        m.emit(effects.CLEAR, module, site)
    elif name == "requires_grad_":
        m.emit(effects.FREEZE, module, site, arguments.get(0, "requires_grad") or TRUE)
    elif name == "apply":
        if m.deep:
            part = _part_of(m, module, site)
            calls.call(m, arguments.get(0, "fn") or UNKNOWN, Arguments(site, [part]))
    elif name in MOVES:
        m.emit(effects.MOVE, module, site, Const(name))
    elif name in _CASTS:
        target = casts.target_of(name, arguments, skip=0)
        for kind, value in ((effects.CAST, target.dtype), (effects.MOVE, target.device)):
            if value is not None:
                m.emit(kind, module, site, value)


def _mode_set_by(name: str, arguments: Arguments) -> Value:
    return FALSE if name == "eval" else arguments.get(0, "mode") or TRUE


def _part_of(m: TorchMachine, module: Value, site: Site) -> Data:
    """Return a value that stands for any of the modules in one."""
    return m.derive("submodule", site, module, kind=MODULE)


def call_method(m: TorchMachine, module: Instance, name: str, arguments: Arguments) -> Value:
    module.methods.add(name)
    site = arguments.site
    note_effect(m, module, name, arguments)
    if name in _CASTS or name in MOVES:
        module.conversions.append(site)
    base = module.cls if isinstance(module.cls, Name) else module.cls.torch_base
    if name == "__init__" and base is not None:
        layers.initialise(m, module, base, arguments)
    elif name in ("forward", "__call__") and base is not None:
        return layers.call(m, module, base, arguments)
    elif name in _CASTS:
        _cast(m, module, casts.target_of(name, arguments, skip=0).dtype, site)
    elif name in ("train", "eval") and m.tracks_weights:
        for each in modules.family(module):
            m.trail.write(each.store, TRAINING, _mode_set_by(name, arguments))
    elif name in _REGISTERING:
        modules.register_by_name(m, module, name, arguments)
    elif name in ("state_dict", "load_state_dict"):
        return m.make(name, OPAQUE, arguments.after(module))
    elif name in _LISTING:
        return _listing(m, module, name, site)
    elif name in _CONTAINER_METHODS and CHILDREN in module.store:
        return modules.call_container_method(m, module, name, arguments)
    elif name == "__init__" or name not in METHODS:
        return calls.opaque_call(m, arguments)
    return module if name in RETURN_SELF else NONE


def _cast(m: TorchMachine, module: Instance, dtype: Value | None, site: Site) -> None:
    if dtype is None or not m.tracks_weights:
        return
    for each in modules.family(module):
        for key, value in list(each.store.items()):
            old = current(value)
            if type(old) is not Data or (key != DTYPE and old.layer is not each):
                continue
            if old.dtype is None and dtype is UNKNOWN:
                continue
            if old.kind != TENSOR or old.dtype in dtypes.DISCRETE or old.dtype in dtypes.COMPLEX:
                continue
            new = m.derive(old.op if old.op in _STATE else "parameter", site, kind=TENSOR)
            new.flags, new.requires_grad, new.layer = old.flags, old.requires_grad, old.layer
            new.decide_dtype(casts.named_dtype(dtype))
            if key == DTYPE:
                m.trail.write(each.store, key, new)
            else:
                versions.replace_version(m, old, new)


def forget_state(m: TorchMachine, module: Instance, site: Site) -> None:
    if module.is_module and m.tracks_weights:
        _cast(m, module, UNKNOWN, site)
        for each in modules.family(module):
            m.trail.write(each.store, TRAINING, UNKNOWN)


def training_mode(m: TorchMachine, module: Instance, site: Site) -> Value:
    if m.context.traced:
        return module.store.get("training") or module.store.get(TRAINING, TRUE)
    func = m.context.func
    if func and syntax.function_name(func.node) == "__init__" and "training" not in module.store:
        return TRUE
    mode = m.switch(site)
    mode.op, mode.layer, mode.detail = "training", module, ("training", m.writes.get("training"))
    return mode


def _listing(m: TorchMachine, module: Instance, name: str, site: Site) -> Value:
    if not name.endswith("parameters"):
        # The loop that follows may do anything to the layers.
        forget_state(m, module, site)
        part = _part_of(m, module, site)
        return joins.bag("generator", [Seq("tuple", (UNKNOWN, part)) if "named" in name else part])
    parameter = m.derive("parameter", site, kind=TENSOR)
    parameter.layer, parameter.flags = module, GRADIENT
    states = [current(each.store[DTYPE]) for each in modules.family(module) if DTYPE in each.store]
    if states and type(state := joins.join(m, states, site)) is Data:
        parameter.dtype, parameter.origin = state.dtype, state.origin
        parameter.requires_grad = True if state.dtype else None
    item = Seq("tuple", (UNKNOWN, parameter)) if name.startswith("named") else parameter
    return Seq("generator", (item,), exact=False)


def parameter_of(m: TorchMachine, layer: Instance, site: Site) -> Data:
    """Return a weight of a torch layer."""
    weight = m.derive("parameter", site, kind=TENSOR)
    weight.layer, weight.flags = layer, GRADIENT
    state = layer.store.get(DTYPE)
    if m.context.in_tensor_code:
        weight.flags |= FROM_INPUT
    elif type(state) is Data and state.dtype is not None:
        weight.dtype, weight.origin, weight.requires_grad = state.dtype, state.origin, True
    return weight


def _inherited_attribute(m: TorchMachine, module: Instance, name: str, site: Site) -> Value | None:
    if name in ("weight", "bias") and layers.spec_of(module) is not None:
        module.methods.add("weight")
        weight = parameter_of(m, module, site)
        if m.tracks_weights and not m.context.role:
            m.trail.write(module.store, name, weight)  # a cast of the layer reaches it
        return weight
    if name == "module" and modules.WRAPPED in module.methods:
        return module
    if name in ("device", "dtype"):
        return m.derive(name, site, kind=META)
    if name == "forward" or (name in _CONTAINER_METHODS and CHILDREN in module.store):
        return Method(module, name)
    return None
