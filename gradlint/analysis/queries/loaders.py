"""Passes over data loaders, and the epoch of their samplers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import learning, ordering, spelling, subjects
from gradlint.analysis.syntax.bindings import callee_name
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import effects
from gradlint.analysis.torch.tables.namespaces import (
    BATCH_SAMPLERS,
    DISTRIBUTED_SAMPLERS,
    LOADERS,
    OPTIMIZERS,
)
from gradlint.analysis.trace.data import Data, alternatives, usual_value
from gradlint.analysis.trace.events import ESCAPE, Block
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.analysis.trace.graph import attribute_read, reach
from gradlint.analysis.trace.values import UNKNOWN, Const, Instance, Value, is_constant

_SAMPLER_FIELDS = ("sampler", "batch_sampler")


class Repetition(NamedTuple):
    """A loop that starts one training pass after another over a loader with this sampler."""

    sampler: Data
    loader: Data
    start: Data
    loop: Block


def is_progress_bar(site: Site) -> bool:
    return callee_name(site).startswith("tqdm")


def _stand_ins(loader: Data) -> list[Data]:
    """Return the values that give a loader's batches when they are iterated."""

    def wrappers(data: Data) -> Iterator[Data]:
        return (u for u in data.users if u.op == "join" or _shows(u, data))

    return list(reach([loader], wrappers))


def _shows(user: Data, loader: Data) -> bool:
    return user.op == "call" and user.operand is loader and is_progress_bar(user.site)


def passes(loader: Data) -> list[Data]:
    """Return the steps that begin to iterate a loader."""
    users = (user for data in _stand_ins(loader) for user in data.users if user.operand is data)
    return [u for u in users if u.op == "getitem" or callee_name(u.site) == "iter"]


def training_passes(facts: Facts, loader: Data) -> list[Data]:
    behind, loops = facts.once(learning.behind_any_loss), facts.once(_loops_with_a_backward)

    def feeds_a_loop(start: Data) -> bool:
        # `model(**batch)` leaves no link from the batch to the loss.
        bars = (user for user in start.users if is_progress_bar(user.site))
        starts = (start, *(later for bar in bars for later in passes(bar)))
        return any((each.site.node, each.context.block) in loops for each in starts)

    recorded = (start for start in passes(loader) if start.context.records_graph)
    return [start for start in recorded if start in behind or feeds_a_loop(start)]


def _loops_with_a_backward(facts: Facts) -> set[tuple[object, Block | None]]:
    """Return what each iterates, with the block in which it starts."""
    backwards = learning.events_of(facts, effects.BACKWARD)
    loops = {loop for event in backwards for loop in ordering.loops_around(event)}
    return {(getattr(loop.site.node, "iter", None), loop.parent) for loop in loops if loop.site}


def repetitions(facts: Facts) -> Iterator[Repetition]:
    """Yield the epoch loops in which a shuffling DistributedSampler surely keeps its epoch."""
    for sampler in facts.ops(DISTRIBUTED_SAMPLERS) if facts.events else ():
        shuffle = sampler.argument(3, "shuffle")
        if shuffle is not None and not is_constant(usual_value(shuffle), True):
            continue
        holders = list(reach([sampler], _holders))
        for loader in (each for each in holders if each.op in LOADERS):
            starts = training_passes(facts, loader)
            for start in starts:
                loop = _epoch_loop(facts, sampler, start)
                if loop is not None and not _may_be_set(facts, holders, start, loop):
                    yield Repetition(sampler, loader, start, loop)
                    break


def _holders(data: Data) -> Iterator[Data]:
    makers = () if data.op in LOADERS else LOADERS | BATCH_SAMPLERS
    return (u for u in data.users if u.op in makers or (u.op == "join" and data.op not in LOADERS))


def _epoch_loop(facts: Facts, sampler: Data, start: Data) -> Block | None:
    around = ordering.loops_around(start)
    if around and around[0].site and getattr(around[0].site.node, "iter", None) is start.site.node:
        return None  # a later turn of the loop over the batches
    if ordering.known_at(sampler, start) is None:
        return None
    for loop in around:
        if loop in facts.once(_loops_that_start_afresh):
            return None
        if loop in ordering.loops_around(sampler) and not _is_rebuilt_alike(sampler, loop):
            return None
        again = (run for run in facts.runs_of(start) if _is_same_loader(run, sampler, loop))
        if _is_endless_generator(loop) or any(
            ordering.repeating_loop(start, run) is loop and ordering.can_lead_to(start, run)
            for run in again
        ):
            return loop
    return None


