from collections.abc import Iterator

from gradlint.analysis.queries import second_order
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import CustomFunction, Facts
from gradlint.rules.base import Diagnostic, Rule


class BackwardNotDifferentiable(Rule):
    """A second derivative through a Function whose backward autograd cannot differentiate.

    ## Why it matters
    A gradient penalty, an inner loop of meta-learning and `gradgradcheck` differentiate the
    backward itself. `once_differentiable` makes that raise. NumPy, or an intermediate value that
    was saved in forward, is worse: those terms count as constants, and the gradient is wrong in
    silence.

    ## Example
    ```python
    gate = torch.sigmoid(x)
    ctx.save_for_backward(x, gate)
    ```

    ## Use instead
    Save only inputs and outputs, and compute the rest again in backward, with torch's operations.
    ```python
    (x,) = ctx.saved_tensors
    gate = torch.sigmoid(x)
    ```

    ## Silent on
    - First derivatives, also with `create_graph=True` if nothing differentiates the result.
    - Saved inputs, outputs and masks, and values computed only from inputs that get no gradient.
    - A Function that comes before the tensors whose gradient is taken.
    - A backward that calls a kernel or another Function, or that asks `torch.is_grad_enabled()`.
    """

    code = "GRD212"
    name = "backward-not-differentiable"
    reads = "gradchecks applied"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for site, applied, second in second_order.second_derivatives(facts):
            function = applied.detail
            assert isinstance(function, CustomFunction)
            if flaw := second_order.flaw(function):
                yield self.finding(
                    site,
                    f"this takes a second derivative through `{function.cls.name}`, whose backward "
                    "is not differentiable",
                    remedy="compute the backward with torch's operations, from inputs and outputs",
                    evidence=[
                        Evidence(applied.site, "the Function is applied"),
                        flaw,
                        Evidence(second.site, "this differentiates it") if second else None,
                    ],
                )
