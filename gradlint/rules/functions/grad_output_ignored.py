from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.torch.factories import is_uninitialised
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import INPUT, TYPED, Data, data_in
from gradlint.analysis.trace.facts import CustomFunction, Facts
from gradlint.analysis.trace.graph import lineage
from gradlint.analysis.trace.values import is_constant
from gradlint.rules.base import Diagnostic, Rule


class GradOutputIgnored(Rule):
    """A backward that returns computed gradients and never reads the incoming one.

    ## Why it matters
    The chain rule is cut: the result is right only while the incoming gradient is exactly 1.
    Weighting the loss, averaging it or scaling it for mixed precision then has no effect.

    ## Example
    ```python
    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 2 * x
    ```

    ## Use instead
    ```python
        return 2 * x * grad
    ```

    ## Silent on
    - A backward that returns only None or zeros, or only raises.
    - A gradient that is fetched from another object, as in `ctx.stage.receive()`.
    """

    code = "GRD208"
    name = "grad-output-ignored"
    reads = "functions"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for function in facts.functions:
            backward = function.backward
            if backward is None or _may_read_incoming(function, backward.node):
                continue
            computed = [r for r in function.gradients if any(map(_is_computed, data_in(r.value)))]
            if computed:
                yield self.finding(
                    Site(backward.source, backward.node),
                    "backward never reads its incoming gradient",
                    remedy="multiply the result by the incoming gradient",
                    evidence=[Evidence(computed[0].site, "right only if that gradient is 1")],
                )


def _may_read_incoming(function: CustomFunction, node: cst.FunctionDef | cst.Lambda) -> bool:
    """Judged by the text too, since constants may have ruled out the branch that reads it."""
    parameters = [gradient.site.node for gradient in function.incoming]
    if isinstance(node.params.star_arg, cst.Param):
        parameters.append(node.params.star_arg)
    if not parameters or any(gradient.users for gradient in function.incoming):
        return True
    names = {p.name.value for p in parameters if type(p) is cst.Param} | {"locals"}
    for statement in node.body.body if isinstance(node, cst.FunctionDef) else [node.body]:
        first = statement.body[0] if type(statement) is cst.SimpleStatementLine else statement
        assigned = set(syntax.targets(first)) if type(first) is cst.Assign else set()
        if any(n.value in names and n not in assigned for n in syntax.variables(statement)):
            return True
        names -= set(map(syntax.dotted, assigned))
    return False


def _is_computed(data: Data) -> bool:
    """Whether it depends on what forward was given, and is not known to be zero."""
    made = made_by(data)
    if made.op == "call" and type(made.site.node) is cst.Call and not made.site.node.args:
        return False  # fetched from elsewhere, as pipelines pass gradients between stages
    is_zero = made.op in (*ops.ZERO_FACTORIES, "zero") or is_uninitialised(made)
    scaled_to_zero = made.op == "mul" and any(is_constant(v, 0) for v in made.arguments.values())
    return (
        not is_zero and not scaled_to_zero and any(s.flags & (INPUT | TYPED) for s in lineage(data))
    )
