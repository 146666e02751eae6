"""Which operations do one thing in training mode and another in eval mode."""

from __future__ import annotations

from gradlint.analysis.torch import zoo
from gradlint.analysis.torch.autograd import Passage
from gradlint.analysis.torch.modules import with_holders
from gradlint.analysis.torch.tables import layers, ops
from gradlint.analysis.trace import options, usual
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.events import Arm
from gradlint.analysis.trace.graph import lineage
from gradlint.analysis.trace.values import Instance, as_int, as_number, is_constant

FOLLOWS_MODE = ops.DROPOUTS.union(ops.INACTIVE_BY_DEFAULT)


def mode_owner(step: Data) -> Instance | None:
    """Return the module whose mode decides what a step computes, if one does."""
    if step.op in FOLLOWS_MODE:
        flag = step.argument(ops.INACTIVE_BY_DEFAULT.get(step.op, 2), "training")
        never_drops = step.op != "rrelu" and is_constant(step.argument(1, "p"), 0)
        return (
            flag.layer if type(flag) is Data and flag.op == "training" and not never_drops else None
        )
    layer = step.layer
    if layer is None:
        return None
    if step.op == "module":
        return layer if zoo.follows_mode(layer) else None
    if step.op == "batch_norm":
        return None if is_constant(layer.store.get("track_running_stats"), False) else layer
    return layer if step.op in layers.DEFAULT_DROPOUT and inner_dropout(layer, step.op) else None


def inner_dropout(layer: Instance, op: str) -> float | None:
    """Return the rate at which a recurrent or attention layer drops, if that is known."""
    for key in ("encoder_layer", "decoder_layer"):
        if key in layer.store:
            inner = layer.store[key]
            return inner_dropout(inner, op) if type(inner) is Instance else None
    if op == "rnn" and (as_int(layer.store.get("num_layers")) or 1) < 2:
        return None  # it drops between layers only
    given = layer.store.get("dropout")
    return layers.DEFAULT_DROPOUT[op] if given is None else as_number(given)


def follower(step: Data) -> Data | None:
    """Return the step itself, or one inside the Module that it calls, if that follows the mode."""
    if type(step.detail) is Passage:
        return step.detail.follows_mode
    return step if mode_owner(step) else None


def first_to_follow(result: Data) -> Data | None:
    """Return a step on the way to a result that follows the mode, if possible one that is on."""
    followers = list(filter(None, map(follower, lineage(result))))
    switched_on = (each for each in followers if not may_be_off(each))
    return next(switched_on, None) or min(followers, key=is_off_by_default, default=None)


def may_be_off(step: Data) -> bool:
    """Whether it drops nothing, or is not there, unless a setting out of sight asks for it."""
    return (step.layer is not None and _may_not_be_built(step.layer)) or is_off_by_default(step)


def is_off_by_default(step: Data) -> bool:
    """Whether the defaults of a constructor or a command line give it no rate, or leave it out."""
    rate = step.argument(1, "p") if step.op in ops.DROPOUTS else None
    if is_constant(usual.default_of(rate), 0) or options.default_number(rate) == 0:
        return True
    places = (step, step.layer) if step.layer else (step,)
    return any(usual.rules_out(each.context.block.known) for each in places)


def _may_not_be_built(layer: Instance) -> bool:
    """Whether its model can be built without it, by a test that no default decides."""
    blocks = layer.context.block.outwards
    shared = set(blocks()).intersection(*(m.context.block.outwards() for m in with_holders(layer)))
    arms = (block for block in blocks() if type(block) is Arm and block not in shared)
    return not all(map(usual.takes, arms))
