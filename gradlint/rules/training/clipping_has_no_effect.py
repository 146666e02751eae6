from collections.abc import Iterator

from gradlint.analysis.queries import clipping, ordering
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import moving_clips


class ClippingHasNoEffect(Rule):
    """Gradients that are clipped before the backward, or after the step.

    ## Why it matters
    `clip_grad_norm_` and `clip_grad_value_` change the gradients that exist when they are called.
    Anywhere but between the backward and the step, they leave the update as large as it was.

    ## Example
    ```python
    clip_grad_norm_(model.parameters(), 1.0)
    loss.backward()
    optimizer.step()
    ```

    ## Use instead
    ```python
    loss.backward()
    clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    ```

    ## Silent on
    - A call that reads the norm: its result is kept after the step, or its limit is infinite.
    - Clipping that a later step, an update by hand or code that is not followed may apply.
    - A spare call, where another clips the same parameters in the right place.

    ## Fix
    Unsafe, since it changes what is learned. It moves the call, with an `if` that holds nothing
    else, to just before the step. The backward, the call and the step must be in one block, with
    no scaler or sparse layer, and nothing on the way may rebind what the call reads.
    """

    code = "GRD704"
    name = "clipping-has-no-effect"
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for idle in {each.clip.site: each for each in clipping.idle_clips(facts)}.values():
            clip, backward, step = idle
            when = "after the step" if clip.born > step.born else "before the backward"
            yield self.finding(
                ordering.place_in_file(facts, clip),
                f"the gradients are clipped {when}, which has no effect on the update",
                remedy="clip between the backward and the step",
                evidence=[
                    Evidence(backward.site, "makes the gradients"),
                    Evidence(step.site, "applies them unclipped"),
                ],
                fix=moving_clips.move_before_step(facts, idle),
            )
