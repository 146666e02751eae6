"""The tree of Modules: registering layers and state in one, and walking what is registered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from gradlint.analysis.python import calls, containers, instances, joins, mutation
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import casts, effects, geometry, layers
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import (
    FROM_INPUT,
    GRADIENT,
    OPAQUE,
    TENSOR,
    Data,
    alternatives,
    current,
    freeze,
    instances_in,
)
from gradlint.analysis.trace.events import CONSTRUCTOR
from gradlint.analysis.trace.facts import Assignment
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import (
    CHILDREN,
    NONE,
    UNKNOWN,
    Instance,
    Map,
    Seq,
    Value,
    as_text,
    is_none,
)

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

# Among a Module's `methods`: it has been put in a wrapper that holds it as `module`.
WRAPPED = "<wrapped>"
# Also among them: a layer may have taken another's place, under a name that is not known.
REFITTED = "<refitted>"
# The event of a module that gets a layer, its `value`, after it was built.
ATTACH = "attach"
# The event of a module that goes into DistributedDataParallel. `value` is whether that may allow
# for unused parameters.
DISTRIBUTE = "distribute"


def family(module: Instance) -> list[Instance]:
    """Return a module and those registered under it, as far as they have been built."""
    found = {module: None}
    pending = [module]
    while pending:
        for child in children(pending.pop()):
            if child not in found:
                found[child] = None
                pending.append(child)
    return list(found)


def children(module: Instance) -> Iterator[Instance]:
    for key, value in module.store.items():
        values = value.items if key == CHILDREN and type(value) is Seq else (value,)
        for option in (option for each in values for option in alternatives(each)):
            if type(option) is Instance and option.is_module:
                yield option


def with_holders(module: Instance) -> list[Instance]:
    found = [module]
    for each in found:
        found += [holder for holder in each.holders if holder not in found]
    return found


def register(m: TorchMachine, module: Instance, name: str, value: Value, site: Site) -> Value:
    """Note `module.name = value`, and return what the attribute then stands for."""
    now = current(value)
    old = module.store.get(name)
    if type(old) is Data and (type(now) is Data or now is UNKNOWN) and _is_buffer(old):
        return _as_state(m, module, "buffer", now, site)
    ready = "__init__" in module.methods or isinstance(module.cls, Name)
    assignment = module.assigned[name] = Assignment(
        site, module, name, freeze(value), m.context, ready
    )
    if not m.rehearsing:
        m.facts.assignments.append(assignment)
    if name == "training":
        m.emit(effects.MODE, module, site, value)
    if name in ("weight", "bias"):
        module.methods.add("weight")
    for option in alternatives(value):
        if type(option) is Instance:
            option.holders.append(module)
            _note_new_layer(module)
            note_attached(m, module, [option], site)
            if option.is_module and CHILDREN in module.store:
                # A container runs the layers that are set as its attributes too.
                add_children(m, module, [option], exact=False)
    made = {option.op for option in alternatives(now) if type(option) is Data}
    if made and made <= {"Parameter", "Buffer"}:
        state = _as_state(m, module, made.pop().lower(), now, site)
        return (
            joins.choice(m, [state, NONE], site) if any(map(is_none, alternatives(now))) else state
        )
    if type(now) is Data and now.kind == OPAQUE and not now.options:
        if name == "device":
            casts.note_device(now)
        elif now.op != "attribute":
            now.layer = now.layer or module
    return m.derive("unknown", site) if value is UNKNOWN else value


def note_attached(m: TorchMachine, module: Instance, added: Iterable[Value], site: Site) -> None:
    if m.deep and not any(block.kind == CONSTRUCTOR for block in m.context.block.outwards()):
        for layer in (each for each in added if type(each) is Instance and each.is_module):
            m.emit(ATTACH, module, site, layer)


def note_unnamed_layer(m: TorchMachine, module: Instance) -> None:
    """Outside the module's own constructor, it may take the place of one that is there."""
    blocks = m.context.block.outwards()
    is_built = not any(each.kind == CONSTRUCTOR and each.site == module.site for each in blocks)
    if is_built and (CHILDREN not in module.store or REFITTED in module.methods):
        module.methods.add(REFITTED)
        geometry.alter(m, family(module))


def _note_new_layer(module: Instance) -> None:
    """What was summarised of a module, and of those that hold it, may no longer be true."""
    for each in with_holders(module):
        each.edition += 1


