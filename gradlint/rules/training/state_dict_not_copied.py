from collections.abc import Iterator

from gradlint.analysis.queries import keepsakes, ordering, records, snapshots
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import copying

_FOLLOWS = "this state dict is no copy: it follows the weights as training goes on"
_REMEDY = "keep a copy.deepcopy() of it"


class StateDictNotCopied(Rule):
    """A state dict or a model that is kept for later, without a copy, while training goes on.

    ## Why it matters
    The tensors in `state_dict()` share their memory with the model's, and `best = model` is only
    a second name. Each later step changes them, so the "best" weights are the last ones. The
    dict's own `copy()` does not help: it copies no tensor.

    ## Example
    ```python
    for epoch in range(epochs):
        loss = train_and_validate(model, optimizer)
        if loss < best_loss:
            best_loss, best = loss, model.state_dict()
    model.load_state_dict(best)
    ```

    ## Use instead
    ```python
    for epoch in range(epochs):
        loss = train_and_validate(model, optimizer)
        if loss < best_loss:
            best_loss, best = loss, copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
    ```

    ## Silent on
    - A deep copy, cloned values, and a dict that is edited.
    - A state dict that is saved or loaded before the next step, or is taken anew after each.
    - One that is taken before training and then saved or loaded into another model: it may be
      meant to follow the weights.
    - One that only stands in until a loop replaces it. The one in the loop is reported.
    - A model that is moved or cast before the next step, since it then has new tensors.
    - One that nothing in sight saves or loads. It is reported if it is taken when one number beats
      another, and is returned or put on `self` for callers in other files, unless code that is
      not followed gets `self` before the next step.
    - Where another method or file takes it: an owner with one of the words scheduler, sched,
      scaler, optimizer, optim, opt, sampler, loader, meter or metric in its name.

    ## Fix
    Wraps the value in `copy.deepcopy`, and imports `copy` if need be. It is unsafe, since other
    weights are then loaded or saved. A whole model is copied only if it is known to hold nothing
    but layers, parameters, buffers and constants, and is in no parallel wrapper.
    """

    code = "GRD707"
    name = "state-dict-not-copied"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        on_self = keepsakes.kept_on_self(facts.source)
        for taken, step, use in snapshots.stale_state_dicts(facts):
            source, node = taken.site
            on_self.pop(node, None)
            # Another file may tell the whole story itself.
            if source is not facts.source and (
                node in keepsakes.kept_on_self(source)
                or ordering.is_made_elsewhere_too(facts, use.context.calls, taken)
                and ordering.is_made_elsewhere_too(facts, step.context.calls, taken)
            ):
                continue
            verb = "saved" if use.op == "save" else "loaded"
            yield self.finding(
                ordering.place_in_file(facts, taken),
                _FOLLOWS,
                remedy=_REMEDY,
                evidence=[
                    ordering.evidence_if_elsewhere(facts, taken, "taken here"),
                    Evidence(step.site, "a later step changes its tensors"),
                    Evidence(use.site, f"{verb} here, with the latest weights"),
                ],
                fix=copying.deep_copy(facts, taken.site),
            )
        for node, load in on_self.items():
            site = Site(facts.source, node)
            loaded = Evidence(Site(facts.source, load), "loaded here, with the latest weights")
            fix = copying.deep_copy(facts, site)
            yield self.finding(site, _FOLLOWS, remedy=_REMEDY, evidence=[loaded], fix=fix)
        for site, step, way_out in records.left_for_callers(facts):
            if site.node not in on_self:
                evidence = [
                    Evidence(step.site, "a later step changes its tensors"),
                    Evidence(way_out, "left for the caller, with the latest weights"),
                ]
                fix = copying.deep_copy(facts, site)
                yield self.finding(site, _FOLLOWS, remedy=_REMEDY, evidence=evidence, fix=fix)
        for kept, model, step, read in keepsakes.aliases_of_models(facts):
            yield self.finding(
                kept,
                "this keeps no copy: it is a second name for the model that goes on training",
                remedy=_REMEDY,
                evidence=[
                    Evidence(step.site, "a later step changes the model"),
                    Evidence(read, "used here, with the latest weights"),
                ],
                fix=copying.deep_copy(facts, kept) if copying.can_be_copied(model) else None,
            )
