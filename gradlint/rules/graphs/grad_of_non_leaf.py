from collections.abc import Iterator

from gradlint.analysis.queries import non_leaves, ordering
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class GradOfNonLeaf(Rule):
    """`.grad` is read from a tensor that is not a leaf.

    ## Why it matters
    Autograd fills `.grad` only for leaves. A leaf that has been moved, cast, reshaped or scaled
    gives a new tensor, whose `.grad` stays None.

    ## Example
    ```python
    x = torch.randn(3, requires_grad=True).to("cuda")
    model(x).sum().backward()
    step = x.grad.sign()
    ```

    ## Use instead
    ```python
    x = torch.randn(3, device="cuda", requires_grad=True)
    ```
    For a result in the middle of a graph, call `retain_grad()` before the backward.

    ## Silent on
    - A tensor on which `retain_grad()` may be called, whose `.grad` is set, or that is among the
      `inputs` of a backward.
    - Casts and moves that may change nothing, such as `.float()` and `.to("cpu")`.
    - Code that tests `.grad` for None, or only shows it beside that of the leaf.
    - `w = w - lr * w.grad`, which is GRD506.
    """

    code = "GRD509"
    name = "grad-of-non-leaf"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        reported = set()
        for read, step, is_update in facts.once(non_leaves.lost_gradients):
            is_foreign = ordering.is_made_elsewhere_too(facts, step.context.calls, read)
            # Later reads have the same cause.
            if not is_update and not is_foreign and step.site not in reported:
                reported.add(step.site)
                yield self.finding(
                    ordering.place_in_file(facts, read),
                    "`.grad` is None here: the tensor is not a leaf",
                    remedy="detach() it and require grad last, or call retain_grad() first",
                    evidence=[
                        Evidence(step.site, "makes a tensor that is not a leaf"),
                        ordering.evidence_if_elsewhere(facts, read, "reads it"),
                    ],
                )
