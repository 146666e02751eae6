"""Whether a method is torch's own. Other libraries' objects have `solve` and `next` too."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax.bindings import full_name
from gradlint.analysis.torch.tables import dtypes, ops
from gradlint.analysis.torch.tables.namespaces import LOADERS
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.data import TENSOR, Data, data_in
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import lineage, reach


def is_method(step: Data, name: str) -> bool:
    """Whether a step is written `x.name(...)`, for a tensor `x`."""
    node = step.site.node
    callee = node.func if type(node) is cst.Call else None
    if type(callee) is not cst.Attribute or callee.attr.value != name or step.operand is None:
        return False
    if full_name(step.site.source, syntax.dotted(callee)):
        return False
    # A trailing underscore is torch's own habit.
    return step.in_place or any(map(_makes_a_tensor, reach([step.operand], _receiver)))


def _receiver(step: Data) -> list[Data]:
    is_torchs = ops.row(step.op) is not None or step.op in ops.STAND_INS
    return list(step.inputs[:1]) if is_torchs else []


def _makes_a_tensor(step: Data) -> bool:
    source, node = step.site
    if step.kind != TENSOR:
        return False
    if type(node) is cst.Param:
        annotation = syntax.dotted(node.annotation.annotation) if node.annotation else ""
        return annotation.endswith("Tensor") and full_name(source, annotation).startswith("torch.")
    callee = full_name(source, syntax.callee(node))
    return step.layer is not None or step.op == "saved" or callee.startswith("torch.")


def calls_on_loader_iterators(facts: Facts, method: str) -> Iterator[Data]:
    """Yield each `iter(loader).method()` of this file, for a DataLoader."""
    for loader in facts.ops(LOADERS):
        for iterator in (user for user in loader.users if _callee(user) == "iter"):
            calls = (user for user in iterator.users if user.operand is iterator)
            yield from (c for c in calls if _callee(c) == f".{method}" and not c.arguments.keywords)


def _callee(step: Data) -> str:
    node = step.site.node
    callee = node.func if type(node) is cst.Call and step.op == "call" else None
    return f".{callee.attr.value}" if type(callee) is cst.Attribute else syntax.dotted(callee)


def may_be_complex(arguments: Arguments | None) -> bool:
    """Whether anything that the arguments are computed from is known to be."""
    given = (data for value in (arguments.values() if arguments else ()) for data in data_in(value))
    return any(
        step.dtype in dtypes.COMPLEX or any(w in step.op for w in ("complex", "fft", "polar"))
        for data in given
        for step in lineage(data)
    )
