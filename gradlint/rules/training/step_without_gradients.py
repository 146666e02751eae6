from collections.abc import Iterator

from gradlint.analysis.queries import accumulation, idle_steps, ordering, timeline
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class StepWithoutGradients(Rule):
    """Gradients that never reach the optimizer's step.

    ## Why it matters
    A step skips each parameter that has no gradient, and raises nothing. With the backward after
    the step, `zero_grad()` between them, or either call missing, the model does not learn. A loop
    that steps every n batches but clears on each one learns from one batch in n.

    ## Example
    ```python
    loss.backward()
    optimizer.zero_grad()
    optimizer.step()
    ```

    ## Use instead
    ```python
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    ```

    ## Silent on
    - A step with a closure, and gradients that are set or read by hand.
    - Several optimizers, each in order.
    - Code that is not followed and may run the backward or the step, such as accelerate's. A
      model with one input, whose output goes to a loss in sight, is taken to run neither.
    - An empty step outside the training loop, as is made to start a schedule.
    - A step every n batches where the file sets n to 1, or where the backward is held back too.
    """

    code = "GRD702"
    name = "step-without-gradients"
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for clear, step, backward in idle_steps.idle_steps(facts):
            is_late = backward is not None and backward.born > step.born
            yield self.finding(
                ordering.place_in_file(facts, step),
                "no backward has run since the gradients were cleared, so this step does nothing",
                remedy="call zero_grad(), backward() and step() in that order",
                evidence=[
                    Evidence(backward.site, "makes gradients")
                    if backward and not is_late
                    else None,
                    Evidence(clear.site, "clears the gradients"),
                    Evidence(backward.site, "comes after the step")
                    if backward and is_late
                    else None,
                ],
            )
        for optimizer, clear, backward in idle_steps.unused_backwards(facts):
            yield self.finding(
                ordering.place_in_file(facts, backward),
                "the optimizer never steps, so these gradients are not applied",
                remedy="call the optimizer's step() after the backward",
                evidence=[
                    Evidence(optimizer.site, "the optimizer"),
                    Evidence(clear.site, "clears the gradients on each pass"),
                ],
            )
        for found in accumulation.accumulations(facts):
            wipe = accumulation.clearing_of_each_pass(found)
            if wipe is not None and timeline.is_ours(facts, wipe, found.first, found.step):
                yield self.finding(
                    ordering.place_in_file(facts, wipe),
                    "this clears the gradients on every pass, so the step gets only the last one's",
                    remedy="clear them only after the step",
                    evidence=[
                        Evidence(found.first.site, "adds gradients on every pass"),
                        Evidence(found.step.site, "steps once for several passes"),
                    ],
                )
