from collections.abc import Iterator

from gradlint.analysis.queries import ordering, scoring
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import evaluating


class EvaluatedInTrainMode(Rule):
    """A model with dropout or batch norm that gives metrics or predictions in training mode.

    ## Why it matters
    A model is in training mode until `eval()`; neither `no_grad` nor `load_state_dict` changes
    that. Dropout makes the scores noisy and too low. Batch norm makes each prediction depend on
    its batch, and takes the test data into its statistics.

    ## Example
    ```python
    train(model, optimizer)
    with torch.no_grad():
        accuracy = (model(inputs).argmax(1) == labels).float().mean()
    ```

    ## Use instead
    ```python
    train(model, optimizer)
    model.eval()
    with torch.no_grad():
        accuracy = (model(inputs).argmax(1) == labels).float().mean()
    ```

    ## Silent on
    - An `eval()` on any way there, and a model that is handed to code that is not followed.
    - Models with no dropout or batch norm on the way, `p=0`, and models that are not known.
    - Dropout whose rate is 0 by the default of a constructor or a command-line option, and that of
      a recurrent layer that is not known to have several layers.
    - A model that is neither trained nor loaded in sight, as in a smoke test or a gradcheck.
    - Sampling on purpose: a `train()` just before, a loop that repeats the same pass, or results
      whose `std` or `var` is taken.
    - Passes whose result is dropped, as when batch-norm statistics are updated.
    - Teachers, targets and a GAN's other half inside a training step.
    - Between epochs, a pass with no metric in sight, as when an agent acts or samples are drawn.
      A loop that collects its batches' results under `no_grad` is reported for dropout alone.

    ## Fix
    Unsafe: calls `eval()` before the evaluation, and puts the mode back after it if training may
    follow. There is none if a forward branches on the mode, if the model defines `train` or `eval`
    or has parts with modes of their own, if another caller may pass something that is no model,
    or if the statement that calls the model returns.
    """

    code = "GRD406"
    name = "evaluated-in-train-mode"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for found in scoring.in_training_mode(facts):
            run, model, layer, training = found
            if ordering.is_made_elsewhere_too(facts, model.context.calls, run.call):
                continue
            yield self.finding(
                ordering.place_in_file(facts, run.call),
                "the model is evaluated in training mode",
                remedy="call eval() first, and train() before any further training",
                evidence=[
                    Evidence(training.call.site, "trained here, with no eval() since")
                    if training
                    else Evidence(model.site, "made here in training mode, with no eval() since"),
                    ordering.evidence_if_elsewhere(facts, run.call, "evaluated here"),
                    Evidence((layer.layer or layer).site, "this layer depends on the mode"),
                ],
                fix=evaluating.switch_mode(facts, found),
            )
