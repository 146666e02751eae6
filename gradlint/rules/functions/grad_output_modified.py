from collections.abc import Iterator

import libcst as cst

from gradlint.analysis.facts import CustomFunction, Facts
from gradlint.analysis.queries import (
    custom_functions,
)
from gradlint.analysis.sites import Evidence
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import editing
from gradlint.sources.edits import Fix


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

    ## Fix
    Clones the gradient at the top of backward. Safe: backward returns the same values.
    """

    code = "GRD207"
    name = "grad-output-modified"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for function in facts.functions:
            for gradient in function.incoming:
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
    if (
        "set_materialize_grads" in function.ctx.methods
        or type(backward.node) is not cst.FunctionDef
    ):
        return None  # the gradient may be None
    edit = editing.insert_at_top(facts.source, backward.node, [f"{name} = {name}.clone()"])
    return editing.whole("Clone the gradient", [edit], safe=True)
