"""Ways through the graph that one run can take, each with the conditions that it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from gradlint.analysis.queries import ordering
from gradlint.analysis.torch import aliasing, autograd
from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.conditions import Known
from gradlint.analysis.trace.data import GRADIENT, Data, tensors_then
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import first_version, reach
from gradlint.analysis.trace.values import is_none

Ways = dict[Data, Known]


def alternatives(join: Data, known: Known) -> Iterator[tuple[Data, Known]]:
    """Yield what a join may be.

    A test that is not decided is assumed only for an arm that computes the value. That an arm
    with a `clone()` or a `detach()` is ever skipped is not taken for granted.
    """
    decided = list(autograd.parents(join, known))
    yield from ((each, known) for each in decided)
    if decided or any(conditions.decide(when(), known) for when, _ in join.cases):
        return
    around = {None, *join.context.block.outwards()}
    for option in (each for each in join.inputs if each.context.block.gate not in around):
        if ordering.repeating_loop(option, join):
            continue  # a value left from an earlier pass needs every arm to be skipped now
        cases = [when() for when, case in join.cases if case is option][:1]
        more = conditions.assuming(known, [*option.context.block.known, *cases])
        if more is not None:
            yield option, more


def _explore(
    starts: Iterable[Data], known: Known, before: Callable[[Data], Iterable[Data]]
) -> Ways:
    ways = dict.fromkeys(starts, known)

    def earlier(step: Data) -> Iterator[Data]:
        here = ways[step]
        found = alternatives(step, here) if step.op == "join" else ((e, here) for e in before(step))
        for each, needed in found:
            ways.setdefault(each, needed)
            yield each

    return {step: ways[step] for step in reach(list(ways), earlier)}


def behind(results: Iterable[Data], known: Known) -> Ways:
    """Return the steps that a backward from these tensors can visit."""
    return _explore(results, known, lambda step: autograd.parents(step, known))


def owners(data: Data, known: Known) -> Ways:
    """Return the steps that may have made the memory of a tensor. See `aliasing.viewed`."""

    def base(step: Data) -> list[Data]:
        source = aliasing.viewed(step)
        return [] if source is None else [first_version(source)]

    found: Ways = {}
    pending = [(first_version(data), known)]
    seen = set()
    for step, needed in pending:
        if step in seen:
            continue
        seen.add(step)
        if step.op == "join":
            pending += [(first_version(each), more) for each, more in alternatives(step, needed)]
        elif bases := base(step):
            pending.append((bases[0], needed))
        else:
            found[step] = needed
    return found


def sure_owners(data: Data) -> list[Data]:
    return [owner for owner, needed in owners(data, frozenset()).items() if not needed]


def losses_of(call: Data) -> list[Data]:
    """Return the tensors from which `backward` or `autograd.grad` starts."""
    given = tensors_then(call.argument(0, "outputs" if call.op == "grad" else "tensors"))
    # Code that turns one live tensor into a loss has to keep its graph.
    live = ([each for each in loss.inputs if each.flags & GRADIENT] for loss in given)
    return [
        e[0] if loss.op == "call" and len(e) == 1 else loss
        for loss, e in zip(given, live, strict=True)
    ]


def on_the_way(call: Data, graph: Iterable[Data]) -> list[Data]:
    """Return the steps of its graph that a backward runs: with `inputs`, not all."""
    steps = dict.fromkeys(graph)
    targets = call.argument(1 if call.op == "grad" else 4, "inputs")
    if targets is None or is_none(targets):
        return list(steps)
    ends = [each for each in tensors_then(targets) if each in steps]
    later = reach(ends, lambda step: (user for user in step.users if user in steps))
    return [step for step in later if step not in ends]


def run_by(call: Data, known: Known) -> Ways:
    """Return the steps that a backward can run."""
    ways = behind(losses_of(call), known)
    return {step: ways[step] for step in on_the_way(call, ways)}


def are_in_order(facts: Facts, *steps: Data) -> bool:
    """Whether one run can have all of these operations, none before the one before it."""
    places = [facts.once(positions).get(step, -1) for step in steps]
    if -1 in places or places != sorted(places):
        return False
    pairs = list(zip(steps, steps[1:], strict=False))
    is_one_run = all(a.context.block.root is b.context.block.root for a, b in pairs)
    return (
        is_one_run
        and not any(ordering.is_cut_off(a, b) for a, b in pairs)
        and ordering.known_at(*steps) is not None
    )


def positions(facts: Facts) -> dict[Data, int]:
    return {step: index for index, step in enumerate(facts.operations)}
