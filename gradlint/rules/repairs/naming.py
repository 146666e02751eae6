"""The names that a fix may use at a place in the file."""

from __future__ import annotations

from collections.abc import Iterable

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.data import INPUT, NUMBER, TENSOR, TYPED, Data
from gradlint.analysis.facts import Facts
from gradlint.analysis.flow import first_version, reach
from gradlint.analysis.pytorch.shapes import index_parts
from gradlint.analysis.scopes import Bindings, import_table
from gradlint.analysis.tables.ops import JOINING
from gradlint.sources.edits import Edit

# Their input may be of another dtype than their output, such as token ids.
_CHANGES_TYPE = ("module", "call", "apply", "embedding", "embedding_bag")


def functions_around(facts: Facts, node: cst.CSTNode) -> list[cst.FunctionDef | cst.Lambda]:
    return [n for n in facts.enclosing(node) if isinstance(n, cst.FunctionDef | cst.Lambda)]


def binds(function: cst.FunctionDef | cst.Lambda, name: str) -> bool:
    parameters = (n for n in syntax.walk(function.params) if type(n) is cst.Param)
    if any(parameter.name.value == name for parameter in parameters):
        return True
    return isinstance(function, cst.FunctionDef) and name in Bindings(function.body.body).by_name


def spell(facts: Facts, dotted: str, at: cst.CSTNode) -> str | None:
    """Return the shortest way to write a torch name with the file's own imports."""
    around = functions_around(facts, at)
    spellings = [
        name + dotted[len(target) :]
        for name, target in import_table(facts.source).items()
        if f"{dotted}.".startswith(f"{target}.") and not any(binds(f, name) for f in around)
    ]
    return min(spellings, key=len, default=None)


def spell_or_import(facts: Facts, dotted: str, at: cst.CSTNode) -> tuple[str, list[Edit]] | None:
    """As `spell`, but add the name to a `from` import of its package if need be."""
    name = spell(facts, dotted, at)
    if name is not None:
        return name, []
    source = facts.source
    package, _, name = dotted.rpartition(".")
    if any(variable.value == name for variable in syntax.variables(source.tree)):
        return None
    for line in source.tree.body:
        node = line.body[0] if type(line) is cst.SimpleStatementLine else None
        if type(node) is not cst.ImportFrom or isinstance(node.names, cst.ImportStar):
            continue
        if syntax.dotted(node.module) == package and not node.relative:
            last = node.names[-1]
            end = source.span(last.asname.name if last.asname else last.name)[1]
            return name, [Edit(end, end, f", {name}")]
    return None


def self_name(facts: Facts, step: Data) -> str | None:
    """Return what the Module is called at a step, if the step is in one of its methods."""
    around = functions_around(facts, step.site.node)
    func, owner = step.context.func, step.context.owner
    for depth, function in enumerate(around):
        holder = facts.parents.get(facts.parents[function])
        if type(holder) is not cst.ClassDef or type(function) is not cst.FunctionDef:
            continue
        names = {syntax.decorator_name(decorator) for decorator in function.decorators}
        parameters = syntax.positional_parameters(function)
        lineage = getattr(owner.cls, "lineage", ()) if owner and func else ()
        if names & {"staticmethod", "classmethod"} or not parameters:
            return None
        name = parameters[0].name.value
        is_module = any(cls.node is holder for cls in lineage)
        return name if is_module and not any(binds(f, name) for f in around[:depth]) else None
    return None


def _needs_a_tensor(step: Data) -> bool:
    """A list can be indexed and joined too."""
    if step.op == "getitem":
        return len(index_parts(step.argument(1))) > 1
    return step.kind == TENSOR and step.op not in JOINING


def tensor_in_reach(facts: Facts, made: Data, partners: Iterable[Data]) -> str | None:
    """Return a variable, in scope where `made` is, that has the dtype of one of `partners`."""

    def same_type(data: Data) -> list[Data]:
        if data.op in _CHANGES_TYPE:
            return []
        return [o for o in data.inputs if o.flags & TYPED or (o.kind == NUMBER and o.flags & INPUT)]

    related = {first_version(data) for data in reach(partners, same_type)}
    for name, value in facts.in_reach.get(made, {}).items():
        is_tensor = value.kind == TENSOR or any(map(_needs_a_tensor, value.users))
        if first_version(value) in related and is_tensor and not value.options:
            return name
    return None
