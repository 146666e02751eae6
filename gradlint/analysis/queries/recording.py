"""Evaluation loops that record a graph which no backward uses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python.following import TRANSPARENT
from gradlint.analysis.queries import kept, ordering, sequences, spelling, state, subjects
from gradlint.analysis.queries.kept import Keep
from gradlint.analysis.queries.passes import Pass, Passes, passes
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.project import mentions
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import autograd, effects, modules, uses
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.conditions import identity
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.events import PASS, WITH, Block, Event
from gradlint.analysis.trace.facts import Facts, grouped
from gradlint.analysis.trace.graph import consumers, lineage, reach
from gradlint.analysis.trace.values import Instance, is_constant
from gradlint.sources.source import Source

_SWITCHES = ("no_grad", "inference_mode", "set_grad_enabled")
_HARMLESS_MANAGERS = ("autocast", "tqdm", "trange", "open")
_DIFFERENTIATING = frozenset(("backward", "grad", "step", "requires_grad", "requires_grad_"))


class Recording(NamedTuple):
    """A pass in an evaluation loop, at `site` in this file. `keeper` holds its graph."""

    run: Pass
    site: Site
    loop: Site
    evaluation: Event | None
    keeper: Site | None


class _Repetition(NamedTuple):
    """A loop or a comprehension, the call in it that leads to a pass, and what it keeps."""

    loop: Site
    call: Site
    keeps: list[tuple[Keep, Site]]


def recordings(facts: Facts) -> list[Recording]:
    """Return one for each call, with a keeper if any of its runs has one."""
    return facts.once(_recordings)


def _recordings(facts: Facts) -> list[Recording]:
    seen = passes(facts)
    runs = [run for run in seen.untrained() if run.call.context.records_graph]
    if not runs or _may_switch_recording_off(facts):
        return []
    keeps = grouped(kept.keeps(facts), lambda keep: keep.turn)
    found: dict[Site, Recording] = {}
    for run in runs:
        repetition = _comprehension(seen, run) or _loop(seen, run, keeps)
        if repetition is None:
            continue
        loop, site, near = repetition
        if site in seen.training_sites or _goes_through_models(run, loop):
            continue
        place = site if site.source is facts.source else ordering.place_in_file(facts, run.call)
        if place in found and found[place].keeper:
            continue
        weighted = {step for step in run.steps if _records_weights(step)}
        holding = (at for k, at in near if not weighted.isdisjoint(kept.graph_kept(k, run.call)))
        keeper = next(holding, None)
        if not weighted or (place in found and keeper is None):
            continue
        evaluation = _eval_before(facts, run)
        if evaluation is None and not (keeper and _is_past_training(seen, run)):
            continue
        if site.source is not facts.source and _is_told_elsewhere(facts, run, evaluation):
            continue
        if not is_in_whole_program(facts, run) and not _goes_through_batches(loop):
            continue
        if not _may_need_a_graph(run, loop) and not _may_record_nothing(facts, run):
            found[place] = Recording(run, place, loop, evaluation, keeper)
    return list(found.values())


def _loop(seen: Passes, run: Pass, keeps: Mapping[Block, list[Keep]]) -> _Repetition | None:
    loop = next(iter(ordering.loops_around(run.call)), None)
    if loop is None or loop.site is None or loop in seen.training_in:
        return None
    turns = (b for b in run.call.context.block.outwards() if b.kind == PASS)
    if sequences.goes_through_steps(seen, run, loop):
        # One batch needs all of its steps at once; only an outer loop can pile graphs up.
        turns = (b for b in loop.outwards() if b.kind == PASS)
    near = [(k, kept.site_of(k) or loop.site) for turn in turns for k in keeps.get(turn, ())]
    return _Repetition(loop.site, run.site_in(loop), near)


def _comprehension(seen: Passes, run: Pass) -> _Repetition | None:
    node = uses.comprehension_around(run.call.site)
    if node is None or type(node.for_in.iter) in (cst.List, cst.Tuple):
        return None
    # In a loop over batches, it goes through the views or the parts of one batch.
    for loop in ordering.loops_around(run.call)[:1]:
        backwards = seen.training_in.get(loop, [])
        if all(ordering.loops_around(event)[0] is loop for event in backwards):
            return None
    site = Site(run.call.site.source, node)
    keep = kept.by_comprehension(run.call, run.results, node)
    return _Repetition(site, run.call.site, [(keep, site)])


def _head(loop: Site) -> cst.For | cst.CompFor | None:
    head = loop.node.for_in if isinstance(loop.node, cst.ListComp | cst.DictComp) else loop.node
    return head if isinstance(head, cst.For | cst.CompFor) else None


def _is_told_elsewhere(facts: Facts, run: Pass, evaluation: Event | None) -> bool:
    """A loop in another file is that file's to report, unless it takes this one to see it."""
    if evaluation is not None:
        return evaluation.site.source is not facts.source
    made = run.model.context.calls if type(run.model) is Instance else ()
    return ordering.is_made_elsewhere_too(facts, made, run.call)


def _goes_through_models(run: Pass, loop: Site) -> bool:
    """A loop that goes through models, not through data, keeps little."""
    head, callee = _head(loop), syntax.callee(run.call.site.node)
    return head is not None and any(name.value == callee for name in syntax.variables(head.target))


def _records_weights(step: Data) -> bool:
    is_unknown_model = step.op == "module" and type(step.detail) is not autograd.Passage
    return bool(autograd.weights_of(step)) or (is_unknown_model and step.context.records_graph)


