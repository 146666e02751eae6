"""torch, as the interpreter sees it."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import libcst as cst

from gradlint.analysis.python import following, instances
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import (
    classes,
    custom_ops,
    draws,
    effects,
    functions,
    geometry,
    holdings,
    models,
    module_methods,
    modules,
    namespace,
    naming,
    ops,
    slips,
    switches,
    tensors,
    training,
    versions,
)
from gradlint.analysis.torch.tables import dtypes, namespaces
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.context import Context
from gradlint.analysis.trace.data import FROM_INPUT, META, MODULE, NUMBER, TENSOR, Data
from gradlint.analysis.trace.events import ESCAPE
from gradlint.analysis.trace.names import Name, dotted_name
from gradlint.analysis.trace.values import Func, Instance, Method, Seq, Value, as_text

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine


class Torch:
    """Implements `python.library.Library`."""

    def __init__(self, machine: TorchMachine) -> None:
        self.m = machine

    def name(self, dotted: str) -> Value:
        return naming.named(dotted)

    def exports(self, module: str, name: str) -> bool:
        return name in namespaces.STAR_IMPORTS.get(module, ())

    def names_a_switch(self, text: str) -> bool:
        return naming.names_a_mode(text)

    def is_instance(self, value: Value, kind: Value) -> bool | None:
        if dotted_name(kind) == "torch.Tensor":
            return tensors.is_tensor(value)
        is_module = type(value) is Instance and value.is_module
        return True if is_module and dotted_name(kind) == "torch.nn.Module" else None

    def are_equal(self, left: Value, right: Value) -> bool | None:
        if dotted_name(left) == "torch.__version__" and (as_text(right) or "0")[:1].isalpha():
            return False  # a test for a library that imitates torch
        names = (dotted_name(value).removeprefix("torch.") for value in (left, right))
        return False if all(name in dtypes.ALL for name in names) else None

    def is_unit_draw(self, value: Value) -> bool:
        return draws.is_unit_draw(value)

    def operate(self, op: str, arguments: Arguments) -> Value:
        return ops.apply(self.m, op, arguments)

    def call(self, callee: Name | Instance | Data, arguments: Arguments) -> Value | None:
        if isinstance(callee, Name):
            return namespace.call(self.m, callee, arguments)
        if isinstance(callee, Data):
            return models.call_unknown(self.m, callee, arguments)
        if isinstance(callee.cls, Class) and callee.cls.is_function:
            return functions.call_instance(self.m, callee, callee.cls, arguments)
        return models.call(self.m, callee, arguments) if callee.is_module else None

    def call_method(self, receiver: Value, name: str, arguments: Arguments) -> Value | None:
        cls = receiver.cls if type(receiver) is Instance else receiver
        if type(cls) is Class and cls.is_function:
            return functions.call_method(self.m, receiver, cls, name, arguments)
        if type(receiver) in (Data, Value):
            return tensors.call_method(self.m, receiver, name, arguments)
        if type(receiver) is not Instance:
            return None
        if name == "__init__" and type(cls) is Class and list(map(type, cls.outside)) == [Name]:
            self.m.facts.outside_calls.append((cast(Name, cls.outside[0]), arguments))
        if receiver.is_module:
            return module_methods.call_method(self.m, receiver, name, arguments)
        if training.role_of(receiver):
            return training.call_method(self.m, receiver, name, arguments)
        if name == "zero_grad":
            self.m.emit(effects.CLEAR, receiver, arguments.site)
        return None

    def attribute(self, owner: Class | Instance | Data, name: str, site: Site) -> Value | None:
        if site.node is self.m.dropped and type(site.node) is cst.Attribute:
            slips.note_if_uncalled(self.m, owner, name, site)
        if isinstance(owner, Data):
            return tensors.get_attribute(self.m, owner, name, site)
        if isinstance(owner, Class):
            return Method(owner, name) if owner.is_function and name == "apply" else None
        if isinstance(owner.cls, Class) and owner.cls.is_function:
            return functions.get_attribute(owner, owner.cls, name, site)
        if owner.is_module:
            if name == "_modules" and not self.m.context.role:
                geometry.alter(self.m, modules.family(owner))  # a way to replace a layer
                modules.note_unnamed_layer(self.m, owner)
            return module_methods.get_attribute(self.m, owner, name, site)
        return Method(owner, name) if training.has_method(owner, name) else None

    def assign(self, owner: Instance | Data, name: str, value: Value, site: Site) -> Value | None:
        if isinstance(owner, Data):
            return value if tensors.set_attribute(self.m, owner, name, value, site) else None
        if owner.function is not None:
            functions.note_assignment(self.m, owner, name, value, site)
        return modules.register(self.m, owner, name, value, site) if owner.is_module else None

    def items(self, container: Instance) -> Value | None:
        return modules.children_of(self.m, container)

    def add_items(self, container: Instance, items: Seq) -> bool:
        if container.is_module:
            if not items.exact:
                modules.note_unnamed_layer(self.m, container)
            modules.add_children(self.m, container, items.items, exact=items.exact)
            for layer in (item for item in items.items if type(item) is Instance):
                modules.note_attached(self.m, container, [layer], layer.site)
        return container.is_module

    def declared(self, symbol: Data, annotation: str) -> None:
        if annotation in ("Tensor", "FloatTensor", "Module"):
            symbol.kind = MODULE if annotation == "Module" else TENSOR
        elif annotation in ("LongTensor", "IntTensor", "BoolTensor"):
            symbol.flags &= ~FROM_INPUT

    def is_a_part(self, default: Value) -> bool:
        cls = default.cls if type(default) is Instance else default
        return type(cls) is Name and classes.is_layer(cls)

    def defined(self, cls: Class) -> None:
        classes.classify(cls, self.m.module_bases)

    def created(self, instance: Instance) -> None:
        assert isinstance(instance.cls, Class)
        if instance.cls.is_function:
            instances.construct(self.m, instance)
        elif instance.cls.is_module:
            instance.is_module = True
            self.m.facts.modules.append(instance)
            holdings.look_into_new(self.m, instance)

    def escaped(self, value: Instance | Data, site: Site) -> None:
        if isinstance(value, Instance):
            module_methods.forget_state(self.m, value, site)
            if value.is_module and not value.altered:
                geometry.alter(self.m, modules.family(value))
        else:
            versions.forget(self.m, value, site)
        if self.m.deep and (isinstance(value, Instance) or value.kind not in (NUMBER, META)):
            self.m.emit(ESCAPE, value, site)

    def is_transparent(self, decorator: str) -> bool:
        return decorator in namespaces.TRANSPARENT_DECORATORS

    def called(self, func: Func, arguments: Arguments, context: Context | None) -> None:
        if func.owner is not None and func.owner.is_function:
            functions.note_direct_call(self.m, func, arguments)
        elif func.owner is not None:
            models.note_method_call(func, arguments, context)
        elif context is None and custom_ops.DECORATOR in following.decorators(func):
            custom_ops.note_call(self.m, func, arguments)

    def entered(self, manager: Value | str, context: Context) -> None:
        name = manager.op if type(manager) is Data else manager
        if type(name) is str and name.endswith("autocast"):
            context.autocast = True
        else:
            switches.enter(manager, context)
