"""Classes that are there to be derived from, so that their own constructors leave work to do."""

from __future__ import annotations

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.torch.classes import registers_items_of
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.facts import Facts


def leaves_to_heirs(facts: Facts, cls: Class, attribute: str) -> bool:
    """Whether the file never builds a class, and its heirs may register an attribute's layers."""
    if any(each.cls is cls and not each.symbolic for each in facts.modules):
        return False
    heirs = [each for each in facts.classes if cls in each.lineage[1:]]
    if heirs and all(registers_items_of(heir, attribute) for heir in heirs):
        return True
    # The nearest definition of each name is the one that counts.
    methods = {m.name.value: m for each in reversed(cls.lineage) for m in each.methods}
    used = {
        node.attr.value
        for name, method in methods.items()
        for node in syntax.walk(method.body)
        if type(node) is cst.Attribute and (name != "__init__" or node.attr.value != attribute)
    }
    return any(
        _is_abstract(each, name in used or name == "forward") for name, each in methods.items()
    )


def _is_abstract(method: cst.FunctionDef, is_needed: bool) -> bool:
    """A finished class may refuse a method too, but not one that it calls itself."""
    if any(syntax.decorator_name(each).endswith("abstractmethod") for each in method.decorators):
        return True
    match [s for s in syntax.statements(method.body.body) if type(s) is not cst.Expr]:
        case [cst.Raise(exc=error)] if error is not None and is_needed:
            raised = error.func if type(error) is cst.Call else error
            return syntax.dotted(raised) == "NotImplementedError"
    return False
