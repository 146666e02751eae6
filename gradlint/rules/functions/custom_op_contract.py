from collections.abc import Iterator

from gradlint.analysis import syntax
from gradlint.analysis.queries import custom_ops, ordering
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace.facts import CustomOp, Facts
from gradlint.analysis.trace.values import is_none
from gradlint.rules.base import Diagnostic, Rule


class CustomOpContract(Rule):
    """A `torch.library.custom_op` that breaks what it declares, or lacks a backward that is used.

    ## Why it matters
    torch trusts `mutates_args`. A change that is not listed there goes unnoticed by autograd, and
    `torch.compile` may reorder or drop it. Returning an argument or a view of one raises. So does
    a backward through an op without `register_autograd`, or one with the wrong number of gradients.

    ## Example
    ```python
    @torch.library.custom_op("norms::add_rms", mutates_args=())
    def add_rms(x: Tensor, residual: Tensor) -> Tensor:
        residual += x
        return F.rms_norm(residual, residual.shape[-1:])
    ```

    ## Use instead
    ```python
        residual = residual + x
    ```

    ## Silent on
    - A clone, the result of `contiguous`, and an op with its own `schema` or `tags`.
    - No gradient for a keyword-only or optional argument, and surplus `None`s.
    - An op that is used only without gradients, or whose result is an integer or a bool.
    - An op for which any file that the program imports may call `register_autograd`.
    - An op that is not made by the decorator, and calls through `torch.ops`.
    """

    code = "GRD213"
    name = "custom-op-contract"
    reads = "custom_ops"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for op in facts.custom_ops.values():
            declared = Evidence(Site(op.func.source, op.declaration), "the op is declared here")
            for step, name in custom_ops.undeclared_changes(op):
                yield self.finding(
                    step.site,
                    f"this changes `{name}`, which is not in `mutates_args`",
                    remedy=f'add "{name}" to mutates_args, or work on a clone',
                    evidence=[declared],
                )
            for result, name in custom_ops.returned_aliases(op):
                yield self.finding(
                    result.site,
                    f"a custom op may not return its argument `{name}`, or a view of it",
                    remedy="return a clone, or None from an op that works in place",
                    evidence=[declared],
                )
            yield from self._counts(facts, op, declared)
            for call, backward in custom_ops.unregistered_backwards(facts, op):
                yield self.finding(
                    ordering.place_in_file(facts, backward),
                    f"this backward passes through `{syntax.function_name(op.func.node)}`, "
                    "which has no autograd formula",
                    remedy="give the op one with register_autograd",
                    evidence=[
                        declared,
                        Evidence(call, "it is given a tensor that needs a gradient"),
                    ],
                )

    def _counts(self, facts: Facts, op: CustomOp, declared: Evidence) -> Iterator[Diagnostic]:
        parameters = syntax.positional_parameters(op.func.node)
        required = sum(parameter.default is None for parameter in parameters)
        for result, values in custom_ops.gradients(facts, op):
            if len(values) < required or not all(map(is_none, values[len(parameters) :])):
                yield self.finding(
                    result.site,
                    f"the op has {len(parameters)} inputs, but its backward returns {len(values)}",
                    remedy="return one value for each input, None for those that are not tensors",
                    evidence=[declared],
                )
