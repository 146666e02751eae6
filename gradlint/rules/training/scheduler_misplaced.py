from collections.abc import Iterator

from gradlint.analysis.queries import ordering, schedule_units, schedules, timeline
from gradlint.analysis.queries.schedules import Schedule
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule


class SchedulerMisplaced(Rule):
    """A scheduler that steps too early, at the wrong pace, or never.

    ## Why it matters
    A step before the optimizer's first brings each change of rate one step forward. A
    schedule that counts batches and steps once an epoch hardly starts; one that counts epochs and
    steps with each batch is over at once. `ReduceLROnPlateau.step()` with no metric raises.

    `gradlint check` leaves the rule off, since one step too early seldom changes a result, and a
    scheduler that never steps has often been switched off on purpose. `gradlint watch` has it on.

    ## Example
    ```python
    for epoch in range(epochs):
        scheduler.step()
        train_one_epoch(model, optimizer)
    ```

    ## Use instead
    ```python
    for epoch in range(epochs):
        train_one_epoch(model, optimizer)
        scheduler.step()
    ```

    ## Silent on
    - Stepping ahead to resume, `last_epoch=`, and an early step under a test such as `epoch > 0`.
    - A step that is told where it is, as in `step(epoch + i / n)`.
    - A size whose unit is unknown. It counts batches if it is worked out from the `len()` of what
      the batch loop goes through, and epochs if it is the end of the outer `range`, or a share
      of it.
    - A wrong pace or a missing metric for only some of the schedulers that a setting chooses from.
    - A scheduler that never steps here but is returned or handed on, or whose optimizer is; and one
      beside a rate that is set by hand.
    - Schedulers that are not known to be torch's, or transformers' `get_*_schedule_with_warmup`.
    """

    code = "GRD703"
    name = "scheduler-misplaced"
    opt_in = True
    reads = "events"

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        misfits: list[tuple[Event, Diagnostic]] = []
        for schedule in schedules.schedules(facts):
            if timeline.is_ours_with(facts, schedule.scheduler, schedule.steps[0]):
                misfits += self._check_pace(facts, schedule)
                yield from self._check_order(facts, schedule)
        steps = [step for step, _ in misfits]
        # The loop may suit the scheduler that is in use.
        yield from (finding for step, finding in misfits if not schedules.is_an_option(step, steps))
        for scheduler, update in schedules.never_stepped(facts):
            yield self.finding(
                scheduler.site,
                "this scheduler never steps, so the learning rate never changes",
                remedy="call its step() after the optimizer's",
                evidence=[Evidence(update.site, "the optimizer steps without it")],
            )

    def _check_pace(self, facts: Facts, schedule: Schedule) -> Iterator[tuple[Event, Diagnostic]]:
        made = schedule.scheduler.site
        if step := schedules.step_without_metric(schedule):
            yield (
                step,
                self.finding(
                    ordering.place_in_file(facts, step),
                    "ReduceLROnPlateau.step() raises TypeError without a metric",
                    remedy="pass the value to watch, such as the validation loss",
                    evidence=[Evidence(made, "the scheduler")],
                ),
            )
        for mismatch, unit, pace in (
            (schedule_units.stepped_by_epoch(facts, schedule), "batches", "epoch"),
            (schedule_units.stepped_by_batch(schedule), "epochs", "batch"),
        ):
            if mismatch is not None and (loop := mismatch.counted.site):
                yield (
                    mismatch.step,
                    self.finding(
                        ordering.place_in_file(facts, mismatch.step),
                        f"this schedule is sized in {unit}, but steps once for each {pace}",
                        remedy=f"step it in the loop over {unit}, or change {mismatch.parameter}",
                        evidence=[
                            Evidence(made, f"{mismatch.parameter} counts {unit}"),
                            Evidence(loop, f"the loop over {unit}"),
                        ],
                    ),
                )

    def _check_order(self, facts: Facts, schedule: Schedule) -> Iterator[Diagnostic]:
        made = schedule.scheduler.site
        if update := schedules.late_first_update(schedule):
            yield self.finding(
                ordering.place_in_file(facts, schedule.steps[0]),
                "the scheduler steps before the optimizer does, so the schedule is one step ahead",
                remedy="step the scheduler after the optimizer",
                evidence=[
                    Evidence(made, "the scheduler"),
                    Evidence(update.site, "the optimizer's first step comes later"),
                ],
            )
