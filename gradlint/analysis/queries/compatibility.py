"""Whether code is kept for another release of torch, behind a test or a `try`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.bindings import (
    bound_name,
    full_name,
    globals_of,
    import_target,
)
from gradlint.analysis.syntax.search import is_target
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch.naming import words_in
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.facts import Facts
from gradlint.sources.source import Source

_CAUGHT = words(
    """ImportError ModuleNotFoundError AttributeError RuntimeError TypeError Exception
    BaseException"""
)
_EXPECTING = words("raises warns suppress deprecated")
_LOOKING = words("hasattr getattr dir callable ismodule signature getfullargspec")
_RELEASE_WORDS = words("version versions torch pytorch torchvision")
_MAX_DEPTH = 4


def is_guarded(facts: Facts, site: Site) -> bool:
    """Whether a node runs only after a look at torch, or where its failure is expected."""
    source, part = site
    for whole in order.enclosing(*site):
        tests = (Site(source, test) for test in _tests_before(whole, part))
        if _expects_failure(whole) or any(_probes(facts, test, _MAX_DEPTH) for test in tests):
            return True
        if type(whole) is cst.FunctionDef and _is_used_under_guards(facts, site, whole):
            return True
        part = whole
    return False


def is_patched(facts: Facts, dotted: str) -> bool:
    """Whether the file puts the name back, on its module or in `sys.modules`."""
    return any(f"{dotted}.".startswith(f"{name}.") for name in facts.once(_patched_names))


def _patched_names(facts: Facts) -> set[str]:
    source, found = facts.source, set()
    for node in facts.parents:
        if type(node) is cst.Attribute and is_target(source, node):
            found.add(full_name(source, syntax.dotted(node)))
        elif type(node) is cst.Subscript and syntax.dotted(node.value) == "sys.modules":
            found.add(source.code(node.slice[0]).strip("'\""))
    return found - {"", "torch"}


def _is_used_under_guards(facts: Facts, site: Site, function: cst.FunctionDef) -> bool:
    key = ("guarded", function)
    memo = facts.once(_answers)
    if key not in memo:
        memo[key] = False  # what recursion sees
        uses = [
            n for n in _named(site.source, function.name.value) if not is_target(site.source, n)
        ]
        memo[key] = bool(uses) and all(is_guarded(facts, Site(site.source, n)) for n in uses)
    return memo[key]


def _answers(facts: Facts) -> dict[object, bool]:
    return {}


def _named(source: Source, name: str) -> list[cst.CSTNode]:
    """Return the variables and attributes of a file that have a name."""
    if "named" not in source.memo:
        found = source.memo["named"] = {}
        for node, parent in order.parents(source).items():
            if type(node) is cst.Name and node is not getattr(parent, "keyword", None):
                whole = parent if node is getattr(parent, "attr", None) else node
                found.setdefault(node.value, []).append(whole)
    return list(source.memo["named"].get(name, ()))


def _tests_before(whole: cst.CSTNode, part: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """Yield what `whole` asks before it runs `part`."""
    if isinstance(whole, cst.If | cst.IfExp) and part is not whole.test:
        yield whole.test
    elif isinstance(whole, cst.BooleanOperation) and part is whole.right:
        yield whole.left
    elif isinstance(whole, cst.Match):
        yield whole.subject
    elif isinstance(whole, cst.FunctionDef | cst.ClassDef):
        yield from (d for d in whole.decorators if "skip" in syntax.decorator_name(d).lower())
    elif isinstance(whole, cst.IndentedBlock):
        for earlier in takewhile(lambda each: each is not part, whole.body):
            yield from _tests_that_leave(earlier)


def _tests_that_leave(statement: cst.CSTNode) -> Iterator[cst.CSTNode]:
    if type(statement) is cst.If:
        inner = list(syntax.statements([statement]))
        if any(type(each) in (cst.Return, cst.Continue) for each in inner):
            yield from (node.test for node in syntax.walk(statement) if type(node) is cst.If)
    elif type(statement) is cst.Try:
        # `try: return new(x)`, with the old way after it.
        attempted = syntax.statements(statement.body.body)
        yield from [statement] if cst.Return in map(type, attempted) else ()


def _expects_failure(node: cst.CSTNode) -> bool:
    if isinstance(node, cst.With):
        callees = (syntax.callee(item.item) for item in node.items)
        return any(not _EXPECTING.isdisjoint(words_in(callee)) for callee in callees)
    if not isinstance(node, cst.Try):
        return False
    caught = (
        syntax.variables(h.type) if h.type else [cst.Name("Exception")] for h in node.handlers
    )
    return any(name.value in _CAUGHT for names in caught for name in names)


def _probes(facts: Facts, site: Site, depth: int) -> bool:
    """Whether code looks at torch's version or members, itself or through what it names."""
    source = site.source
    for node in syntax.walk(site.node):
        if type(node) is cst.Try and _expects_failure(node):
            return True
        if type(node) is cst.Call and syntax.dotted(node.func).rpartition(".")[2] in _LOOKING:
            if node.args and _is_imported(source, node.args[0].value):
                return True
        elif type(node) is cst.Name and _tells_the_release(facts, Site(source, node), depth):
            return True
    return False