def _may_switch_recording_off(facts: Facts) -> bool:
    """A bare `set_grad_enabled` or `__enter__` outlasts its function; `volatile` once did too."""
    switches = (step for step in facts.ops(["set_grad_enabled"]) if step.dropped)
    users = (user for step in facts.ops(_SWITCHES) for user in step.users)
    is_entered = any(spelling.method_name(user) == "__enter__" for user in users)
    return any(switches) or is_entered or mentions(facts.source.text, "volatile")


def _eval_before(facts: Facts, run: Pass) -> Event | None:
    def sets_mode(event: Event) -> bool:
        if event.kind != effects.MODE:
            return False
        subject = event.subject
        is_above = type(subject) is Instance and run.model in modules.family(subject)
        return is_above or identity(subject) == identity(run.model)

    last = next(ordering.events_before(facts, run.call, sets_mode), None)
    is_eval = last is not None and is_constant(last.value, False)
    return last if last and is_eval and ordering.one_surely_precedes([last], run.call) else None


def _is_past_training(seen: Passes, run: Pass) -> bool:
    """With no `eval()`, it takes the whole program to know that no backward follows."""
    if type(run.model) is not Instance or not is_in_whole_program(seen.facts, run):
        return False
    if any(loop in seen.training_in for loop in ordering.loops_around(run.call)):
        return seen.last_training(run) is not None and not any(map(_is_drawn, run.results))
    if seen.last_training(run) is not None:
        return True
    optimises = mentions(seen.facts.source.text, "backward", "optim")
    return uses.has_learnt_weights(run.model) and not optimises


def _is_drawn(result: Data) -> bool:
    """A policy's rollout is kept for a later loss."""
    used = reach([result], consumers)
    return any(step.op.startswith("distributions.") or step.op == "multinomial" for step in used)


def is_in_whole_program(facts: Facts, run: Pass) -> bool:
    """Whether the file's top level leads to a pass, so that all its callers are in sight."""
    context = run.call.context
    source, node = context.calls[0] if context.calls else run.call.site
    return source is facts.source and order.scope_of(source, node) is source.tree


def _goes_through_batches(loop: Site) -> bool:
    """A loop over scales or time steps may make a loss for a caller that is out of sight."""
    node = _head(loop)
    if node is None:
        return False
    calls = [each for each in syntax.walk(node.iter) if type(each) is cst.Call]
    names = [syntax.dotted(call.func) for call in calls if len(call.args) < 3]
    return not {"range", "zip"}.intersection(names) and type(node.iter) not in (cst.List, cst.Tuple)


def _may_need_a_graph(run: Pass, loop: Site) -> bool:
    # One loop may serve training too, under a test that this run has ruled out.
    nodes = syntax.walk(loop.node)
    if any(type(n) is cst.Attribute and n.attr.value in _DIFFERENTIATING for n in nodes):
        return True
    given = (step for each in run.inputs for step in lineage(each))
    return any(
        step.op == "requires_grad" or step.op in ops.MAKERS and step.requires_grad for step in given
    )


def _may_record_nothing(facts: Facts, run: Pass) -> bool:
    context = run.call.context
    for block in context.block.outwards():
        if block.kind == WITH and block.site and not _is_harmless(block.site.node):
            return True
    for source, node in (run.call.site, *context.calls):
        for around in order.enclosing(source, node):
            if type(around) is cst.FunctionDef and _may_be_wrapped(facts, around):
                return True
            if type(around) is cst.ClassDef and _may_be_driven(around):
                return True
    return _may_be_frozen(facts, run)


def _is_harmless(statement: cst.CSTNode) -> bool:
    assert type(statement) is cst.With
    names = (syntax.callee(item.item) for item in statement.items)
    return all(name.rpartition(".")[2] in _HARMLESS_MANAGERS for name in names)


def _may_be_wrapped(facts: Facts, function: cst.FunctionDef) -> bool:
    names = (syntax.decorator_name(each).rpartition(".")[2] for each in function.decorators)
    if not TRANSPARENT.issuperset(names):
        return True
    if any(caller.no_grad for caller in facts.calls_of.get(function, ())):
        return True
    return _is_called_unrecorded(facts.source, function.name.value)


def _is_called_unrecorded(source: Source, name: str) -> bool:
    for node in syntax.walk(source.tree):
        if type(node) is cst.Call and syntax.dotted(node.func).rpartition(".")[2] == name:
            for around in order.enclosing(source, node):
                parts = getattr(around, "items", None) or getattr(around, "decorators", ())
                if any(mentions(source.code(part), *_SWITCHES) for part in parts):
                    return True
    return False


def _may_be_driven(cls: cst.ClassDef) -> bool:
    """A framework, such as Lightning, calls its hooks under `no_grad`."""
    bases = (syntax.dotted(base.value).rpartition(".")[2] for base in cls.bases)
    return any(base not in ("Module", "object", "ABC") for base in bases)


def _may_be_frozen(facts: Facts, run: Pass) -> bool:
    model = run.model
    if type(model) is not Instance:
        return mentions(facts.source.text, "requires_grad", "requires_grad_", "freeze")
    touches = subjects.touching(set(modules.family(model)))
    freezes = (e for e in facts.events if e.kind == effects.FREEZE)
    if any(not is_constant(e.value, True) and touches(e.subject) for e in freezes):
        return True
    is_trained = any(each.backwards for each in passes(facts).by_model[model])
    return not is_trained and state.may_be_frozen(facts, model, run.call)