def _is_buffer(data: Data) -> bool:
    return any(type(o) is Data and o.op == "buffer" for o in alternatives(data))


def _as_state(m: TorchMachine, module: Instance, op: str, value: Value, site: Site) -> Data:
    state = m.derive(op, site, value, kind=TENSOR)
    state.layer = module
    state.flags &= GRADIENT
    state.has_history = False if op == "parameter" else None
    if type(value) is Data:
        state.resemble(value)
        state.requires_grad = value.requires_grad if op == "parameter" else None
    else:
        state.kind = OPAQUE  # it may be None
    if (module.symbolic or not m.tracks_weights) and state.dtype not in dtypes.DISCRETE:
        # The module may be cast, and its state with it.
        state.dtype = state.origin = state.requires_grad = None
        state.flags |= FROM_INPUT
    return state


def register_by_name(m: TorchMachine, module: Instance, method: str, arguments: Arguments) -> None:
    instances.build(m, module)
    name = as_text(arguments.get(0, "name"))
    keyword = {"register_buffer": "tensor", "register_parameter": "param"}.get(method, "module")
    value = arguments.get(1, keyword) or UNKNOWN
    if keyword == "module":
        if name is None:
            note_unnamed_layer(m, module)
        add_children(m, module, [value], exact=name is not None and name not in module.store)
        note_attached(m, module, [value], arguments.site)
    elif keyword == "tensor" or not is_none(value):
        op = method.removeprefix("register_")
        value = _as_state(m, module, op, current(value), arguments.site)
    if name is not None:
        m.trail.write(module.store, name, value)


def add_children(
    m: TorchMachine,
    module: Instance,
    added: Iterable[Value],
    *,
    exact: bool,
    last: Value | None = None,
) -> None:
    items = tuple(added)
    for child in instances_in(Seq("tuple", items)):
        child.holders.append(module)
    _note_new_layer(module)
    held = module.store.get(CHILDREN)
    before = held if type(held) is Seq else Seq("tuple", ())
    after = containers.concatenate("tuple", before, Seq("tuple", items, exact))
    # Running the last layer apart costs a pass, which pays only where it settles the range.
    ending = after.last or last
    after.last = ending if not after.exact and layers.gives_probabilities(ending) else None
    m.trail.write(module.store, CHILDREN, after)


def hand_over(m: TorchMachine, value: Value, site: Site) -> None:
    """A wrapper such as DataParallel has the value now."""
    if type(value) is not Data:
        mutation.escape(m, value, site)


def children_of(m: TorchMachine, module: Instance) -> Value | None:
    """Return what indexing or iterating a container of layers sees."""
    base = module.cls if isinstance(module.cls, Name) else module.cls.torch_base
    if base is None or base.last not in ("Sequential", "ModuleList", "ModuleDict"):
        return None
    instances.build(m, module)
    children = module.store.get(CHILDREN)
    if type(children) is Seq and base.last == "ModuleDict":
        return Map({}, children.items, exact=False)
    return children


def call_container_method(
    m: TorchMachine, module: Instance, name: str, arguments: Arguments
) -> Value:
    last = arguments.values()[-1] if arguments.values() else UNKNOWN
    if name in ("values", "items", "keys"):
        content = children_of(m, module)
        return containers.call_method(m, content, name, arguments) if content else UNKNOWN
    if name == "pop":
        add_children(m, module, (), exact=False)
        return calls.opaque_call(m, arguments)
    if name == "extend":
        added = containers.iterate(m, last, arguments.site)
    elif name == "update":
        added = Seq("tuple", containers.as_map(m, last, arguments.site).items, exact=False)
    else:
        added = Seq("tuple", (last,), exact=name == "append")
    add_children(m, module, added.items, exact=added.exact)
    note_attached(m, module, added.items, arguments.site)
    return module


def copy_of(m: TorchMachine, original: Instance, site: Site) -> Value:
    """The copy shares the original's layers, which only a deep run could tell."""
    arguments = original.arguments.replace(list(original.arguments.positional))
    arguments.site, arguments.direct = site, False
    copy = Instance(original.cls, arguments, m.trail.store(), m.context)
    copy.is_module = True
    copy.built = original.built or not isinstance(original.cls, Class)
    copy.store.update(original.store)
    return copy
