"""Where to report each mismatch of shapes, so that one fault is told once."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from gradlint.analysis.queries import shape_text, shaped_steps
from gradlint.analysis.queries.shaped_steps import Step
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import mismatches
from gradlint.analysis.torch.mismatches import Mismatch
from gradlint.analysis.torch.modules import with_holders
from gradlint.analysis.trace.facts import Facts
from gradlint.sources.errors import SourceError
from gradlint.sources.source import Source


def to_report(facts: Facts) -> Iterator[tuple[Site, Step, Mismatch]]:
    seen = set()
    for step, mismatch in _reached(facts):
        place = shaped_steps.place_of(facts, step)
        if place is None or _is_told_by_its_model(facts, step):
            continue
        if (fault := _identity(step, mismatch)) not in seen:
            seen.add(fault)
            yield place, step, mismatch


def message_of(mismatch: Mismatch) -> str:
    shapes = (shape_text.of(operand) for operand, _ in mismatch.operands)
    asked = [shape_text.of_size(size or 0) for size in mismatch.asked]
    return mismatch.message.format(*shapes, asked=shape_text.joined(asked) if asked else "")


def _reached(facts: Facts) -> Iterator[tuple[Step, Mismatch]]:
    """A run ends at its first error. What fails for every input is a fault of its own."""
    found = [
        (step, mismatch)
        for step in shaped_steps.steps(facts, mismatches.CHECKS)
        if (mismatch := mismatches.of(step.data)) and shaped_steps.is_meant_to_run(facts, step)
    ]
    for step, mismatch in found:
        is_late = (shaped_steps.surely_precedes(facts, other, step) for other, _ in found)
        if _is_general(step) or not any(is_late):
            yield step, mismatch


def _identity(step: Step, mismatch: Mismatch) -> Hashable:
    """Two calls share a fault if they bring sizes from one origin to one step of one model."""
    model = step.data.layer or step.data.context.owner
    # A plain function has no model to tell its callers' faults apart.
    built = [each.site for each in with_holders(model)] if model else step.calls
    origins = [shape_text.story(*operand).site for operand in mismatch.operands]
    return step.data.site, mismatch.remedy, tuple(built), tuple(origins)


def _is_told_by_its_model(facts: Facts, step: Step) -> bool:
    """Whether another file on the way reports this step for every input of a forward."""
    way = _way(step)
    others = dict.fromkeys(site.source for site in way if site.source is not facts.source)
    return any(
        _way(told) == way[-len(_way(told)) :] and _layer_site(told) == _layer_site(step)
        for source in others
        for told in facts.once(_for_every_input, source, key=source)
    )


def _way(step: Step) -> list[Site]:
    return [*step.calls, step.data.site]


def _layer_site(step: Step) -> Site | None:
    return step.data.layer.site if step.data.layer else None


def _for_every_input(facts: Facts, source: Source) -> list[Step]:
    if facts.analyse_other is None:
        return []
    try:
        own = facts.analyse_other(source.whole())
    except SourceError:
        return []  # a file that does not parse reports nothing
    steps = (step for step, _ in _reached(own))
    return [step for step in steps if _is_general(step) and shaped_steps.place_of(own, step)]


def _is_general(step: Step) -> bool:
    context = (step.within[0] if step.within else step.data).context
    return context.in_module_forward and not context.for_one_caller
