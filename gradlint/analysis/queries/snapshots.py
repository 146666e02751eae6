"""State dicts that are kept, uncopied, while their model goes on training."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import learning, ordering, spelling
from gradlint.analysis.torch import effects
from gradlint.analysis.torch.flow import made_by
from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.data import Data, alternatives, current, data_in
from gradlint.analysis.trace.events import PASS, Arm, Event
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.analysis.trace.values import UNKNOWN, Const, Map, Seq, Value, is_none

_MAX_NESTING = 4
_SHARES_MEMORY = frozenset(("getitem", "detach", "data"))


class Stale(NamedTuple):
    """A `state_dict()`, a later step of its model, and the load or save that comes after that."""

    taken: Data
    step: Event
    use: Data


def stale_state_dicts(facts: Facts) -> Iterator[Stale]:
    if not learning.events_of(facts, effects.STEP):
        return
    taken = calls_of(facts, "state_dict")
    by_site = grouped(taken, lambda each: each.site)
    untouched = {each for each in taken if not _may_be_edited(each)}
    seen = set()
    for use in [*calls_of(facts, "load_state_dict"), *facts.ops(["save"])] if taken else ():
        given = use.argument(0, "obj") if use.op == "save" else use.argument(1, "state_dict")
        for options in _choices(given or UNKNOWN, _MAX_NESTING):
            # Where one alternative is a copy, the others are only what stands in until then.
            if not untouched.issuperset(options):
                continue
            kept = [each for each in options if type(each) is Data]
            rivals = [r for each in kept for r in by_site[each.site]] if len(kept) > 1 else []
            for each in sorted(kept, key=lambda each: -len(ordering.loops_around(each))):
                if each.site in seen or any(o.site in seen and _stands_in(each, o) for o in kept):
                    continue
                step = _step_between(facts, each, use, rivals)
                if step is not None:
                    seen.add(each.site)
                    yield Stale(each, step, use)


def _stands_in(first: Data, later: Data) -> bool:
    """Whether it is taken before the loop in which `later` replaces it."""
    is_outside = set(ordering.loops_around(first)) < set(ordering.loops_around(later))
    return is_outside and first.born < later.born and ordering.can_lead_to(first, later)


def calls_of(facts: Facts, name: str) -> list[Data]:
    """Return the calls of a Module's method, with those on values that may be Modules."""
    unknown = (s for s in facts.ops(["call"]) if spelling.method_name(s) == name and s.operand)
    return [*facts.ops([name]), *unknown]


def _may_be_edited(taken: Data) -> bool:
    methods = (spelling.method_name(user) for user in taken.users if user.operand is taken)
    return taken.cell is not None or "update" in methods


def _options(value: Value) -> list[Value]:
    """Return what a value may be, as far as that is known, but for None."""
    found: list[Value] = []
    for option in alternatives(value):
        content = option if type(option) is Data else current(option)
        if type(option) is Data and option.op == "getitem" and (items := _items_at(option)):
            found += items
        elif originals := _shallowly_copied(content):
            found += (each for original in originals for each in _options(original))
        elif not (is_none(option) or option is UNKNOWN or _is_an_empty_dict(content)):
            found.append(content)
    return found


def _is_an_empty_dict(content: Value) -> bool:
    return type(content) is Map and not content.items


def _shallowly_copied(value: Value) -> list[Data]:
    """Return the dicts whose tensors are in `held.copy()` or `{k: v for k, v in held.items()}`."""
    if type(value) is Data:
        calls, method = [] if _may_be_edited(value) else [value], "copy"
    elif type(value) is Map and not value.entries and all(type(v) is Data for v in value.others):
        calls, method = [made_by(each, _SHARES_MEMORY) for each in data_in(value)], "items"
    else:
        return []
    found = [c.operand for c in calls if c.operand and spelling.method_name(c) == method]
    return found if len(found) == len(calls) else []


