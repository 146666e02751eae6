from collections.abc import Iterator

from gradlint.analysis.queries import ordering, steps
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import clearing


class GradientsNeverCleared(Rule):
    """A training loop that never clears its gradients.

    ## Why it matters
    `backward()` adds to `.grad`. Without a `zero_grad()`, each step applies the sum of all
    gradients so far. Nothing raises; the loss swings or diverges.

    ## Example
    ```python
    for x, y in loader:
        F.mse_loss(model(x), y).backward()
        optimizer.step()
    ```

    ## Use instead
    ```python
    for x, y in loader:
        optimizer.zero_grad()
        F.mse_loss(model(x), y).backward()
        optimizer.step()
    ```

    ## Silent on
    - Clearing anywhere in the loop, in what it calls or in a generator: before or after the step,
      or every n steps; by the optimizer or the model, by `p.grad = None`, or by a change to it.
    - A step with a closure.
    - A step under a test, when a loop further out clears.
    - An optimizer that is handed to code that is not followed, and a model that is so in the loop.
    - Objects that are not known to be torch's optimizers, since their `step()` may clear. A
      parameter counts as one if it is annotated `Optimizer`, or gets a `zero_grad()` somewhere.

    ## Fix
    Unsafe, since it changes what is learned. It calls `zero_grad()` before the backward, where
    that is in the step's block. Otherwise it does so after the step, if the loop has one optimizer
    and the file reads no `.grad`. The step must be a statement of this file, and its optimizer a
    plain name that is not rebound on the way and is an optimizer for each caller. Where code reads
    the gradients, they are set to zero and not to None.
    """

    code = "GRD701"
    name = "gradients-never-cleared"
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for repeat in steps.repeats(facts):
            backward, step = repeat.update
            # A wrapper's `step()` may clear.
            if not steps.is_optimizer(facts, step.subject):
                continue
            if steps.may_be_cleared(facts, repeat) or steps.belongs_to_another_file(facts, step):
                continue
            yield self.finding(
                ordering.place_in_file(facts, step),
                "this loop never clears the gradients, so each step applies all earlier ones too",
                remedy="call the optimizer's zero_grad() before the backward",
                evidence=[
                    Evidence(repeat.loop.site, "no zero_grad()") if repeat.loop.site else None,
                    Evidence(backward.site, "adds to the last pass's gradients"),
                    ordering.evidence_if_elsewhere(facts, step, "the step"),
                ],
                fix=clearing.add_clearing(facts, repeat),
            )
