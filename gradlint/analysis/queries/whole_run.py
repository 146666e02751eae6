"""Carrying one fact, such as the device, through a program and the summaries of its models."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from gradlint.analysis.queries import circumstances
from gradlint.analysis.queries.device_owners import asks_a_tensor
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import layers, parameters
from gradlint.analysis.torch.flow import is_in_constructor, made_by
from gradlint.analysis.torch.modules import with_holders
from gradlint.analysis.torch.naming import words_in
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.torch.tables.families import LAYER_OPERANDS
from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.conditions import Known
from gradlint.analysis.trace.context import Context
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.events import CONSTRUCTOR, Arm, Block, Event, Rest
from gradlint.analysis.trace.facts import Application, Assignment, Body, Facts
from gradlint.analysis.trace.graph import consumers, first_version, lineage
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import Instance, Value, is_none

T = TypeVar("T", bound=Hashable)
_MAX_ASSUMED = 24
CONVERTING = ops.CASTS | ops.MOVES | {"move"}
# A move or a cast of their model changes these in place, so they are asked about at each use.
WEIGHTS = frozenset(("Parameter", "Buffer", "parameter", "buffer"))


class Use(NamedTuple):
    """A step, with the calls of summarised Modules that lead to it, outermost first."""

    step: Data
    way: tuple[Data, ...] = ()

    @property
    def moment(self) -> Data:
        """Its place among the program's events."""
        return self.way[0] if self.way else self.step

    @property
    def contexts(self) -> list[Context]:
        return [each.context for each in (*self.way, self.step)]

    @property
    def modules(self) -> list[Instance]:
        """Those whose forward it is in, and the layer that it calls."""
        return list(filter(None, [*(each.owner for each in self.contexts), self.step.layer]))

    @property
    def sites(self) -> list[Site]:
        """All the calls that lead to it, and then its own site."""
        steps = (*self.way, self.step)
        return [site for each in steps for site in (*each.context.calls, each.site)]


def weight_behind(value: Value | None) -> Data | None:
    """Return the parameter or buffer that a value is, also once it has been changed in place."""
    made = first_version(value) if type(value) is Data else None
    return made if made is not None and made.op in WEIGHTS else None


def bodies(facts: Facts) -> list[Body]:
    """Return what each summary ran, once."""
    found: dict[int, Body] = {}
    pending = list(facts.applications)
    while pending:
        body = pending.pop().body
        if id(body) not in found:
            found[id(body)] = body
            pending += body.applications
    return list(found.values())


def every_step(facts: Facts, names: frozenset[str]) -> Iterator[Data]:
    """As `Facts.ops`, with the steps inside summaries."""
    yield from facts.ops(names)
    yield from (s for body in facts.once(bodies) for s in body.operations if s.op in names)


def taking_each(changes: Iterable[Data | Event], known: Known = frozenset()) -> Known:
    """Return the run in which each test that stands directly before a change lets it happen."""
    gates = dict.fromkeys(filter(None, (change.context.block.gate for change in changes)))
    plain = (gate for gate in gates if type(gate) is not Rest or len(gate.jumps) == 1)
    free = (gate for gate in plain if not _follows_a_tensor(gate))
    tests = (gate.condition() for gate in free if not circumstances.is_a_dispatch(gate))
    for condition in islice(dict.fromkeys(tests), _MAX_ASSUMED):
        known = conditions.assuming(known, [condition]) or known
    return known


def _arms_of(gate: Block) -> list[Arm]:
    """Return the arms whose tests decide whether a block runs."""
    blocks = [gate]
    if type(gate) is Rest:
        blocks = [block for jump in gate.jumps for block in jump.block.outwards(gate.since)]
    return [block for block in blocks if type(block) is Arm]


def _follows_a_tensor(gate: Block) -> bool:
    return any(asks_a_tensor(arm.branch.reads) for arm in _arms_of(gate))


def surely_precedes(earlier: Use, later: Use) -> bool:
    """Whether each run that gets to a step has been through one that was met earlier."""
    first, second = earlier.moment.context.block, later.moment.context.block
    inner = {each for context in earlier.contexts for each in context.block.known}
    known = frozenset(each for context in later.contexts for each in context.block.known)
    return first.root is second.root and conditions.covers([frozenset(inner)], known)


