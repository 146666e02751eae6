"""Classes of the project, and what they inherit."""

from __future__ import annotations

from functools import cached_property

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax.bindings import Bindings, bindings_of
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.scopes import Scope
from gradlint.analysis.trace.store import Store
from gradlint.analysis.trace.values import Value

SETUP_METHODS = ("setUpClass", "setup_class", "setUp", "setup_method", "setup")
_INERT_BASES = ("builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol")
_CONSTRUCTORS = frozenset(("__init__", "__post_init__", *SETUP_METHODS))
_MAX_ANCESTORS = 64


class Class(Value):
    """`lineage` is the project's part of the resolution order; `outside` is the rest."""

    def __init__(self, node: cst.ClassDef, scope: Scope, store: Store, bases: list[Value]) -> None:
        self.node = node
        self.name = node.name.value
        self.source = scope.source
        self.site = Site(scope.source, node)
        self.bindings: Bindings = bindings_of(scope.source, node)
        self.scope = Scope(scope.source, store, scope, self.bindings)
        self.scope.owner = self
        ancestors: list[Class] = []
        outside: list[Value] = []
        for base in bases:
            if isinstance(base, Class):
                ancestors += base.lineage
                outside += base.outside
            elif not (type(base) is Name and base.dotted in _INERT_BASES):
                outside.append(base)
        # Keeping each class's last place puts a shared base after all of its heirs.
        self.lineage: list[Class] = [self, *reversed(dict.fromkeys(reversed(ancestors)))]
        del self.lineage[_MAX_ANCESTORS:]
        self.outside: list[Value] = list(dict.fromkeys(outside))
        self.is_body_run = False
        # What the library makes of it.
        self.is_function = False
        self.is_module = False
        self.torch_base: Name | None = None

    def defines(self, name: str) -> bool:
        return any(name in cls.bindings.by_name for cls in self.lineage)

    @property
    def manages_its_state(self) -> bool:
        """Whether it overrides the ways in which a Module reaches its tensors and layers."""
        return any(map(self.defines, ("to", "_apply", "parameters", "named_parameters", "double")))

    @cached_property
    def decorators(self) -> list[str]:
        return [syntax.decorator_name(d).rpartition(".")[2] for d in self.node.decorators]

    @cached_property
    def methods(self) -> list[cst.FunctionDef]:
        bound = (node for nodes in self.bindings.by_name.values() for node in nodes)
        return [node for node in bound if type(node) is cst.FunctionDef]

    @cached_property
    def reassigned(self) -> dict[str, set[str]]:
        """The attributes that methods set after construction, each with those methods."""
        key = (self.node, "reassigned")
        found: dict[str, set[str]] | None = self.source.memo.get(key)
        if found is None:
            found = self.source.memo[key] = {}
            for method in self.methods:
                if method.name.value in _CONSTRUCTORS:
                    continue
                for statement in syntax.statements(method.body.body):
                    for target in syntax.targets(statement):
                        if type(target) is cst.Attribute:
                            found.setdefault(target.attr.value, set()).add(method.name.value)
        return found
