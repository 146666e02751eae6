from collections.abc import Iterator

from gradlint.analysis.queries import accumulation, ordering, timeline
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class AccumulationNotAveraged(Rule):
    """A mean loss that is accumulated over n batches and not divided by n.

    ## Why it matters
    The gradients of the batches add up, so the step is n times that of one large batch. With SGD
    that multiplies the learning rate. Adam mostly cancels it, but a clipping limit still feels it.
    The rate may have been tuned for the sum, so this rule is off until selected.

    ## Example
    ```python
    for i, (x, y) in enumerate(loader, 1):
        F.cross_entropy(model(x), y).backward()
        if i % n == 0:
            optimizer.step()
            optimizer.zero_grad()
    ```

    ## Use instead
    ```python
    (F.cross_entropy(model(x), y) / n).backward()
    ```

    ## Silent on
    - Summed losses, and losses that are not known to be means.
    - A division or a weight on the loss, on the gradients, or in the call that makes the optimizer.
    - An n that the file sets to 1.
    - A loop over a written-out list, such as one of real and generated samples.
    """

    code = "GRD710"
    name = "accumulation-not-averaged"
    opt_in = True
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for found in accumulation.accumulations(facts):
            mean = accumulation.undivided_mean(found)
            if mean is not None and timeline.is_ours(facts, found.first, found.step):
                yield self.finding(
                    ordering.place_in_file(facts, found.first),
                    "this mean loss is summed over several batches, and not averaged",
                    remedy="divide the loss by the number of batches in a step",
                    evidence=[
                        Evidence(mean.site, "a mean over one batch"),
                        Evidence(found.reason, "several batches make one step"),
                        Evidence(found.step.site, "applies their sum"),
                    ],
                )
