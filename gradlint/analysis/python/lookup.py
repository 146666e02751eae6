"""What a name refers to: in scopes, in classes and in other files."""

from __future__ import annotations

import builtins
import re
from pathlib import Path
from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis.python import attributes, class_bodies, expressions, joins
from gradlint.analysis.syntax import decorator_name
from gradlint.analysis.syntax.bindings import bound_name, globals_of
from gradlint.analysis.syntax.project import code_in
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import Data, current
from gradlint.analysis.trace.names import Name, external
from gradlint.analysis.trace.scopes import Import, ProjectModule, Scope, imported
from gradlint.analysis.trace.values import UNKNOWN, Const, Func, Instance, Map, Ref, Seq, Value
from gradlint.sources.source import Source

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine

_BUILTINS = {name: external(f"builtins.{name}") for name in dir(builtins) if name[0] != "_"}
_MAX_STARRED_FILES = 40
_GLOBAL_STATEMENT = re.compile(r"\sglobal[ \t]+(\w[\w, \t]*)")


def variable(m: Machine, name: str) -> Value:
    scope = m.scope
    while True:
        value = scope.store.get(name)
        if value is None and scope.bindings is not None:
            value = _on_demand(m, scope, name)
        if value is not None:
            return resolve(m, value) if type(value) is Import else value
        if scope.parent is None:
            has_stars = globals_of(scope.source).stars
            starred = _from_stars(m, scope.source.path, name) if has_stars else None
            return starred or _BUILTINS.get(name, UNKNOWN)
        scope = scope.parent


def resolve(m: Machine, name: Import) -> Value:
    if name.target is None:
        name.target = UNKNOWN  # what an import cycle sees
        path = m.project.locate(name.source.path, name.module, name.level)
        if path is not None:
            module = ProjectModule(path)
            if name.name and m.project.file_of(path) == name.source.path:
                name.target = _submodule(m, module, name.name)
            else:
                name.target = module_member(m, module, name.name) if name.name else module
        elif not name.level:
            outside = m.library.name(name.module)
            if name.name and type(outside) is Name:
                outside = attributes.of_name(m, outside, name.name)
            name.target = outside
    return name.target


def module_member(m: Machine, module: ProjectModule, name: str) -> Value:
    file = m.project.file_of(module.path)
    found = _own_global(m, file, name) if file else None
    if found is None:
        found = _submodule(m, module, name)
    if found is UNKNOWN and file is not None:
        return _from_stars(m, file, name) or UNKNOWN
    return found


def _submodule(m: Machine, module: ProjectModule, name: str) -> Value:
    path = module.path / name
    return ProjectModule(path) if m.project.is_module(path) else UNKNOWN


def _own_global(m: Machine, file: Path, name: str) -> Value | None:
    if file not in m.modules and name not in (m.project.reader.text(file) or ""):
        return None
    scope = scope_of_file(m, file)
    value = (scope.store.get(name) or _on_demand(m, scope, name)) if scope else None
    return resolve(m, value) if type(value) is Import else value


def scope_of_file(m: Machine, file: Path) -> Scope | None:
    if file not in m.modules:
        source = m.project.reader.load(file)
        m.modules[file] = None
        if source is not None:
            bindings = globals_of(source)
            m.modules[file] = Scope(source, m.trail.store(), None, bindings)
    return m.modules[file]


def _from_stars(m: Machine, file: Path, name: str) -> Value | None:
    if not m.project.star_imports(file):
        return None
    if (file, name) not in m.starred:
        m.starred[file, name] = None
        m.starred[file, name] = _search_stars(m, file, name)
    return m.starred[file, name]


def _search_stars(m: Machine, start: Path, name: str) -> Value | None:
    files = [start]
    for file in files:
        if file is not start and (found := _own_global(m, file, name)):
            return found
        for module, level in reversed(m.project.star_imports(file)):
            if not level and m.library.exports(module, name):
                return m.library.name(f"{module}.{name}")
            # A project that replaces a builtin is not worth a search for every `len`.
            if name not in _BUILTINS and len(files) < _MAX_STARRED_FILES:
                path = m.project.locate(file, module, level)
                target = path and m.project.file_of(path)
                if target is not None and target not in files:
                    files.append(target)
    return None


