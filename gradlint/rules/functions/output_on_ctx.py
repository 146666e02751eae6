from collections.abc import Iterator

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import custom_functions
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.torch.tables import dtypes
from gradlint.analysis.trace.context import FUNCTION_FORWARD
from gradlint.analysis.trace.data import META, NUMBER, TENSOR, data_in
from gradlint.analysis.trace.facts import CustomFunction, Facts
from gradlint.analysis.trace.graph import first_version
from gradlint.rules.base import Diagnostic, Rule


class OutputOnCtx(Rule):
    """A Function that keeps one of its outputs as an attribute of ctx.

    ## Why it matters
    The output points to its ctx as its `grad_fn`, and the ctx now points back. The cycle keeps
    the tensor, and the graph behind it, in memory until the garbage collector happens to run.

    ## Example
    ```python
    @staticmethod
    def forward(ctx, x):
        ctx.y = torch.sigmoid(x)
        return ctx.y
    ```

    ## Use instead
    ```python
        y = torch.sigmoid(x)
        ctx.save_for_backward(y)
        return y
    ```

    ## Silent on
    - Shapes, flags and tensors that are not returned.
    - An attribute that backward deletes, resets or pops from.
    - Non-differentiable outputs, and inputs that are handed back as they are.
    """

    code = "GRD204"
    name = "output-on-ctx"
    reads = "functions"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for function in facts.functions:
            outputs = custom_functions.output_tensors(function) - set(function.inputs)
            for assignment in function.assignments:
                for data in data_in(assignment.value):
                    if (
                        assignment.context.role != FUNCTION_FORWARD
                        or first_version(data) not in outputs
                    ):
                        continue
                    if data.kind in (NUMBER, META) or data.dtype in dtypes.DISCRETE:
                        continue
                    # An opaque result may be a tuple, a number or a handle.
                    if data.kind != TENSOR and not custom_functions.is_sole_output(function, data):
                        continue
                    if _is_released(function, assignment.name):
                        continue
                    if custom_functions.is_marked(data, function.non_differentiable):
                        continue
                    yield self.finding(
                        assignment.site,
                        f"the output is kept on ctx as `{assignment.name}`: a reference cycle",
                        remedy="keep it with ctx.save_for_backward",
                        evidence=(Evidence(r.site, "returned") for r in function.outputs[-1:]),
                    )


def _is_released(function: CustomFunction, name: str) -> bool:
    """Whether backward breaks the cycle itself."""
    if any(a.name == name and a.context.role != FUNCTION_FORWARD for a in function.assignments):
        return True
    nodes = syntax.walk(function.backward.node) if function.backward else ()
    callees = (syntax.dotted(node.func) for node in nodes if type(node) is cst.Call)
    return any(callee.endswith((f".{name}.pop", f".{name}.clear")) for callee in callees)
