"""Finding the mentions of a global or an attribute, in this file and then in its neighbours."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax.bindings import bound_name, globals_of, import_table
from gradlint.analysis.syntax.order import binders, enclosing, parents, scope_of
from gradlint.analysis.syntax.project import Project, is_always_outside
from gradlint.analysis.syntax.sites import Site
from gradlint.sources.source import Source

_BY_NAME = ("getattr", "setattr", "delattr", "register_buffer", "register_parameter", "add_module")


class Unreadable(Exception):
    """A file that may hold a use, and cannot be parsed."""

    def __init__(self, path: Path) -> None:
        self.path = path


class Search:
    """Results come lazily, so the first objection ends the reading."""

    def __init__(self, project: Project) -> None:
        self.project = project

    def files(self, word: str, pattern: str = "") -> Iterator[Source]:
        """Yield this file, then each other one that holds the word, and the pattern if given."""
        yield self.project.source
        reader, wanted = self.project.reader, re.compile(pattern or rf"\b{word}\b")
        for path in reader.neighbours():
            text = "" if path == self.project.source.path else reader.text(path) or ""
            if word in text and wanted.search(text):
                source = reader.load(path)
                if source is None:
                    raise Unreadable(path)
                yield source

    def of_variable(self, name: str, site: Site) -> Iterator[Site]:
        """Yield the reads of the variable, function or class that is bound at a site."""
        source, scope = site.source, scope_of(*site)
        declared = any(type(n) in (cst.Global, cst.Nonlocal) for n in binders(source, name, scope))
        if type(scope) is cst.ClassDef:
            return self.of_attribute(name, self.family([Site(source, scope)]))
        if type(scope) is cst.Module or declared:
            return self._of_global(name, source, set())
        return _reads(source, name, scope)

    def of_attribute(self, name: str, family: Iterable[Site]) -> Iterator[Site]:
        """Yield each `x.name`, but for `self.name` in a class outside the family.

        Where the name is given as a string, as to `setattr`, the string is yielded.
        """
        own = {_identity(*member) for member in family}
        pattern = rf"""(?<!\bself)\.\s*{name}\b|["']{name}\\?["']"""
        for source in self.files(name, "|".join([pattern, *(rf"\b{n}\b" for _, n in own)])):
            for node in _mentions(source).get(name, ()):
                if type(node) is cst.Attribute:
                    holder = class_of_self(source, node.value)
                    if _identity(source, holder) in own if holder else _is_ours(source, node):
                        yield Site(source, node)
                elif type(node) is cst.SimpleString and _names_an_attribute(source, node):
                    yield Site(source, node)

    def family(self, classes: Iterable[Site]) -> list[Site]:
        """Return the classes, their heirs, and all the project's bases of either."""
        found = list(classes)
        for source, node in found:
            assert type(node) is cst.ClassDef
            heirs = map(heir_at, self.of_variable(node.name.value, Site(source, node)))
            found += [heir for heir in heirs if heir and heir not in found]
        for source, node in found:
            assert type(node) is cst.ClassDef
            bases = (base for arg in node.bases for base in self._bases(source, arg.value))
            found += [base for base in bases if base not in found]
        return found

    def _bases(self, source: Source, base: cst.BaseExpression) -> Iterator[Site]:
        name = syntax.dotted(base.value if type(base) is cst.Subscript else base)
        if name and _is_ours(source, base):
            last = name.rpartition(".")[2]
            here = globals_of(source).of(name)
            is_here = any(type(node) is cst.ClassDef for node in here)
            for file in [source] if is_here else self.files(last, rf"class\s+{last}\b"):
                defined = globals_of(file).of(last)
                yield from (Site(file, node) for node in defined if type(node) is cst.ClassDef)

    def _of_global(self, name: str, home: Source, seen: set[tuple[Path, str]]) -> Iterator[Site]:
        if (home.path, name) in seen:
            return
        seen.add((home.path, name))
        yield from _reads(home, name, home.tree)
        for source in self.files(name):
            if source is not home:
                yield from self._imported(name, home, source, seen)

    def _imported(
        self, name: str, home: Source, source: Source, seen: set[tuple[Path, str]]
    ) -> Iterator[Site]:
        bindings = globals_of(source)
        is_in_scope = bool(bindings.stars) and name not in bindings.by_name
        for node in _mentions(source).get(name, ()):
            parent = parents(source)[node]
            if type(node) is cst.Attribute:
                if not class_of_self(source, node.value) and _is_ours(source, node):
                    yield Site(source, node)
            elif type(node) is cst.SimpleString:
                if _names_an_attribute(source, node):
                    yield Site(source, node)
            elif type(parent) is cst.ImportAlias and self._may_import(source, parent, home):
                is_in_scope = is_in_scope or not parent.asname
                if parent.asname:
                    yield from self._of_global(bound_name(parent), source, seen)
        if is_in_scope:
            yield from _reads(source, name, source.tree)

    def _may_import(self, source: Source, alias: cst.ImportAlias, home: Source) -> bool:
        """It may, unless it comes from a file that defines another thing of that name."""
        statement = parents(source)[alias]
        if type(statement) is not cst.ImportFrom:
            return False
        module, level = syntax.dotted(statement.module), len(statement.relative)
        path = self.project.locate(source.path, module, level)
        file = path and self.project.file_of(path)
        if file is None:
            return bool(level) or not is_always_outside(module)
        other = None if file == home.path else self.project.reader.load(file)
        defined = other and globals_of(other).of(syntax.dotted(alias.name))
        return not defined or any(type(n) not in (cst.ClassDef, cst.FunctionDef) for n in defined)


def heir_at(mention: Site) -> Site | None:
    """Return the class of which a mention is a base."""
    around = list(enclosing(*mention))
    is_base = [type(node) for node in around[:2]] == [cst.Arg, cst.ClassDef]
    return Site(mention.source, around[1]) if is_base else None


def class_of_self(source: Source, node: cst.CSTNode) -> cst.ClassDef | None:
    """Return the class in whose method a name is the first parameter."""
    for function in enclosing(source, node) if type(node) is cst.Name else ():
        if type(function) is cst.FunctionDef and binders(source, syntax.dotted(node), function):
            first = [p.name.value for p in syntax.positional_parameters(function)[:1]]
            is_static = "staticmethod" in map(syntax.decorator_name, function.decorators)
            holder = scope_of(source, function)
            is_self = first == [syntax.dotted(node)] and not is_static
            return holder if is_self and type(holder) is cst.ClassDef else None
    return None


def attribute_of_self(source: Source, node: cst.CSTNode) -> str:
    """Return the `name` of `self.name`, whatever a method calls its first parameter."""
    is_own = type(node) is cst.Attribute and class_of_self(source, node.value)
    return node.attr.value if is_own and type(node) is cst.Attribute else ""


def is_target(source: Source, node: cst.CSTNode) -> bool:
    """Whether an expression is assigned to or deleted, and not read."""
    above = enclosing(source, node)
    part = node
    for whole in above:
        if type(whole) not in (cst.Tuple, cst.List, cst.Element, cst.StarredElement):
            is_bound = type(whole) in (cst.Param, cst.FunctionDef, cst.ClassDef, cst.AsName)
            return part is getattr(whole, "name" if is_bound else "target", None)
        part = whole
    return False


def _identity(source: Source, node: cst.CSTNode) -> tuple[Path, str]:
    assert type(node) is cst.ClassDef
    return source.path, node.name.value


def _is_ours(source: Source, node: cst.BaseExpression) -> bool:
    """`torch.sign` is not the project's `sign`."""
    root = syntax.dotted(node).partition(".")[0]
    return not is_always_outside(import_table(source).get(root, ""))


def _names_an_attribute(source: Source, string: cst.CSTNode) -> bool:
    _, holder, outer, *_ = [*enclosing(source, string), None]
    if type(outer) is cst.Subscript:
        return any(word in source.code(outer.value) for word in ("__dict__", "vars(", "globals("))
    return type(holder) is cst.Call and syntax.dotted(holder.func).endswith(_BY_NAME)


def _reads(source: Source, name: str, scope: cst.CSTNode) -> Iterator[Site]:
    """Yield a variable's reads. `x += 1` is one, and an inner function's own `x` is another's."""
    key = ("reads", name)
    if key not in source.memo:
        source.memo[key] = _reads_by_scope(source, name)
    return (Site(source, node) for node in source.memo[key].get(scope, ()))


def _reads_by_scope(source: Source, name: str) -> dict[cst.CSTNode, list[cst.CSTNode]]:
    found: dict[cst.CSTNode, list[cst.CSTNode]] = {}
    for node in _mentions(source).get(name, ()):
        parent = parents(source)[node]
        if type(node) is not cst.Name or type(parent) in (cst.ImportAlias, cst.NameItem):
            continue
        if is_target(source, node) and type(parent) is not cst.AugAssign:
            continue
        for around in enclosing(source, node):
            found.setdefault(around, []).append(node)
            if _hides(source, name, around):
                break
    return found


def _hides(source: Source, name: str, node: cst.CSTNode) -> bool:
    if type(node) not in (cst.FunctionDef, cst.Lambda):
        return False
    kinds = {type(binder) for binder in binders(source, name, node)}
    return bool(kinds) and not kinds & {cst.Global, cst.Nonlocal, cst.ImportFrom, cst.CompFor}


def _mentions(source: Source) -> dict[str, list[cst.CSTNode]]:
    """The variables, attributes and strings of a file, by the word that they spell."""
    found: dict[str, list[cst.CSTNode]] | None = source.memo.get("mentions")
    if found is None:
        found = source.memo["mentions"] = {}
        paths: set[cst.CSTNode] = set()  # the modules that imports name
        for node, parent in parents(source).items():
            is_path = type(parent) is cst.ImportFrom and node is parent.module
            if is_path or type(parent) is cst.Import or parent in paths:
                paths.add(node)
            elif type(node) is cst.Attribute:
                found.setdefault(node.attr.value, []).append(node)
            elif type(node) is cst.SimpleString:
                found.setdefault(node.raw_value, []).append(node)
            elif type(node) is cst.Name:
                label = getattr(
                    parent, "attr" if type(parent) is cst.Attribute else "keyword", None
                )
                if node is not label:
                    found.setdefault(node.value, []).append(node)
    return found
