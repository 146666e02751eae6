"""The order of events. A loop is taken to run, and a `try` to reach its end.

Each pass of a loop has events of its own, so a moment happens at most once.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.conditions import Known
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.events import FORWARD, LOOP, PASS, Arm, Block, Event
from gradlint.analysis.trace.facts import Facts

Moment = Event | Data
Test = Callable[[Event], bool]
TIME = attrgetter("born")


def is_before(first: Moment, second: Moment) -> bool:
    """Whether `first` is the earlier, if both happen. Operations are ordered only by events."""
    if first.context.block.root is not second.context.block.root:
        return False
    is_tie = first.born == second.born and type(first) is Event and type(second) is Data
    return first.born < second.born or is_tie


def known_at(*moments: Moment) -> Known | None:
    """Return what holds in a run with all of these moments, or None if there is no such run."""
    root = moments[0].context.block.root
    combined = root.combined = root.combined or {}
    gates = frozenset(filter(None, (each.context.block.gate for each in moments)))
    if gates not in combined:
        given = (condition for gate in gates for condition in gate.known)
        combined[gates] = conditions.assuming(frozenset(), given)
    return combined[gates]


def can_lead_to(first: Moment, *later: Moment) -> bool:
    """Whether one run can have them all, in this order."""
    moments = (first, *later)
    pairs = list(zip(moments, later, strict=False))
    if not all(is_before(a, b) and not is_cut_off(a, b) for a, b in pairs):
        return False
    return known_at(*moments) is not None


def is_cut_off(first: Moment, second: Moment) -> bool:
    shared = set(second.context.block.outwards())
    own = (block for block in first.context.block.outwards() if block not in shared)
    return any(type(block) is Arm and block.is_dead_end for block in own)


def one_surely_precedes(
    candidates: Iterable[Moment], moment: Moment, given: Moment | None = None
) -> bool:
    """Whether one of the candidates comes before a moment, on every path that has `given` too."""
    known = known_at(moment, given or moment)
    earlier = [each.context.block.known for each in candidates if is_before(each, moment)]
    return known is not None and conditions.covers(earlier, known)


def events_before(facts: Facts, moment: Moment, matters: Test) -> Iterator[Event]:
    """Yield the events that may come before a moment, latest first."""
    root = moment.context.block.root
    for index in reversed(range(bisect_right(facts.events, moment.born, key=TIME))):
        event = facts.events[index]
        if event.context.block.root is root and matters(event) and can_lead_to(event, moment):
            yield event


def events_between(facts: Facts, first: Moment, last: Moment, matters: Test) -> Iterator[Event]:
    """Yield the events that may lie between two moments, in order."""
    start = bisect_left(facts.events, first.born, key=TIME)
    stop = bisect_right(facts.events, last.born, key=TIME)
    for event in facts.events[start:stop]:
        is_inside = is_before(first, event) and is_before(event, last)
        if is_inside and matters(event) and known_at(first, event, last) is not None:
            yield event


def loops_around(moment: Moment) -> list[Block]:
    """Return the loops that hold a moment, innermost first."""
    return [block for block in moment.context.block.outwards() if block.kind == LOOP]


def repeating_loop(first: Moment, second: Moment) -> Block | None:
    """Return the loop of which two moments lie in different passes."""
    own = set(first.context.block.outwards())
    inner = None
    for block in second.context.block.outwards():
        if block in own:
            return block if block.kind == LOOP and inner and inner.kind == PASS else None
        inner = block
    return None


def may_be_in_last_pass(moment: Moment, loop: Block) -> bool:
    """Whether a test such as `epoch == epochs - 1` may keep it for the end of a loop."""
    arms = (block for block in moment.context.block.outwards(loop) if type(block) is Arm)
    tests = (getattr(arm.site.node, "test", None) for arm in arms if arm.site)
    return any(_compares_with_a_limit(test) for test in tests if test is not None)


def _compares_with_a_limit(test: cst.CSTNode) -> bool:
    kinds = {type(node) for node in syntax.walk(test)}
    compares = kinds & {cst.Equal, cst.NotEqual, cst.GreaterThanEqual}
    return bool(compares) and not kinds & {cst.Modulo, cst.SimpleString}


def place_in_file(facts: Facts, moment: Moment) -> Site:
    """Return a moment's site, or if that lies in another file, the call that leads there."""
    sites = (moment.site, *reversed(moment.context.calls))
    return next((site for site in sites if site.source is facts.source), moment.site)


def evidence_if_elsewhere(facts: Facts, moment: Moment, message: str) -> Evidence | None:
    """Point at a moment where `place_in_file` has put the finding on a call instead."""
    return None if moment.site.source is facts.source else Evidence(moment.site, message)


def is_made_elsewhere_too(facts: Facts, made: tuple[Site, ...], moment: Moment) -> bool:
    """Whether one call into another file leads both to a moment and to the calls in `made`.

    That file then has the whole story, and reports it itself.
    """
    place = place_in_file(facts, moment)
    return place is not moment.site and place in made


def outside_models(step: Data) -> Site:
    """Return a step's site, or if that lies in a forward, the call of the outermost model."""
    calls = [block for block in step.context.block.outwards() if block.kind == FORWARD]
    return (calls[-1].site if calls else None) or step.site


def events_in(facts: Facts, loop: Block) -> list[Event]:
    return facts.once(_events_by_loop)[loop]


def _events_by_loop(facts: Facts) -> dict[Block, list[Event]]:
    found = defaultdict(list)
    for event in facts.events:
        for loop in loops_around(event):
            found[loop].append(event)
    return found