def _items_at(read: Data) -> list[Value]:
    """Return what `held[key]` may be, where `held` is one of several dicts."""
    held, key = read.operand, read.argument(1)
    if held is None or not held.options or type(key) is not Const:
        return []
    maps = _options(held)
    entries = (each.entries.get(key.value) if type(each) is Map else None for each in maps)
    return [option for entry in entries for option in _options(entry or UNKNOWN)]


def _choices(value: Value, depth: int) -> Iterator[list[Value]]:
    """Yield the alternatives for a value, and for each place within it."""
    pending = [([value], depth)]
    for values, left in pending:
        options = [option for each in values for option in _options(each)]
        yield options
        places: dict[object, list[Value]] = {}
        for option in options if left else ():
            if type(option) is Map or type(option) is Seq:
                keys = option.entries if type(option) is Map else range(len(option.items))
                for key, item in zip(keys, option.items, strict=False):
                    places.setdefault(key, []).append(item)
        pending += [(items, left - 1) for items in places.values()]


def _step_between(facts: Facts, taken: Data, use: Data, rivals: list[Data]) -> Event | None:
    model = taken.argument(0) or UNKNOWN
    is_restored = use.op != "save" and _is_same(model, use.argument(0) or UNKNOWN)
    loops = set(ordering.loops_around(taken))
    if _follows_the_counter(taken):
        return None
    for step in facts.once(learning.optimizer_steps):
        if not taken.born < step.born <= use.born or not learning.changes(facts, step, model):
            continue
        # One that is taken before all training may be meant as a view of the live weights.
        if not is_restored and loops.isdisjoint(ordering.loops_around(step)):
            continue
        if not ordering.can_lead_to(taken, step, use):
            continue
        later = [each for each in rivals if ordering.is_before(step, each)]
        known = ordering.known_at(taken, step, use) or frozenset()
        if conditions.covers([each.context.block.known for each in later], known):
            return None
        if any(_is_taken_for(each, use) for each in later):
            return None
        return None if is_moved(facts, model, taken, step) else step
    return None


def _is_taken_for(taken: Data, use: Data) -> bool:
    """Whether both lie in one pass, under tests that are spelt alike, such as `i % 10 == 0`."""

    def tests(step: Data) -> set[str]:
        arms = (b.site for b in step.context.block.outwards() if type(b) is Arm and b.site)
        return {source.code(getattr(node, "test", node)) for source, node in arms}

    passes = [block for block in taken.context.block.outwards() if block.kind == PASS]
    is_near = bool(passes) and passes[0] in use.context.block.outwards()
    return is_near and taken.born <= use.born and tests(taken) <= tests(use)


def _is_same(model: Value, other: Value) -> bool:
    return conditions.identity(model) == conditions.identity(other)


def is_moved(facts: Facts, model: Value, taken: Data, step: Event) -> bool:
    """A move or a cast gives the model new tensors, and leaves the old ones to the dict."""

    def moves(event: Event) -> bool:
        return event.kind in (effects.MOVE, effects.CAST) and _is_same(event.subject, model)

    last = next(ordering.events_before(facts, taken, moves), None)
    later = ordering.events_between(facts, taken, step, moves)
    return any(last is None or not _is_same(last.value, event.value) for event in later)


def _follows_the_counter(taken: Data) -> bool:
    """Whether only tests such as `epoch == epochs - 1` guard it, which may hold to the end."""
    loops = ordering.loops_around(taken)
    arms = (b for b in taken.context.block.outwards(loops[-1]) if type(b) is Arm) if loops else ()
    tests = [getattr(arm.site.node, "test", None) for arm in arms if arm.site]
    nodes = [loop.site.node for loop in loops if loop.site]
    return bool(tests) and all(test and tests_a_counter(test, nodes) for test in tests)


def tests_a_counter(test: cst.CSTNode, loops: list[cst.CSTNode]) -> bool:
    if type(test) is not cst.Comparison or any(type(n) is cst.Modulo for n in syntax.walk(test)):
        return False
    counters = {syntax.dotted(target) for loop in loops for target in syntax.targets(loop)}
    is_equality = type(test.comparisons[0].operator) is cst.Equal
    return is_equality or any(name.value in counters for name in syntax.variables(test))