class Tracker(Generic[T]):
    """Works out a fact for each tensor of one run, in order. None means unknown."""

    # A test with one of these words may choose between the very states that are tracked.
    switches: frozenset[str]

    def __init__(self, facts: Facts, run: Known) -> None:
        self.facts = facts
        self.run = run
        # The runs whose events were kept.
        self.deep = {event.context.block.root for event in facts.events}
        self.known: dict[Data, T | None] = {}
        self._assumed: dict[frozenset[Block], Known | None] = {}
        self._actual: dict[Data, Value] = {}
        self._applied: dict[Hashable, dict[Data, T | None]] = {}

    def work_out(self, use: Use) -> T | None:
        raise NotImplementedError

    def likeness(self, module: Instance, moment: Data, given: list[T | None]) -> Hashable:
        """Return a key that two calls of a Module share only if they go the same way."""
        raise NotImplementedError

    def of(self, value: Value | None) -> T | None:
        return self.known.get(value) if type(value) is Data else None

    def as_made(self, weight: Data) -> T | None:
        """Return the fact about a parameter or a buffer before its model was converted."""
        return self.of(made_by(weight, WEIGHTS))

    def actual(self, value: Value) -> Value:
        """Return what a summary's symbol stands for in the call that is being gone through."""
        while type(value) is Data and value in self._actual:
            value = self._actual[value]
        return value

    def go_through_the_file(self) -> None:
        self._go_through(self.facts.operations, self.facts.applications, ())

    def _go_through(
        self, steps: Iterable[Data], applications: list[Application], way: tuple[Data, ...]
    ) -> None:
        calls = {output: (each, part) for each in applications for part, output in each.results}
        for step in steps:
            if step in calls:
                application, part = calls[step]
                self.known[step] = self._results(application, (*way, step))[part]
            elif step not in self._actual:
                self.known[step] = self.work_out(Use(step, way))

    def _results(self, application: Application, way: tuple[Data, ...]) -> dict[Data, T | None]:
        given = {symbol: self.of(value) for symbol, value in application.actual.items()}
        body = application.body
        key = (id(body), self.likeness(application.module, way[0], list(given.values())))
        if key not in self._applied:
            self._actual.update(application.actual)
            self.known.update(given)
            self._go_through(body.operations, body.applications, way)
            self._applied[key] = {part: self.of(part) for part, _ in application.results}
        return self._applied[key]

    def options(self, choice: Data) -> list[Value]:
        """Return what a choice may be in this run, but for None."""
        cases = choice.cases
        possible = [v for when, v in cases if conditions.decide(when(), self.run) is not False]
        if not cases:
            possible = [*choice.inputs, *(o for o in choice.options if type(o) is not Data)]
            possible += (o for o in choice.options if type(o) is Data and not choice.inputs)
        return [value for value in possible if not is_none(value)]

    def assumed(self, contexts: Iterable[Context]) -> Known | None:
        """Return what holds when this run gets to all of these, or None if it cannot."""
        gates = frozenset(filter(None, (each.block.gate for each in contexts)))
        if gates not in self._assumed:
            needed = (condition for gate in gates for condition in gate.known)
            self._assumed[gates] = conditions.assuming(self.run, needed)
        return self._assumed[gates]

    def is_sure(self, use: Use, sides: Iterable[Side]) -> bool:
        """Whether this run may bring these to a step, with nothing unseen to convert them."""
        causes = [side.cause for side in sides]
        if circumstances.is_hooked(use.modules):
            return False
        if any(type(each) is Data and self._may_be_replaced(each, use) for each in causes):
            return False
        # A constructor's code stands apart from the tests that led to its call.
        models = [*use.modules, *(each for each in causes if type(each) is Instance)]
        built = (holder.context for each in models for holder in with_holders(each))
        if self.assumed([*use.contexts, *built]) is None:
            return False
        return self._is_reached([*use.contexts, *(each.context for each in causes)])

    def _may_be_replaced(self, made: Data, use: Use) -> bool:
        """Whether an attribute or a global that holds it may be converted by hand."""
        held = attribute_holding(self.facts, made)
        if held is not None and held.name in self.facts.writes:
            return True
        # A summary is not made again when an attribute is converted between two calls.
        if use.way and is_in_constructor(made) and _conversions([made]):
            return True
        # Any other method may have run in between.
        home, here = made.context.block.root, use.moment.context.block.root
        others = _conversions(self.facts.runs_of(made)) if home is not here else []
        return any(each.context.block.root not in (home, here) for each in others)

    def _is_reached(self, contexts: list[Context]) -> bool:
        """Whether this run may get to all of these, and no error is expected there."""
        if any(each.expects_error for each in contexts) or self.assumed(contexts) is None:
            return False
        gates = (b for each in contexts for b in each.block.outwards() if b.gate is b)
        return not any(
            self._may_be_a_switch(gate) and not conditions.decide(gate.condition(), self.run)
            for gate in gates
        )

    def _may_be_a_switch(self, gate: Block) -> bool:
        if _follows_a_tensor(gate):
            return True
        sites = (arm.site for arm in _arms_of(gate) if arm.site)
        tests = (source.code(node.test) for source, node in sites if hasattr(node, "test"))
        return any(self.switches & words_in(test) for test in tests)


class Side(NamedTuple):
    """A tensor or a layer where two meet, and what gave it its device or dtype."""

    thing: Data | Instance
    cause: Data | Event | Instance


def _conversions(tensors: Iterable[Data]) -> list[Data]:
    return [user for each in tensors for user in consumers(each) if user.op in CONVERTING]


def attribute_holding(facts: Facts, made: Data) -> Assignment | None:
    if not any(block.kind == CONSTRUCTOR for block in made.context.block.outwards()):
        return None
    held = (each for each in facts.assignments if not each.context.role)
    return next((a for a in held if type(a.value) is Data and made in lineage(a.value)), None)


def layer_called(step: Data) -> Instance | None:
    """Return the layer with weights, of torch's or of a library's, that a step is the call of."""
    layer = step.layer
    if layer is None or step.op in ("parameter", "buffer", "attribute", "training"):
        return None
    if step.op == "module":
        return layer if type(layer.cls) is Name and layer.cls.root != "torch" else None
    spec = layers.spec_of(layer)
    return layer if spec is not None and layers.has_state(layer, spec) else None


def inputs_of_layer(step: Data) -> list[Data]:
    if step.op in LAYER_OPERANDS:
        return parameters.needing_one_dtype(step)
    return [step.operand] if step.operand else []
