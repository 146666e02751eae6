from collections.abc import Iterator

from gradlint.analysis.queries import non_leaves, ordering, written_leaves
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import first_version
from gradlint.rules.base import Diagnostic, Rule


class InplaceOnLeaf(Rule):
    """A leaf that requires grad is changed in place outside `no_grad`, or replaced by its update.

    ## Why it matters
    Autograd cannot record a change to a leaf, or to a view of one, so it raises. The usual way
    round, `w = w - lr * w.grad`, makes a tensor that is no longer that leaf: its `.grad` is None.

    ## Example
    ```python
    for weight in model.parameters():
        weight -= lr * weight.grad
    ```

    ## Use instead
    ```python
    with torch.no_grad():
        for weight in model.parameters():
            weight -= lr * weight.grad
    ```

    ## Silent on
    - `.data`, `detach()`, `nn.init`, copies, and weights that may be frozen.
    - `no_grad` in any caller, and a decorator or context manager that may be one.
    - A function that edits weights and has no caller in sight.
    - An update that is made a fresh leaf, or whose `.grad` is never read.
    """

    code = "GRD506"
    name = "inplace-on-leaf"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for write, leaf in facts.once(written_leaves.written_leaves):
            made = first_version(leaf)
            calls = (
                made.layer.context.calls + (made.layer.site,) if made.layer else made.context.calls
            )
            if not ordering.is_made_elsewhere_too(facts, calls, write):
                yield self.finding(
                    ordering.place_in_file(facts, write),
                    "this changes in place a leaf that requires grad, which raises",
                    remedy="do it under torch.no_grad(), or on a clone()",
                    evidence=[
                        Evidence(
                            (leaf if leaf.op == "requires_grad" else made).site,
                            "a leaf that requires grad",
                        ),
                        ordering.evidence_if_elsewhere(facts, write, "changes it"),
                    ],
                )
        for read, step, is_update in facts.once(non_leaves.lost_gradients):
            if is_update:
                yield self.finding(
                    step.site,
                    "this update makes a new tensor, whose `.grad` is None",
                    remedy="update the leaf in place under torch.no_grad()",
                    evidence=[Evidence(read.site, "is None after the update")],
                )