def _is_imported(source: Source, node: cst.CSTNode) -> bool:
    root = syntax.dotted(node).partition(".")[0]
    binders = (_binders(Site(source, node), root)) if root else []
    return any(isinstance(each, cst.Import | cst.ImportFrom) for each in binders)


def _tells_the_release(facts: Facts, site: Site, depth: int) -> bool:
    name = syntax.dotted(site.node)
    if name not in ("torch", "torchvision") and not _RELEASE_WORDS.isdisjoint(words_in(name)):
        return True
    key, memo = ("tells", site.source, name, order.scope_of(*site)), facts.once(_answers)
    if depth and key not in memo:
        memo[key] = False
        memo[key] = any(
            _probes(facts, each, depth - 1) or _is_chosen_by_a_probe(facts, each, depth - 1)
            for each in _definitions(facts, site, name)
        )
    return memo.get(key, False)


def _is_chosen_by_a_probe(facts: Facts, definition: Site, depth: int) -> bool:
    around = order.enclosing(*definition)
    return any(
        _expects_failure(node)
        or (type(node) is cst.If and _probes(facts, Site(definition.source, node.test), depth))
        for node in around
    )


def _binders(site: Site, name: str) -> list[cst.CSTNode]:
    scopes = (n for n in order.enclosing(*site) if isinstance(n, cst.FunctionDef | cst.Module))
    return next(filter(None, (order.binders(site.source, name, scope) for scope in scopes)), [])


def _definitions(facts: Facts, site: Site, name: str) -> Iterator[Site]:
    """Yield the statements that give a variable or an attribute its value."""
    source, node = site
    parent = order.parents(source)[node]
    if type(parent) is cst.Attribute and node is parent.attr:
        owner = syntax.dotted(parent.value)
        for binder in _binders(site, owner):
            yield from _exported(facts, Site(source, binder), owner, name)
        assigned = (each for each in _named(source, name) if is_target(source, each))
        yield from (Site(source, order.statement_of(source, each)) for each in assigned)
        return
    for binder in _binders(site, name):
        if isinstance(binder, cst.Assign | cst.AnnAssign | cst.FunctionDef):
            yield Site(source, binder)
        yield from _exported(facts, Site(source, binder), name, "")


def _exported(facts: Facts, binder: Site, bound: str, attribute: str) -> Iterator[Site]:
    """Yield what binds an imported name, or an imported module's attribute, in its own file."""
    node, project = binder.node, facts.project
    if not isinstance(node, cst.Import | cst.ImportFrom) or isinstance(node.names, cst.ImportStar):
        return
    module, level, member = import_target(
        node, next(a for a in node.names if bound_name(a) == bound)
    )
    path = project.locate(binder.source.path, module, level)
    file = path and project.file_of(path / member if attribute else path)
    other = project.reader.load(file) if file else None
    if other is not None:
        statements = globals_of(other).of(attribute or member)
        yield from (Site(other, each) for each in statements if type(each) is not cst.ClassDef)
