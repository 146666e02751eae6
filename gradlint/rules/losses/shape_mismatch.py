from collections.abc import Iterator

from gradlint.analysis.queries import mismatch_places, shape_text, shaped_steps
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class ShapeMismatch(Rule):
    """Sizes that are known to differ where torch needs them equal.

    ## Why it matters
    The call raises, but only once the job has started and the data is loaded. Checked are a layer's
    input against its features, channels and rank, and the operands of `matmul`, `cat`, `stack`,
    `view`, `reshape`, arithmetic and losses. The finding says what the size should be.

    ## Example
    ```python
    net = nn.Sequential(nn.Conv2d(1, 8, 5), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(1568, 10))
    net(torch.randn(4, 1, 28, 28))
    ```

    ## Use instead
    ```python
    net = nn.Sequential(nn.Conv2d(1, 8, 5), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(1152, 10))
    ```

    ## Silent on
    - Any size that is not known, and lazy layers.
    - A layer whose weight or settings are assigned after it is built, that has a forward hook,
      or that has gone to code which is not followed.
    - Code under `pytest.raises`, or in a `try` that goes on after the error.
    - Code under a test of a shape or a type, and branches of shared code that this caller may not
      take.
    - What follows a mismatch in the same run, unless it fails for every input of a forward. The
      result of a step that raises has no shape.
    - A Sequential that is never called as a whole.
    - The callers of a model whose own file reports the fault for every input, and further calls
      in one file that lead to the same fault.
    """

    code = "GRD804"
    name = "shape-mismatch"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for place, step, mismatch in mismatch_places.to_report(facts):
            layer = step.data.layer if mismatch.is_in_layer else None
            built = (layer.returned_by or layer.site) if layer else None
            if built and built.source is facts.source:
                place, built = built, None
            yield self.finding(
                place,
                mismatch_places.message_of(mismatch),
                remedy=mismatch.remedy,
                evidence=[
                    *(shape_text.story(*operand) for operand in mismatch.operands),
                    Evidence(built, "the layer") if built else None,
                    *shaped_steps.way_to(step, place),
                ],
            )
