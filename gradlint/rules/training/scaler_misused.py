from collections.abc import Iterator

from gradlint.analysis.queries import ordering, scaling
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import scaler_calls

# The message, the remedy, and what to say of the other call.
_WORDING = {
    scaling.CLIPPED: (
        "this clips gradients that are still scaled, so the step all but vanishes",
        "call the scaler's unscale_(optimizer) once for each step, and clip after it",
        "the gradients are scaled here, and no unscale_() follows",
    ),
    scaling.STEPPED: (
        "this step applies gradients that are still scaled",
        "call the scaler's step(optimizer), then its update()",
        "the gradients are scaled here",
    ),
    scaling.UNSCALED: (
        "this loss is not scaled, but the scaler steps as if it were",
        "call backward() on scaler.scale(loss)",
        "divides the gradients by the scale",
    ),
    scaling.TWICE: (
        "unscale_() runs twice for one step, which raises RuntimeError",
        "call it once, after the step's last backward",
        "the first call, with no update() sure to follow",
    ),
    scaling.NO_UPDATE: (
        "the scaler steps again with no update(), which raises RuntimeError",
        "call the scaler's update() after its step",
        "the step before",
    ),
}


class ScalerMisused(Rule):
    """A GradScaler whose calls are missing or out of order.

    ## Why it matters
    The scaler multiplies the loss by 65,536 at first, and divides the gradients by as much before
    the step. Gradients that are clipped in between, or were never scaled, end up that much too
    small. A plain `optimizer.step()` applies them that much too large. A second `unscale_()` or
    `step()` before `update()` raises.

    ## Example
    ```python
    scaler.scale(loss).backward()
    clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    ```

    ## Use instead
    ```python
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    ```

    ## Silent on
    - `enabled=False`. A scaler that a flag enables is checked.
    - Branches for runs with and without the scaler.
    - A limit that is multiplied by `get_scale()`, and gradients that are divided by it.
    - A scaler or an optimizer that is handed to code that is not followed, and a scaler that is
      not seen being made.

    ## Fix
    It adds the missing `update()`, which is safe, if the scaler has none and all its steps are in
    one block. The others change what is learned, and are unsafe: `unscale_()` before clipping that
    runs once for each step; a step through the scaler; `scale()` around the loss. The last two
    need a single optimizer. The scaler and the optimizer must be plain names of the same function.
    No step is put through the scaler where a model is cast to float16.
    """

    code = "GRD705"
    name = "scaler-misused"
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        reported = set()
        for misuse in scaling.misuses(facts):
            place = ordering.place_in_file(facts, misuse.culprit)
            if place in reported:
                continue
            reported.add(place)
            message, remedy, cause = _WORDING[misuse.fault]
            yield self.finding(
                place,
                message,
                remedy=remedy,
                evidence=[
                    Evidence(misuse.scaler.site, "the scaler"),
                    Evidence(misuse.cause.site, cause),
                    Evidence(misuse.culprit.site, "the call")
                    if place != misuse.culprit.site
                    else None,
                ],
                fix=scaler_calls.repair(facts, misuse),
            )