def _on_demand(m: Machine, scope: Scope, name: str) -> Value | None:
    assert scope.bindings is not None
    statements = scope.bindings.of(name)
    if not statements:
        return None
    store = scope.store
    if scope.owner is None:
        store[name] = UNKNOWN  # what a definition in terms of itself sees
        if name in rebound_globals(scope.source):
            return UNKNOWN
    elif (scope, name) in m.evaluating:
        return None  # in a class body, `f = f` reads the global
    elif type(statements[-1]) is not cst.FunctionDef:
        class_bodies.run_once(m, scope.owner)
        if name in store:
            return store[name]
    m.evaluating.add((scope, name))
    value: Value | None = None
    with m.elsewhere(scope):
        for statement in statements:
            new = _bound_by(m, statement, name)
            if new is None:
                continue
            if value is not None and statement not in scope.bindings.unconditional:
                new = joins.join(m, [value, new], m.site(statement))
            value = store[name] = new if scope.owner else _seen_from_outside(new)
    m.evaluating.discard((scope, name))
    return value


def _bound_by(m: Machine, statement: cst.CSTNode, name: str) -> Value | None:
    if type(statement) is cst.FunctionDef:
        accessors = (f"{name}.setter", f"{name}.deleter")
        if any(decorator_name(d) in accessors for d in statement.decorators):
            return None
        return Func(statement, m.scope, m.scope.owner)
    if type(statement) is cst.ClassDef:
        return define_class(m, statement)
    if type(statement) is cst.Import or type(statement) is cst.ImportFrom:
        assert not isinstance(statement.names, cst.ImportStar)
        alias = next(alias for alias in statement.names if bound_name(alias) == name)
        return imported(m.scope.source, statement, alias)
    if type(statement) is cst.AnnAssign and statement.value:
        return expressions.evaluate(m, statement.value)
    if type(statement) is cst.Assign and all(type(t.target) is cst.Name for t in statement.targets):
        return expressions.evaluate(m, statement.value)
    return UNKNOWN


def _seen_from_outside(value: Value) -> Value:
    """The rest of another file is not run, so its mutable globals may have changed."""
    if type(value) is Instance:
        return value if value.is_stateless else UNKNOWN
    if type(value) is Ref:
        content = current(value)
        if type(content) is Map and all(type(v) in (Const, Name) for v in content.items):
            return Map(content.entries, exact=False)
        if type(content) is Seq:
            return joins.bag(content.kind, (*content.items, UNKNOWN))
    return UNKNOWN if type(value) in (Data, Ref) else value


def rebound_globals(source: Source) -> frozenset[str]:
    """Return the names that a function may rebind with `global`."""
    names: frozenset[str] | None = source.memo.get("global")
    if names is None:
        text = code_in(source.text) if "global " in source.text else ""
        lists = (match[1].replace(",", " ").split() for match in _GLOBAL_STATEMENT.finditer(text))
        names = source.memo["global"] = frozenset(name for each in lists for name in each)
    return names


def define_class(m: Machine, node: cst.ClassDef) -> Class:
    bases = []
    for base in node.bases:
        generic = base.value
        bases.append(
            expressions.evaluate(m, generic.value if type(generic) is cst.Subscript else generic)
        )
    cls = Class(node, m.scope, m.trail.store(), bases)
    m.library.defined(cls)
    if cls.source is m.checked:
        m.definitions.setdefault(node, cls)
    return cls


def class_member(m: Machine, cls: Class, name: str, after: Class | None = None) -> Value | None:
    lineage = cls.lineage
    if after is not None:
        lineage = lineage[lineage.index(after) + 1 :] if after in lineage else after.lineage[1:]
    for ancestor in lineage:
        value = ancestor.scope.store.get(name) or _on_demand(m, ancestor.scope, name)
        if value is not None:
            return resolve(m, value) if type(value) is Import else value
    return None
