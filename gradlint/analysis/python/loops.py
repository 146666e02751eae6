"""Running loops: each turn where there are few, else a first pass and one for all later ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python import branches, containers, expressions, joins, statements
from gradlint.analysis.python.machine import Loop
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.agreement import known_facts, loses_a_size
from gradlint.analysis.trace.data import INPUT, Data, current
from gradlint.analysis.trace.events import CONSTRUCTOR, LOOP, PASS, Arm, Block, Branch, Jump, Rest
from gradlint.analysis.trace.store import Region
from gradlint.analysis.trace.values import UNKNOWN, Const, Instance, Map, Seq, Value

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine

_MAX_REPEATING = 2
# A constructor runs a written list of this length turn by turn: layers keep their order.
_MAX_LAYERS = 24


def run_jump(m: Machine, node: cst.Break | cst.Continue) -> bool:
    is_break = type(node) is cst.Break
    m.frame.jumps.append(Jump("break" if is_break else "continue", m.context.block))
    if m.frame.loops:
        loop = m.frame.loops[-1]
        (loop.whole if is_break else loop.turn).capture()
    return False


def run_loop(m: Machine, node: cst.For | cst.While) -> bool:
    site, outer, frame = m.site(node), m.context, m.frame
    items: Value = UNKNOWN
    last = None
    turns = Seq("tuple", (UNKNOWN,), exact=False)
    if type(node) is cst.For:
        limit = 1 if m.repeating >= _MAX_REPEATING else 8 if m.deep else 3
        if limit == 8 and any(block.kind == CONSTRUCTOR for block in outer.block.outwards()):
            limit = _MAX_LAYERS
        items = expressions.evaluate(m, node.iter)
        turns = containers.turns(m, items, m.site(node.iter), limit)
        last = _last_layer(m, node, items)
    loop = Loop(Region(m.trail))
    if not turns.exact:
        loop.whole.capture()  # no turn at all
    passes = _Passes(m, node, loop, Block(LOOP, outer.block, site))
    pruned, effects = frame.pruned, m.effects
    frame.loops.append(loop)
    repeats = len(turns.items) > 1
    m.repeating += repeats
    alive = all(passes.run(turn) for turn in turns.items)
    m.repeating -= repeats
    if alive and not turns.exact and m.repeating < _MAX_REPEATING:
        changed = loop.whole.changes()
        rests_on_constants = frame.pruned != pruned
        has_events = m.deep and m.effects != effects
        if has_events or any(_matters(old, new, rests_on_constants) for *_, old, new in changed):
            if node.orelse is None:
                loop.whole.capture()  # one turn
            for store, key, old, new in changed:
                if _counts(old, new):
                    m.trail.write(store, key, joins.join(m, [old, new], site))
            m.repeating += 1
            if type(node) is cst.For:
                turns = containers.turns(m, items, m.site(node.iter), limit=0)
            alive = all(passes.run(turn) for turn in turns.items)
            m.repeating -= 1
    if alive and last is not None:
        loop.whole.capture()
        joins.merge(m, loop.whole, site)
        loop.whole = Region(m.trail)
        alive = passes.run(last)
    frame.loops.pop()
    passes.keep_jumps("return")
    m.resume(outer, passes.first_jump)
    if alive and branches.run_else(m, node):
        loop.whole.capture()
    joins.merge(m, loop.whole, site)
    return bool(loop.whole.outcomes)


def _last_layer(m: Machine, node: cst.For, items: Value) -> Value | None:
    """Return the layer that a loop over an unknown number of them surely ends with."""
    content = m.library.items(items) if type(items) is Instance else None
    if type(content) is not Seq or content.last is None:
        return None
    return None if any(type(n) is cst.Break for n in syntax.walk(node.body)) else content.last


def _counts(old: Value, new: Value) -> bool:
    """Whether a change is that of a counter, a flag or a growing list, which later passes vary."""
    if type(old) is Const and type(new) is Const:
        return old.value is not None
    if isinstance(old, Seq | Map) and isinstance(new, Seq | Map):
        return len(old.items) != len(new.items)
    return False


def _matters(old: Value, new: Value, rests_on_constants: bool) -> bool:
    """One pass stands for all only if it did not rest on something that it changed."""
    old, new = (value if type(value) is Data else current(value) for value in (old, new))
    if type(old) is Data and type(new) is Data:
        facts = zip(known_facts(old), known_facts(new), strict=True)
        is_changed = any(before is not None and before != after for before, after in facts)
        return (is_changed and not (new.flags | old.flags) & INPUT) or loses_a_size(old, new)
    return rests_on_constants and type(old) in (Const, Seq, Map)


class _Passes:
    """The passes of one loop. Each runs only if those before it did not leave the loop."""

    def __init__(self, m: Machine, node: cst.For | cst.While, loop: Loop, block: Block) -> None:
        self.m, self.node, self.loop, self.block = m, node, loop, block
        self.outer = m.context
        self.has_run = False
        self.first_jump = len(m.frame.jumps)

    def run(self, turn: Value) -> bool:
        """Run one pass, and return whether another can follow."""
        m, node, loop = self.m, self.node, self.loop
        site = Site(m.scope.source, node)
        self.keep_jumps("return", "break")
        left = m.frame.jumps[self.first_jump :]
        block = Block(PASS, self.block, site)
        m.context = self.outer.within(Rest(block, self.block, left) if left else block)
        m.budget.left -= bool(m.repeating) * len(node.body.body)
        loop.turn = Region(m.trail)
        if isinstance(node, cst.For):
            statements.assign(m, node.target, turn, node.target)
        else:
            test = expressions.evaluate(m, node.test)
            if self.has_run:
                # An earlier pass may have set a flag that ends the loop.
                m.context = m.context.within(Arm(Branch(m.context.block, site, test), 0))
        self.has_run = True
        alive = statements.run_block(m, node.body.body)
        if not loop.turn.outcomes:
            return alive
        if alive:
            loop.turn.capture()
        joins.merge(m, loop.turn, site)
        return True

    def keep_jumps(self, *kinds: str) -> None:
        jumps = self.m.frame.jumps
        jumps[self.first_jump :] = [j for j in jumps[self.first_jump :] if j.how in kinds]