def _is_same_loader(run: Data, sampler: Data, loop: Block) -> bool:
    if loop in ordering.loops_around(sampler):
        made = reach([run], lambda step: step.inputs)
        return any(s.site == sampler.site and _dataset(s) is _dataset(sampler) for s in made)
    return sampler in reach([run], lambda step: step.inputs)


def _dataset(sampler: Data) -> Value | None:
    return sampler.argument(0, "dataset")


def _is_rebuilt_alike(sampler: Data, loop: Block) -> bool:
    dataset, seed = _dataset(sampler), sampler.argument(4, "seed")
    is_older = isinstance(dataset, Data | Instance) and loop not in dataset.context.block.outwards()
    return is_older and seed is None


def _is_endless_generator(loop: Block) -> bool:
    node = loop.site.node if loop.site else None
    if type(node) is not cst.While or syntax.dotted(node.test) != "True":
        return False
    kinds = {type(each) for each in syntax.walk(node)}
    return cst.Yield in kinds and not kinds & {cst.Break, cst.Return}


def _loops_that_start_afresh(facts: Facts) -> set[Block]:
    """A loop that makes an optimizer goes over folds or trials."""
    made = facts.ops(f"optim.{name}" for name in OPTIMIZERS)
    return {loop for step in made for loop in ordering.loops_around(step)}


def _may_be_set(facts: Facts, holders: list[Data], start: Data, loop: Block) -> bool:
    sampler = holders[0]
    harmless: set[Value] = set()
    for loader in (each for each in holders if each.op in LOADERS):
        users = [user for data in _stand_ins(loader) for user in data.users]
        harmless.update(passes(loader), (u for u in users if is_progress_bar(u.site)))
        harmless.update(u for u in users if attribute_read(u) not in ("", *_SAMPLER_FIELDS))
    touches = subjects.touching(set(holders), but_not_through=harmless)
    calls = [s for s in facts.once(_calls_of_set_epoch)[loop.root] if not _is_once(s, start)]
    if any(touches(call.operand or UNKNOWN) or not _is_of_a_known_sampler(call) for call in calls):
        return True
    if any(attribute_read(user) for user in sampler.users):
        return True
    if any(attribute_read(read) == "set_epoch" for read in facts.ops(["attribute"])):
        return True
    if any(_sets_a_field(step) for step in facts.ops(["store"])):
        return True
    known = {step.site for step in facts.once(_calls_of_set_epoch)[loop.root]}
    for event in learning.events_of(facts, ESCAPE):
        is_in_time = event.born <= start.born or loop in event.context.block.outwards()
        if event.context.block.root is not loop.root or not is_in_time or event.site in known:
            continue
        if event.subject is UNKNOWN:
            if any("set_epoch" in source.text for source in (facts.source, event.site.source)):
                return True
        elif touches(event.subject):
            return True
    return False


def _sets_a_field(store: Data) -> bool:
    """Whether it is `sampler.epoch = ...` or `sampler.seed = ...`, for all that is known."""
    targets = (each for each in syntax.targets(store.site.node) if type(each) is cst.Attribute)
    names = {target.attr.value for target in targets}
    return bool(names & {"epoch", "seed"} and ordering.loops_around(store))


def _calls_of_set_epoch(facts: Facts) -> dict[Block, list[Data]]:
    calls = (step for step in facts.ops(["call"]) if spelling.method_name(step) == "set_epoch")
    return grouped(calls, lambda step: step.context.block.root)


def _is_once(call: Data, start: Data) -> bool:
    return call.born < start.born and not ordering.loops_around(call)


def _is_of_a_known_sampler(call: Data) -> bool:
    receiver = call.operand
    while receiver is not None and attribute_read(receiver) in _SAMPLER_FIELDS:
        receiver = receiver.operand
    options = [each for each in alternatives(receiver or UNKNOWN) if type(each) is not Const]
    return all(type(each) is Data and each.op.startswith("utils.data.") for each in options)
