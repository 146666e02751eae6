from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python.following import TRANSPARENT, decorators
from gradlint.analysis.queries import custom_functions
from gradlint.analysis.syntax.aliases import is_only_tested
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.torch.classes import has_unknown_base
from gradlint.analysis.torch.tables.namespaces import TRANSPARENT_DECORATORS
from gradlint.analysis.trace.facts import CustomFunction, Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing
from gradlint.rules.repairs.function_uses import calls_of_backward
from gradlint.rules.repairs.vetting import vetted
from gradlint.sources.edits import Fix

_BOXED = "boxed_grads_call"

_TRANSPARENT = TRANSPARENT | TRANSPARENT_DECORATORS


class GradOutputModified(Rule):
    """A backward that changes its incoming gradient in place.

    ## Why it matters
    The same tensor may be on its way to other branches of the graph, whose gradients are then
    wrong. gradcheck does not notice. After `.sum().backward()` it raises instead.

    ## Example
    ```python
    @staticmethod
    def backward(ctx, grad):
        grad[ctx.mask] = 0
        return grad
    ```

    ## Use instead
    ```python
        grad = grad.clone()
        grad[ctx.mask] = 0
    ```

    ## Silent on
    - A name that is rebound to a fresh tensor first. `contiguous()` and views are not fresh.
    - A Function with `boxed_grads_call`, whose backward is given a list to empty.

    ## Fix
    Clones the gradient at the top of backward. Safe: backward returns the same values. A gradient
    that may be None is cloned only if it is not. Offered where backward is in this file, nothing
    calls it by hand, and no decorator or unknown base class may change what it is given.
    """

    code = "GRD207"
    name = "grad-output-modified"
    reads = "functions"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for function in facts.functions:
            for gradient in () if _is_boxed(function) else function.incoming:
                change = next(custom_functions.changes_to(function, gradient), None)
                parameter = gradient.site.node
                if change is None or type(parameter) is not cst.Param:
                    continue
                name = parameter.name.value
                yield self.finding(
                    change.site,
                    f"backward changes its incoming gradient `{name}` in place",
                    remedy=f"work on {name}.clone(), or use the out-of-place operation",
                    evidence=[Evidence(gradient.site, "autograd may use it elsewhere too")],
                    fix=_clone(facts, function, name),
                )


def _clone(facts: Facts, function: CustomFunction, name: str) -> Fix | None:
    backward = function.backward
    if backward is None or backward.source is not facts.source or function.ctx is None:
        return None
    if has_unknown_base(function.cls) or function.cls.decorators:
        return None
    if type(backward.node) is not cst.FunctionDef or decorators(backward) - _TRANSPARENT:
        return None
    clone = f"{name}.clone()"
    if _may_be_none(facts, function, backward.node, name):
        clone = f"None if {name} is None else {clone}"
    edit = editing.insert_at_top(facts.source, backward.node, [f"{name} = {clone}"])
    fix = editing.whole("Clone the gradient", [edit], safe=True)
    return vetted(
        facts, fix, lambda search: calls_of_backward(search, backward.owner or function.cls)
    )


def _is_boxed(function: CustomFunction) -> bool:
    """The flag may also be set on the class after its definition."""
    return any(_BOXED in cls.scope.store for cls in function.cls.lineage) or function.cls.defines(
        _BOXED
    )


def _may_be_none(
    facts: Facts, function: CustomFunction, backward: cst.FunctionDef, name: str
) -> bool:
    """It is for an output that is no tensor, and for an unused one that is not materialised."""
    ctx = function.ctx
    if ctx is None or ctx.escaped or "set_materialize_grads" in ctx.methods:
        return True
    reads = (Site(facts.source, node) for node in syntax.variables(backward) if node.value == name)
    return len(function.incoming) > 1 or any(map(is_only_tested, reads))
