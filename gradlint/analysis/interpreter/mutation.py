"""Changes in place, and what is forgotten when a value goes to code that is not followed."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from gradlint.analysis.data import ARRAY, INPUT, TENSOR, Data, current
from gradlint.analysis.flow import first_version, reach, viewed
from gradlint.analysis.interpreter.joins import bag
from gradlint.analysis.pytorch import modules
from gradlint.analysis.sites import Site
from gradlint.analysis.store import Store
from gradlint.analysis.tables import ops
from gradlint.analysis.values import (
    CONTENT,
    ORIGINAL,
    UNKNOWN,
    Instance,
    Map,
    Method,
    Partial,
    Ref,
    Seq,
    Value,
)

if TYPE_CHECKING:
    from gradlint.analysis.interpreter.machine import Machine

_MAX_DEPTH = 4
_MAX_ALIASES = 32
_SHARING = ops.VIEWS | ops.MOVES | ops.SPLITS | {"getitem", "move", "join", "escape", "Tensor"}


def replace_version(m: Machine, target: Data, version: Data) -> None:
    """Make `version` what every name for `target` now stands for."""
    if target.cell is None:
        target.cell = Store({CONTENT: target, ORIGINAL: target})
        target.cell.born = target.born
    version.cell = target.cell
    m.trail.write(target.cell, CONTENT, version)


def change_in_place(m: Machine, target: Data, version: Data, *, values: bool = True) -> None:
    """Record a change. One to the `values` also reaches the tensor that this is a view of."""
    version.in_place = values
    replace_version(m, target, version)
    original = first_version(target)
    if _facts(target) != _facts(version):
        _weaken_aliases(m, target, version)
    for option in original.options:
        if type(option) is Data:
            _forget(m, option, version.site)
    base = viewed(original) if values else None
    if base is not None:
        through = m.derive("write_through", version.site, base, version, kind=base.kind)
        base = through.operand or base
        through.resemble(base)
        through.requires_grad = base.requires_grad or None
        change_in_place(m, base, through)


def _facts(data: Data) -> tuple[object, ...]:
    return data.dtype, data.rank, data.shape, data.requires_grad


def _may_share(data: Data) -> bool:
    """Whether it may be its operand itself, or a view of it."""
    if data.in_place or data.op in ("requires_grad", "set_data"):
        return False
    if data.op in ops.CASTS or data.op == "as_tensor":
        source = data.operand
        return source is not None and len({data.dtype, source.dtype} - {None}) <= 1
    return data.op in _SHARING


def _weaken_aliases(m: Machine, target: Data, version: Data) -> None:
    """Forget, for the tensors that may be the same object, what a change has made untrue."""

    def related(data: Data) -> Iterator[Data]:
        yield from (
            user for user in data.users[-_MAX_ALIASES:] if _may_share(user) and data in user.inputs
        )
        yield from (
            user for user in data.users[-_MAX_ALIASES:] if user.cell is data.cell is not None
        )
        yield first_version(data)
        if _may_share(data):
            yield from data.inputs

    found = islice(reach([target], related), _MAX_ALIASES)
    for alias in dict.fromkeys(map(current, found)):
        if alias is version or type(alias) is not Data or alias.kind != TENSOR:
            continue
        weaker = m.derive("escape", version.site, alias, kind=TENSOR)
        weaker.resemble(alias)
        if target.dtype != version.dtype:
            weaker.dtype = None
        if (target.rank, target.shape) != (version.rank, version.shape):
            weaker.rank = weaker.shape = None
        if target.requires_grad == version.requires_grad:
            weaker.requires_grad = alias.requires_grad
        if _facts(weaker) != _facts(alias):
            replace_version(m, alias, weaker)


def _forget(m: Machine, data: Data, site: Site) -> None:
    """The tensor may have been filled, or made to require grad."""
    now = current(data)
    assert type(now) is Data
    nothing_to_lose = now.op == "escape" or now.flags & INPUT or now.kind not in (TENSOR, ARRAY)
    if nothing_to_lose:
        return
    version = m.derive("escape", site, now, kind=now.kind)
    version.resemble(now)
    version.requires_grad = now.requires_grad or None
    replace_version(m, now, version)


def escape(m: Machine, value: Value, site: Site, depth: int = _MAX_DEPTH) -> None:
    """Forget what unknown code could change about a value."""
    if depth == 0:
        return
    inner: tuple[Value, ...] = ()
    if type(value) is Data:
        _forget(m, value, site)
        inner = value.options
    elif type(value) is Ref:
        value.escaped = True
        content = current(value)
        if type(content) is Seq:
            inner = content.items
            m.set_content(value, bag(content.kind, (*inner, UNKNOWN)))
        elif type(content) is Map:
            inner = content.items
            m.set_content(value, Map({}, bag("dict", (*inner, UNKNOWN)).items, exact=False))
    elif type(value) is Seq or type(value) is Map:
        inner = value.items
    elif type(value) is Instance:
        value.escaped = True
        modules.forget_state(m, value, site)
    elif type(value) is Method:
        inner = (value.receiver,)
    elif type(value) is Partial:
        inner = value.positional
    for item in inner:
        escape(m, item, site, depth - 1)
