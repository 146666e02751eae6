"""Building and calling the layers of `torch.nn`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradlint.analysis.python import calls, containers
from gradlint.analysis.python.truth import truth
from gradlint.analysis.torch import (
    casts,
    geometry,
    holdings,
    models,
    module_methods,
    modules,
    ops,
    sequence_shapes,
    training,
    zoo,
)
from gradlint.analysis.torch.autograd import HAS_WEIGHTS
from gradlint.analysis.torch.modes import FOLLOWS_MODE
from gradlint.analysis.torch.tables import layers as table
from gradlint.analysis.torch.tables.ops import CONVOLUTIONS, MAX_POOLS
from gradlint.analysis.trace.arguments import KEYWORD_ONLY, Arguments
from gradlint.analysis.trace.data import (
    FROM_INPUT,
    GRADIENT,
    MODE,
    MODULE,
    OPAQUE,
    RAW,
    TENSOR,
    Data,
    current,
)
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import (
    CHILDREN,
    DTYPE,
    UNKNOWN,
    Const,
    Instance,
    Map,
    Partial,
    Seq,
    Value,
    is_constant,
    is_none,
)

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

_NORMALISING = ("softmax", "sigmoid")


def create(m: TorchMachine, name: Name, arguments: Arguments) -> Instance:
    if _spec(name) is None and name.last not in table.CONTAINERS:
        for value in arguments.values():
            modules.hand_over(m, value, arguments.site)
    layer = Instance(name, arguments, m.trail.store(), m.context)
    layer.built = layer.is_module = True
    m.facts.modules.append(layer)
    initialise(m, layer, name, arguments)
    if m.context.role:
        holdings.holds(m, layer)
    if name.last == "Sequential" and any(map(_is_max_pool, arguments.positional)):
        _rehearse(m, layer, name)
    return layer


def spec_of(layer: Instance) -> table.Layer | None:
    name = layer.cls if isinstance(layer.cls, Name) else layer.cls.torch_base
    return _spec(name) if name else None


def _spec(name: Name) -> table.Layer | None:
    return table.LAYERS.get(name.last) if name.root == "torch" else None


def gives_probabilities(value: Value | None) -> bool:
    """Whether it is a softmax or a sigmoid, or a library's layer that ends in one."""
    if type(value) is Partial:
        return gives_probabilities(value.callee)
    if type(value) is Name:
        return value.root == "torch" and value.last in _NORMALISING
    if type(value) is not Instance or type(value.cls) is not Name:
        return False
    spec = spec_of(value)
    return spec.op in _NORMALISING if spec else gives_probabilities(zoo.final_activation(value))


def _is_max_pool(value: Value) -> bool:
    spec = spec_of(value) if type(value) is Instance else None
    return spec is not None and spec.op in MAX_POOLS


def _rehearse(m: TorchMachine, sequential: Instance, name: Name) -> None:
    """What a pool is given inside a Sequential does not depend on who calls it."""
    rehearsal = Arguments(sequential.site, [m.derive("unknown", sequential.site)])
    was_rehearsing, m.rehearsing = m.rehearsing, True
    with m.sandbox():
        call(m, sequential, name, rehearsal)
    m.rehearsing = was_rehearsing


def initialise(m: TorchMachine, layer: Instance, name: Name, arguments: Arguments) -> None:
    store = layer.store
    if name.last in table.CONTAINERS:
        store[CHILDREN] = Seq("tuple", ())
        children = _given_children(m, name, arguments)
        modules.add_children(m, layer, children.items, exact=children.exact, last=children.last)
        return
    spec = _spec(name)
    if spec is None:
        return
    if type(layer.cls) is not Name:
        store[geometry.BUILT_WITH] = Const(arguments)
    for index, parameter in enumerate(spec.parameters):
        value = arguments.get(index, parameter)
        if value is not None and parameter != "bias":
            store[parameter] = value
    if m.tracks_weights and has_state(layer, spec):
        state = store[DTYPE] = m.derive("parameter", layer.site, kind=TENSOR)
        dtype = arguments.get(table.DTYPE_POSITIONS.get(name.last, KEYWORD_ONLY), "dtype")
        if dtype is None or is_none(dtype):
            state.decide_dtype(m.default_dtype, defaulted=True)
        else:
            casts.take_dtype(state, dtype)
    elif (
        m.tracks_weights and spec.op in table.WEIGHTED_LOSSES and type(store.get("weight")) is Data
    ):
        store[DTYPE] = current(store["weight"])


def _given_children(m: TorchMachine, name: Name, arguments: Arguments) -> Seq:
    given = arguments.values()
    only = current(given[0]) if len(given) == 1 and arguments.loose is None else None
    if type(only) is Map:
        return Seq("tuple", only.items, only.exact)
    if name.last == "Sequential" or only is None:
        children = Seq("tuple", tuple(given), arguments.complete)
        children.last = None if arguments.complete else arguments.last
        return children
    if name.last.endswith("Dict"):
        return Seq("tuple", containers.as_map(m, only, arguments.site).items, exact=False)
    return containers.iterate(m, only, arguments.site)


