"""The steps whose shapes a finding may rest on, those inside a model's summaries included."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python.truth import mode_flag
from gradlint.analysis.syntax.sites import Evidence, Site
from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.context import Context
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.events import CALL, Arm, Block, Branch, Rest
from gradlint.analysis.trace.facts import Application, Facts, grouped
from gradlint.analysis.trace.graph import lineage
from gradlint.analysis.trace.values import Instance

# A test that reads one of these may well be there to keep a wrong shape out.
_TELLING = frozenset(
    "shape size dim ndim ndimension numel len isinstance type hasattr __class__".split()  # noqa: SIM905
)


class Step(NamedTuple):
    """An operation, and the calls of Modules whose summaries hold it, outermost first."""

    data: Data
    within: tuple[Application, ...] = ()

    @property
    def calls(self) -> list[Site]:
        """The calls that lead to it, outermost first."""
        outer = (site for each in self.within for site in (*each.context.calls, each.site))
        return [*outer, *self.data.context.calls]


def steps(facts: Facts, names: Iterable[str]) -> Iterator[Step]:
    """Yield each run of these ops. Ask `is_meant_to_run` before reporting one."""
    yield from map(Step, facts.ops(names))
    inside = facts.once(_in_summaries)
    for name in sorted(inside.keys() & names):
        yield from inside[name]


def _in_summaries(facts: Facts) -> dict[str, list[Step]]:
    found: list[Step] = []
    seen: set[int] = set()
    pending: list[tuple[Application, ...]] = [(each,) for each in facts.applications]
    for chain in pending:
        body = chain[-1].body
        if id(body) not in seen and _is_open(chain[-1].context, []):
            seen.add(id(body))
            found += (Step(data, chain) for data in body.operations)
            pending += ((*chain, each) for each in body.applications)
    return grouped(found, lambda step: step.data.op)


def result_behind(facts: Facts, output: Data) -> Data:
    """Return the step of a summary that a Module's output stands for, or else the value itself."""
    results = facts.once(_results)
    while output in results:
        output = results[output]
    return output


def _results(facts: Facts) -> dict[Data, Data]:
    return {output: result for each in _applications(facts) for result, output in each.results}


def every_operation(facts: Facts) -> list[Data]:
    inside = (data for each in _applications(facts) for data in each.body.operations)
    return [*facts.operations, *dict.fromkeys(inside)]


def _applications(facts: Facts) -> list[Application]:
    found, seen = list(facts.applications), set()
    for each in found:
        if id(each.body) not in seen:
            seen.add(id(each.body))
            found += each.body.applications
    return found


def surely_precedes(facts: Facts, first: Step, second: Step) -> bool:
    """Whether each run that gets to the second step has been through the first."""
    ones, others = _moments(first), _moments(second)
    for depth, (one, other) in enumerate(zip(ones, others, strict=False)):
        if one is other:
            continue
        block, later = one.context.block, other.context.block
        positions = facts.once(_positions)
        if block.root is not later.root or positions[one] > positions[other]:
            return False
        inner = (each.context.block.known for each in ones[depth + 1 :])
        return not any(inner) and conditions.covers([block.known], later.known)
    return False


def _moments(step: Step) -> list[Data]:
    """Return a result of each call on the way, and the step. Nothing if a call has no result."""
    if not all(each.results for each in step.within):
        return []
    return [*(each.results[0][1] for each in step.within), step.data]


def _positions(facts: Facts) -> dict[Data, int]:
    return {data: position for position, data in enumerate(every_operation(facts))}


def is_meant_to_run(facts: Facts, step: Step) -> bool:
    """Whether the program means to run it on these very operands, and to see it succeed."""
    data = step.data
    if data.arguments.contested or not _is_open(data.context, data.inputs):
        return False
    # A Sequential is rehearsed where it is built, though it may only serve as a list.
    built = facts.once(_sites_of_modules)
    return data.site not in built and built.isdisjoint(step.calls)


def _sites_of_modules(facts: Facts) -> set[Site]:
    return {module.site for module in facts.modules}


def _is_open(context: Context, given: Iterable[Data]) -> bool:
    if context.expects_error:
        return False
    for block in context.block.outwards():
        branches = [each for each in _branches(block) if not mode_flag(each.test)]
        if any(map(_may_tell_shapes_apart, branches)):
            return False
        if branches and _serves_other_callers(block, context, given):
            return False
    return True


def _branches(block: Block) -> list[Branch]:
    """Return the choices that decide whether a block runs, once its parent does."""
    if type(block) is Rest:
        ways = (each for jump in block.jumps for each in jump.block.outwards(block.since))
        return [each.branch for each in ways if type(each) is Arm]
    return [block.branch] if type(block) is Arm else []


def _may_tell_shapes_apart(branch: Branch) -> bool:
    if branch.test is None or branch.site is None:
        return True
    node = branch.site.node
    names = syntax.walk(getattr(node, "test", node))
    return any(type(name) is cst.Name and name.value in _TELLING for name in names)


def _serves_other_callers(gate: Block, context: Context, given: Iterable[Data]) -> bool:
    """A branch of shared code may be for callers with other shapes."""
    call = next((block for block in gate.outwards() if block.kind == CALL), None)
    if call is None or context.for_one_caller:
        return context.for_one_caller and bool(context.role)
    sources = (each for data in given for each in lineage(data) if each.shape is not None)
    return any(call not in each.context.block.outwards() for each in sources)


def place_of(facts: Facts, step: Step) -> Site | None:
    """Return its site, or the call that leads there. None if another file tells the whole story."""
    sites = (step.data.site, *reversed(step.calls))
    place = next((site for site in sites if site.source is facts.source), None)
    if place is step.data.site:
        return place
    model = step.within[0].module if step.within else step.data.layer or step.data.context.owner
    if model is not None:
        return None if place in _outermost(model).context.calls else place
    is_foreign = all(place in each.context.calls for each in lineage(step.data))
    return None if is_foreign else place


def _outermost(module: Instance) -> Instance:
    around = [module]
    while around[-1].holders and around[-1].holders[0] not in around:
        around.append(around[-1].holders[0])
    return around[-1]


def way_to(step: Step, place: Site) -> list[Evidence]:
    """Return the first call that leads to a step, and the step, unless they are the place."""
    ends = (
        *(Evidence(site, "by way of this call") for site in step.calls[:1]),
        Evidence(step.data.site, "they meet here"),
    )
    return [each for each in ends if each.site != place]
