from collections.abc import Iterator

from gradlint.analysis.queries import shape_text, shaped_steps, softmax_axes
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class SoftmaxOverWrongAxis(Rule):
    """A softmax over an axis of size 1, or over the batch axis of class scores.

    ## Why it matters
    Over one number, softmax gives 1 whatever the number is, and no gradient flows back. Over the
    batch, a sample's scores depend on the other samples, and do not sum to 1 over the classes.
    Nothing raises in either case.

    ## Example
    ```python
    weights = self.score(tokens).softmax(dim=-1)  # self.score is nn.Linear(width, 1)
    ```

    ## Use instead
    ```python
    weights = self.score(tokens).softmax(dim=1)
    ```

    ## Silent on
    - Layouts that are not known. In `loss(scores[mask], labels[mask])`, axis 0 has the samples.
    - A size that is 1 for one caller, as with one token or one expert, unless the result goes to a
      loss.
    - Axis 0 of scores that do not go straight to `cross_entropy` or `nll_loss`, as in attention or
      pooling over items.
    - Axis 0 of similarities, as in a symmetric contrastive loss, and of a single sample.
    """

    code = "GRD805"
    name = "softmax-over-wrong-axis"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for step, cause in softmax_axes.over_one_number(facts):
            softmax = step.data
            if (place := shaped_steps.place_of(facts, step)) is None:
                continue
            own = shape_text.site_of(softmax)
            yield self.finding(
                own if own.source is facts.source else place,
                f"this {softmax.op} of {shape_text.of(softmax)} is over an axis of size 1, "
                "so its result is constant",
                remedy="normalise over the axis that holds the alternatives, or use sigmoid",
                evidence=[
                    shape_text.story(cause),
                    None if own.source is facts.source else Evidence(own, f"the {softmax.op}"),
                ],
            )
        for loss, softmax in softmax_axes.over_the_batch(facts):
            if (place := shaped_steps.place_of(facts, loss)) is None:
                continue
            own = shape_text.site_of(softmax)
            is_here = own.source is facts.source
            yield self.finding(
                own if is_here else place,
                f"these class scores go through {softmax.op} over the batch, not over the classes",
                remedy="use dim=1",
                evidence=[
                    None if is_here else Evidence(own, f"the {softmax.op} over axis 0"),
                    Evidence(loss.data.site, "the loss, which takes the classes on axis 1"),
                ],
            )
