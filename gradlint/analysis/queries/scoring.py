"""Models that give metrics or predictions while they are in training mode."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.queries import learning, ordering, predictions, state, subjects
from gradlint.analysis.queries.passes import Pass, Passes, passes
from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.bindings import full_name
from gradlint.analysis.syntax.project import mentions
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.torch import effects, modes, modules, uses
from gradlint.analysis.torch.tables import ops
from gradlint.analysis.trace.data import Data, tensors_then
from gradlint.analysis.trace.events import Arm, Block
from gradlint.analysis.trace.facts import Facts
from gradlint.analysis.trace.graph import consumers, lineage, reach
from gradlint.analysis.trace.values import Instance, is_constant

# A result is followed through this many steps.
_MAX_USES = 400
_READING = ops.RANKING | ops.TO_PYTHON | ops.SELECTING | {"numpy", "topk", "python.float"}
_METRICS = ("sklearn.metrics.", "torchmetrics.")
_POOLING = ops.JOINING | {"add", "setitem", "join"}
_LOOPS = (cst.For, cst.ListComp, cst.GeneratorExp)


class Scoring(NamedTuple):
    """A pass in training mode: the model is as `training` left it, or else as it was made."""

    run: Pass
    model: Instance
    layer: Data
    training: Pass | None


def in_training_mode(facts: Facts) -> Iterator[Scoring]:
    seen = passes(facts)
    found: set[Site] = set()
    for run in seen.untrained():
        model, place = run.model, ordering.place_in_file(facts, run.call)
        if type(model) is not Instance or place in found:
            continue
        followers = filter(None, map(modes.follower, run.steps))
        layer = next((each for each in followers if not modes.is_off_by_default(each)), None)
        owner = modes.mode_owner(layer) if layer else None
        if layer is None or owner is None:
            continue
        training = seen.last_training(run)
        if not _keeps_its_mode(facts, run, model, owner, training):
            continue
        if _is_an_evaluation(seen, run, model, training) and not _is_sampled(seen, run):
            found.add(place)
            yield Scoring(run, model, layer, training)


def _keeps_its_mode(
    facts: Facts, run: Pass, model: Instance, owner: Instance, training: Pass | None
) -> bool:
    """A `train()` just before the pass is on purpose, so nothing at all may set the mode."""
    sets_mode = state.setting(owner, state.MODE)
    home, root = model.context.block.root, run.call.context.block.root
    if training is None:
        is_new = home is root and not model.symbolic
        modes_set = learning.events_of(facts, effects.MODE)
        earlier = (e for e in modes_set if ordering.is_before(e, run.call))
        if not is_new or any(map(sets_mode, earlier)):
            return False
        return not any(ordering.events_before(facts, run.call, sets_mode))
    if any(ordering.events_between(facts, training.call, run.call, sets_mode)):
        return False
    changes = [e for e in learning.events_of(facts, effects.MODE) if sets_mode(e)]
    restored = [e for e in changes if is_constant(e.value, True) and e.subject is model]
    for event in (event for event in changes if not is_constant(event.value, True)):
        if event.context.block.root is root:
            if not ordering.can_lead_to(event, run.call):
                continue
            later = [each for each in restored if ordering.is_before(event, each)]
            if not ordering.one_surely_precedes(later, run.call, given=event):
                return False
        elif event.context.block.root is home and not ordering.one_surely_precedes(
            restored, run.call
        ):
            return False
    return True


def has_modes_set(facts: Facts, model: Instance) -> bool:
    """Whether some code sets the mode of a part, which `train()` on the whole would undo."""
    touches = subjects.touching(set(modules.family(model)))
    events = (e for e in learning.events_of(facts, effects.MODE) if e.subject is not model)
    return any(touches(event.subject) for event in events)


def _is_an_evaluation(seen: Passes, run: Pass, model: Instance, training: Pass | None) -> bool:
    facts = seen.facts
    used = list(islice(reach(run.results, consumers), _MAX_USES))
    # Teachers and targets feed a loss.
    if len(used) == _MAX_USES or any(step.op in ("backward", "grad") for step in used):
        return False
    # A spread is asked of samples. That of scores is one over seeds or folds.
    if any(step.op in ("std", "var") for step in reach(run.results, _short_of_a_score)):
        return False
    own = set(run.steps)
    used = [step for step in used if step not in own]
    is_scored = any(map(_is_a_metric, used))
    is_read = any(step.op in _READING for step in used)
    records_graph = run.call.context.records_graph
    if records_graph and not is_read:
        return False
    loops = ordering.loops_around(run.call)
    if any(loop in seen.training_in for loop in loops):
        is_trained = any(each.backwards for each in seen.by_model[model])
        is_scored = is_scored or predictions.are_gathered(seen, run, used)
        return is_trained and is_scored and not _is_in_a_step(seen, run, loops[0])
    if training is not None:
        is_scored = is_scored or predictions.are_gathered(seen, run, used)
        return is_scored or (is_read and not _repeats_the_training_loss(run, training, used))
    if not uses.has_learnt_weights(model) or mentions(facts.source.text, "pytest", "unittest"):
        return False
    if facts.once(_optimises):
        # Code that is not followed may be training it.
        events = (event for loop in loops for event in ordering.events_in(facts, loop))
        is_stepped = any(event.kind in (effects.STEP, effects.CLEAR) for event in events)
        return (is_scored or is_read) and not records_graph and not is_stepped
    keeps = (event.value for event in facts.events if event.kind == uses.KEEP)
    is_kept = any(not {*run.results, *used}.isdisjoint(tensors_then(value)) for value in keeps)
    return is_read or is_scored or is_kept


def _short_of_a_score(step: Data) -> list[Data]:
    return [] if step.op in ("item", "python.float") or _is_a_metric(step) else consumers(step)


def _repeats_the_training_loss(run: Pass, training: Pass, used: list[Data]) -> bool:
    """Whether it only reads the loss that a model gives for the batch that it was trained on."""
    is_a_number = all(step.op == "item" for step in used if step.op in _READING)
    ours, theirs = ([n.value for n in syntax.variables(e.call.site.node)] for e in (run, training))
    is_same = ours == theirs
    is_once = not ordering.loops_around(run.call)
    return is_a_number and is_same and is_once and run.call.context.records_graph


def _optimises(facts: Facts) -> bool:
    return mentions(facts.source.text, "backward", "zero_grad", "optim")


def _is_a_metric(step: Data) -> bool:
    if step.op == "eq" or step.op in ops.ELEMENTWISE_LOSSES:
        return True
    source, node = step.site
    if step.op != "call" or type(node) is not cst.Call:
        return False
    if len(node.args) > 1 and any(user.op == "item" for user in step.users):
        return True  # a criterion that is not known
    return full_name(source, syntax.dotted(node.func)).startswith(_METRICS)


def _is_in_a_step(seen: Passes, run: Pass, loop: Block) -> bool:
    """Whether a pass goes with each batch of a training loop, rather than with each epoch."""
    backwards = seen.training_in.get(loop, [])
    own = [event for event in backwards if ordering.loops_around(event)[0] is loop]
    if not own:
        return False
    assert loop.site is not None
    given = {s for each in run.inputs for s in islice(lineage(each), _MAX_USES)}
    batch = {step for step in given if loop in ordering.loops_around(step)}
    if any(not batch.isdisjoint(seen.backwards[event]) for event in own):
        return True
    if type(loop.site.node) is not cst.For:
        return True
    if _counts(loop.site.node.iter):
        return False
    # A test such as `step % 100 == 0` sets a pass on other data apart.
    names = {name.value for name in syntax.variables(loop.site.node.target)}
    takes_batch = any(name.value in names for name in syntax.variables(run.site_in(loop).node))
    arms = (b.site.node for b in run.call.context.block.outwards(loop) if type(b) is Arm and b.site)
    tests = (node for arm in arms if type(arm) is cst.If for node in syntax.walk(arm.test))
    return takes_batch or not any(type(node) is cst.Modulo for node in tests)


def _counts(items: cst.BaseExpression) -> bool:
    calls = (node for node in syntax.walk(items) if type(node) is cst.Call)
    return any(syntax.dotted(call.func).rpartition(".")[2] in ("range", "trange") for call in calls)


def _is_sampled(seen: Passes, run: Pass) -> bool:
    """Whether a loop that only counts makes the same call again and again."""
    training = {loop.site.node for loop in seen.training_in if loop.site}
    for source, node in (run.call.site, *run.call.context.calls):
        for loop in order.enclosing(source, node):
            is_counting = isinstance(loop, _LOOPS) and loop not in training and _only_repeats(loop)
            if is_counting and not (_takes_new_data(node, loop) and _is_scored_at_once(run)):
                return True
    return False


def _takes_new_data(call: cst.CSTNode, loop: cst.CSTNode) -> bool:
    """Whether a call is given what a function has fetched in the same pass, as `next(batches)`."""
    fetches = (s for s in syntax.walk(loop) if type(s) is cst.Assign and _is_a_fetch(s.value))
    before = (each for each in fetches if call not in syntax.walk(each))
    fetched = {syntax.dotted(target) for each in before for target in syntax.targets(each)}
    return any(name.value in fetched for name in syntax.variables(call))


def _is_a_fetch(value: cst.BaseExpression) -> bool:
    return type(value) is cst.Call and type(value.func) is cst.Name


def _is_scored_at_once(run: Pass) -> bool:
    """Samples are pooled before they are scored."""

    def alone(step: Data) -> Iterator[Data]:
        return (each for each in consumers(step) if each.op not in _POOLING)

    return any(map(_is_a_metric, islice(reach(run.results, alone), _MAX_USES)))


def _only_repeats(loop: cst.For | cst.ListComp | cst.GeneratorExp) -> bool:
    head, body = (loop, loop.body) if isinstance(loop, cst.For) else (loop.for_in, loop.elt)
    if not _counts(head.iter):
        return False
    # A counter may number the results, as in `samples[i] = model(x)`.
    stored = {n for s in syntax.walk(body) for t in syntax.targets(s) for n in syntax.walk(t)}
    read = {name.value for name in syntax.variables(body) if name not in stored}
    return syntax.dotted(head.target) not in read
