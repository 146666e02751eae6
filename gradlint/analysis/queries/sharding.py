"""Loaders that give every process of a distributed run the same batches."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import learning, loaders, ordering, spelling
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.bindings import callee_name
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import modules
from gradlint.analysis.torch.tables.namespaces import DISTRIBUTED_SAMPLERS, LOADERS
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.data import Data, leaves
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.names import dotted_name
from gradlint.analysis.trace.values import UNKNOWN, Const, Instance, Value, is_constant, is_none

# Code with one of these words may differ from one process to the next.
_PER_PROCESS = re.compile(r"rank|world|shard|replica|proc_?id|process|getpid", re.IGNORECASE)
_DIVIDING = ("chunk", "split", "tensor_split", "narrow", "scatter", "islice")
_SEEDING = ("manual_seed", "random.manual_seed", "seed")
_TENSOR_DATASETS = ("utils.data.TensorDataset", "utils.data.dataset.TensorDataset")


class Unsharded(NamedTuple):
    loader: Data
    start: Data
    distribute: Event
    seed: Data | None


def unsharded(facts: Facts) -> Iterator[Unsharded]:
    wrappings = learning.events_of(facts, modules.DISTRIBUTE)
    sampled = {step.context.block.root for step in facts.ops(DISTRIBUTED_SAMPLERS)}
    for loader in facts.ops(LOADERS) if wrappings else ():
        options = (loader.argument(3, "sampler"), loader.argument(4, "batch_sampler"))
        options_given = (*options, loader.arguments.keyword("generator"))
        if not all(each is None or is_none(each) for each in options_given):
            continue
        root = loader.context.block.root
        if root in sampled:
            continue
        seeds = [step for step in facts.ops(_SEEDING) if step.context.block.root is root]
        dataset = loader.argument(0, "dataset") or UNKNOWN
        if not _is_whole(dataset) or not all(map(_is_a_common_seed, seeds)) or _reseeds(facts):
            continue
        shuffle = loader.argument(2, "shuffle")
        is_fixed = _is_from_torchvision(dataset) and (
            shuffle is None or is_constant(shuffle, False)
        )
        starts = loaders.training_passes(facts, loader)
        if not starts or any(map(_may_be_divided, starts)) or _is_one_of_several(loader):
            continue
        start = starts[0]
        seed = next((s for s in seeds if _surely_seeds(s, dataset, start)), None)
        for event in wrappings if seed or is_fixed else ():
            if (
                ordering.is_before(event, start)
                and ordering.known_at(loader, event, start) is not None
            ):
                yield Unsharded(loader, start, event, seed)
                break


def _is_a_common_seed(step: Data) -> bool:
    """A rank that is a known number is folded into the seed, so the text is asked too."""
    sites = [step.site, *step.context.calls]
    lines = (line for source in {s.source for s in sites} for line in source.text.splitlines())
    seeding = (line for line in lines if "seed" in line.lower() and "def " not in line)
    if any(map(_PER_PROCESS.search, seeding)):
        return False
    for name in syntax.variables(step.site.node):
        binder = order.binding(step.site.source, name.value, name)
        if type(binder) is cst.Assign and _has_a_process_word(Site(step.site.source, binder)):
            return False
    return _is_common(step.argument(0, "seed"))


def _reseeds(facts: Facts) -> bool:
    """Whether code that is not followed may set a seed for each process."""
    calls = (step for step in facts.ops(["call"]) if "seed" in callee_name(step.site))
    return any(not all(map(_is_common, step.arguments.values())) for step in calls)


def _surely_seeds(seed: Data, dataset: Value, start: Data) -> bool:
    is_in_time = _is_from_torchvision(dataset) or seed.born <= start.born
    return is_in_time and seed.context.block.known <= start.context.block.known


def _is_one_of_several(loader: Data) -> bool:
    return loader.context.is_conditional or any(user.op == "join" for user in loader.users)


def _is_from_torchvision(dataset: Value) -> bool:
    name = callee_name(dataset.site) if type(dataset) is Data else ""
    return name.startswith("torchvision.datasets.")


def _is_whole(dataset: Value) -> bool:
    """Whether it is a map-style dataset that each process builds alike."""
    if type(dataset) is Instance and isinstance(cls := dataset.cls, Class):
        bases = {dotted_name(base).rpartition(".")[2] for base in cls.outside}
        is_plain = (
            bases <= {"Dataset"} and cls.defines("__getitem__") and not cls.defines("__iter__")
        )
        code = "".join(each.source.code(each.node) for each in cls.lineage)
        # Only torch's generator is known to have the same seed.
        if not is_plain or _PER_PROCESS.search(code) or re.search(r"\brandom\b", code):
            return False
        return all(map(_is_common, dataset.arguments.values()))
    if type(dataset) is not Data or dataset.cell is not None:
        return False
    if _is_from_torchvision(dataset):
        return _is_common(dataset.argument(0, "root") or UNKNOWN)
    return dataset.op in _TENSOR_DATASETS and all(map(_is_common, dataset.arguments.values()))


def _is_common(value: Value | None) -> bool:
    """Whether it comes from constants, torch's operations and command-line options alone."""
    pending, seen = leaves(value or UNKNOWN), set()
    while pending:
        each = pending.pop()
        if type(each) is Const:
            if each.site and _has_a_process_word(each.site):
                return False
        elif type(each) is not Data:
            if not dotted_name(each):
                return False
        elif each not in seen:
            seen.add(each)
            if _has_a_process_word(each.site):
                return False
            if each.op == "attribute" and type(each.detail) is tuple and not each.detail[1]:
                continue
            is_drawn_elsewhere = each.op.startswith("numpy.random")
            if is_drawn_elsewhere or not (each.arguments.values() or each.op == "Generator"):
                return False
            if each.op == "call" and spelling.method_name(each) != "manual_seed":
                return False
            pending += (leaf for given in each.arguments.values() for leaf in leaves(given))
            pending += each.options
    return True


def _has_a_process_word(site: Site) -> bool:
    """The whole line counts, since a rank that is a known number is folded away."""
    text = site.source.text
    start, end = site.source.span(site.node)
    line = text[text.rfind("\n", 0, start) + 1 : end] + text[end:].partition("\n")[0]
    return bool(_PER_PROCESS.search(line))


def _may_be_divided(start: Data) -> bool:
    """Whether the function that reads the batches may pick each process's share itself."""
    source = start.site.source
    loop = next((n for n in order.enclosing(*start.site) if type(n) is cst.For), None)
    for node in syntax.walk(loop or source.tree):
        if type(node) is cst.Attribute and node.attr.value in _DIVIDING:
            return True
        is_picking = type(node) is cst.Subscript or type(node) is cst.BinaryOperation
        if is_picking and _PER_PROCESS.search(source.code(node)):
            return True
    return False
