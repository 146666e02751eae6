from collections.abc import Iterator

from gradlint.analysis.queries import evaluation, ordering
from gradlint.analysis.queries.evaluation import TrainingPass
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.values import Instance
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import resuming
from gradlint.sources.errors import SourceError


class TrainedInEvalMode(Rule):
    """A model with dropout or batch norm that is trained after `eval()`, with no `train()` between.

    ## Why it matters
    `eval()` lasts until `train()`. After the first validation, dropout is off and batch norm keeps
    its old statistics for the rest of the training. Nothing raises; the model overfits.

    ## Example
    ```python
    for epoch in range(epochs):
        train_one_epoch(model, optimizer)
        model.eval()
        validate(model)
    ```

    ## Use instead
    ```python
    for epoch in range(epochs):
        model.train()
        train_one_epoch(model, optimizer)
        model.eval()
        validate(model)
    ```

    ## Silent on
    - A `train()` anywhere on the way back, even under a test or on a part of the model.
    - A model that is handed to code that is not followed on the way back.
    - Models with no dropout or batch norm on the way to the loss, and models that are not known.
    - A dropout or batch norm that the constructor's defaults turn off, unless a caller turns it on;
      and one that is built only under a test whose outcome is not known.
    - `eval()` on a frozen part, and passes whose optimizer holds another model or an input.
    - A model that is put in eval mode before all training and not for an evaluation, or only then.
      The eval mode in which transformers' `from_pretrained` leaves a model is reported, if a loop
      trains it and none of it may be frozen.
    - An evaluation under a test such as `epoch == epochs - 1`.

    ## Fix
    Calls `train()` in the loop that holds both, before the statement that trains. Unsafe: the
    model is trained differently. Offered where that loop is in this file and has a name for the
    model, no class in the model defines `train` or `eval`, and no part of a model is given a mode.
    If the evaluation comes first in the loop, the model must not branch on the mode, and the
    batches of a `BatchNorm1d` must be known to hold more than one sample.
    """

    code = "GRD407"
    name = "trained-in-eval-mode"
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for call, model, training in _faults(facts):
            if not _is_found_elsewhere(facts, call, training):
                yield self._report(facts, call, model, training)

    def _report(
        self, facts: Facts, call: Event, model: Instance, training: TrainingPass
    ) -> Diagnostic:
        place, layer = ordering.place_in_file(facts, call), training.layer.layer or training.layer
        return self.finding(
            place,
            "the model is still in eval mode when it is next trained",
            remedy="call train() at the start of each epoch",
            evidence=[
                Evidence(call.site, "eval mode from here on") if place is not call.site else None,
                Evidence(training.update.backward.site, "trained here, with no train() between"),
                Evidence(layer.site, "this layer depends on the mode"),
            ],
            fix=resuming.train_again(facts, call, model, training.run),
        )


def _faults(facts: Facts) -> Iterator[tuple[Event, Instance, TrainingPass]]:
    trained: set[Instance] = set()
    on_purpose: set[Instance] = set()
    modes = evaluation.Modes(facts)
    for training in modes.training_passes():
        is_first = training.owner not in trained
        trained.add(training.owner)
        for call, model, use in modes.left_in_eval(training):
            if call.site == model.site:
                if evaluation.is_fine_tuned_as_loaded(facts, model, training):
                    yield call, model, training
                break
            if use is None:
                # It is meant to be trained in eval mode.
                on_purpose.update([model] if is_first else [])
                break
            loop = ordering.repeating_loop(call, training.run)
            if is_first or model in on_purpose:
                continue
            if loop is not None and ordering.may_be_in_last_pass(call, loop):
                continue
            if ordering.is_made_elsewhere_too(facts, model.context.calls, call):
                continue
            yield call, model, training


def _is_found_elsewhere(facts: Facts, call: Event, training: TrainingPass) -> bool:
    """Whether another file holds the `eval()` and the training, and reports them by itself."""
    backward = training.update.backward
    source = call.site.source
    if source is facts.source or backward.site.source is not source or not facts.analyse_other:
        return False
    try:
        own = facts.analyse_other(source.whole())
    except SourceError:
        return False
    return any(each.site == call.site for each, _, _ in _faults(own))