def has_weights(layer: Instance) -> bool:
    """Whether it is one of torch's layers, and has weights of its own."""
    spec = spec_of(layer)
    return spec is not None and _has_weights_as(layer, spec)


def _has_weights_as(layer: Instance, spec: table.Layer) -> bool:
    if isinstance(spec.weights, bool):
        return spec.weights
    switch = layer.store.get(spec.weights)
    return spec.weights_by_default if switch is None else bool(truth(switch))


def has_state(layer: Instance, spec: table.Layer) -> bool:
    statistics = layer.store.get("track_running_stats")
    tracks = spec.op == "batch_norm" and (statistics is None or is_constant(statistics, True))
    return tracks or _has_weights_as(layer, spec)


def call(m: TorchMachine, layer: Instance, name: Name, arguments: Arguments) -> Value:
    if name.last == "Sequential":
        return _call_sequential(m, layer, arguments)
    spec = _spec(name)
    if name.root != "torch":
        return zoo.call(m, layer, arguments)
    if spec is None:
        return models.output(m, arguments, layer, has_weights=False)
    if spec.op == "identity":
        return arguments.get(0) or UNKNOWN
    store = layer.store
    passed = (key for key in spec.parameters if key != "weight" and not key.endswith("_layer"))
    settings = {key: store[key] for key in passed if key in store}
    if spec.op in FOLLOWS_MODE or (m.context.traced and spec.op in table.DEFAULT_DROPOUT):
        settings["training"] = module_methods.training_mode(m, layer, arguments.site)
    if spec.op == "flatten":
        settings.setdefault("start_dim", Const(1))  # the function's is 0
    weights = _has_weights_as(layer, spec)
    if m.context.traced and type(store.get(DTYPE)) is Data:
        settings["weight"] = module_methods.parameter_of(m, layer, arguments.site)
    whole = arguments.replace(list(arguments.positional), settings | arguments.keywords)
    whole.direct = False
    start = len(m.facts.operations)
    geometry.note_alterations(m, layer)
    result = ops.apply(m, spec.op, whole, layer)
    data = m.facts.operations[start]
    if spec.op in ("rnn", "transformer"):
        sequence_shapes.of_call(data)
    if geometry.is_altered(data):
        data.rank = data.shape = None
    data.detail = HAS_WEIGHTS if weights else None
    if spec.op in table.TAKES_SCORES:
        training.note_loss(m, data.operand)
    elif spec.op == "linear" or spec.op in CONVOLUTIONS:
        data.range, data.range_origin = RAW, data
    if not m.rehearsing:
        layer.calls.append(data)
    if weights or data.kind == OPAQUE:
        _as_output(m, data, spec, weights)
    return result


def _as_output(m: TorchMachine, data: Data, spec: table.Layer, weights: bool) -> None:
    data.kind = OPAQUE if spec.op in table.RETURN_TUPLES else TENSOR
    data.dtype = data.requires_grad = None
    data.flags &= ~MODE
    operand = data.operand
    if operand is not None and weights and spec.op not in table.ACCEPTS_ANY_FLOAT:
        data.dtype, data.origin = operand.dtype, operand.origin
        data.requires_grad = operand.requires_grad and data.context.records_graph or None
    if weights and m.context.records_graph:
        data.flags |= GRADIENT
    if weights and m.context.in_tensor_code and data.dtype is None:
        data.flags |= FROM_INPUT


def _call_sequential(m: TorchMachine, sequential: Instance, arguments: Arguments) -> Value:
    children = sequential.store.get(CHILDREN)
    site = arguments.site
    if type(children) is not Seq or not children.items or sequential in m.opened:
        return models.output(m, arguments, sequential)
    if not m.budget.allows(site.node, sequential.site.node, len(children.items)):
        return models.output(m, arguments, sequential)
    # A layer that is set as an attribute is run too, or takes another's place.
    if any(_may_be_a_layer(each.value) for each in sequential.assigned.values()):
        children = Seq("tuple", children.items, exact=False)
    value = arguments.get(0) or UNKNOWN
    m.opened.append(sequential)
    for child in (each for each in children.items if each is not children.last):
        if not children.exact:
            # The order is not known, so no layer is known to feed the next.
            value = m.derive("reordered", site, value)
        value = calls.call(m, child, Arguments(site, [value]))
    if not children.exact:
        value = models.output(m, Arguments(site, [value]), sequential)
    if children.last is not None:
        value = calls.call(m, children.last, Arguments(site, [value]))
    m.opened.pop()
    if children.exact and type(value) is Data and not m.rehearsing:
        sequential.calls.append(value)
    return value


def _may_be_a_layer(value: Value) -> bool:
    if type(value) is Data:
        return value.kind in (OPAQUE, MODULE) and value.op != "setting"
    return value is UNKNOWN or (type(value) is Instance and value.is_module)
