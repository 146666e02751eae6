"""Running the project's own functions."""

from __future__ import annotations

from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import libcst as cst

from gradlint.analysis import syntax
from gradlint.analysis.python import calls, expressions, instances, joins, mutation, statements
from gradlint.analysis.python.budget import MAX_DEPTH
from gradlint.analysis.python.machine import Frame
from gradlint.analysis.python.truth import mode_flag
from gradlint.analysis.syntax.bindings import import_table
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace import conditions
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.context import DEMANDED, Context
from gradlint.analysis.trace.data import MODE, PROBABILITY, Data, data_in
from gradlint.analysis.trace.events import CALL, ESCAPE, Block, Branch
from gradlint.analysis.trace.scopes import Scope
from gradlint.analysis.trace.store import Region
from gradlint.analysis.trace.values import NONE, UNKNOWN, Func, Instance, Map, Seq, Value

if TYPE_CHECKING:
    from gradlint.analysis.python.machine import Machine

# They leave a function's arguments and result as they are.
TRANSPARENT = frozenset(
    """staticmethod classmethod property cached_property abstractmethod override final wraps cache
    lru_cache fixture parametrize skip skipif skipIf skipUnless xfail expectedFailure
    function""".split()  # noqa: SIM905
)


def decorators(func: Func) -> frozenset[str]:
    """Return the last names of a function's decorators."""
    if func.decorators is None:
        nodes = func.node.decorators if type(func.node) is cst.FunctionDef else ()
        names = map(syntax.decorator_name, nodes)
        imports = import_table(func.source) if nodes else {}
        func.decorators = frozenset(imports.get(n, n).rpartition(".")[2] for n in names)
    return func.decorators


def size(func: Func) -> int:
    memo, key = func.source.memo, (func.node, "size")
    if key not in memo:
        body = func.node.body.body if isinstance(func.node, cst.FunctionDef) else ()
        memo[key] = 1 + sum(1 for _ in syntax.statements(body))
    return int(memo[key])


def may_follow(m: Machine, func: Func, site: Site) -> bool:
    """Whether a call can be followed. If so, its cost is taken from the budget."""
    if func.node in m.running:
        return False
    if not all(name in TRANSPARENT or m.library.is_transparent(name) for name in decorators(func)):
        return False
    if len(m.running) > MAX_DEPTH:
        m.budget.ran_out = True
        return False
    return m.budget.allows(site.node, func.node, size(func))


def is_followed(m: Machine, func: Func, arguments: Arguments) -> bool:
    matters = m.deep or func.source is m.checked or m.is_worth_following(func, arguments)
    return matters and not refuses(func, arguments) and may_follow(m, func, arguments.site)


def refuses(func: Func, arguments: Arguments) -> bool:
    """Whether the call raises TypeError, so that the body never runs."""
    if not arguments.complete or not decorators(func) <= TRANSPARENT:
        return False
    declared, count = func.node.params, len(arguments.positional)
    positional = syntax.positional_parameters(func.node)
    if count > len(positional) and type(declared.star_arg) is not cst.Param:
        return True
    left = {p.name.value: p.default for p in (*positional[count:], *declared.kwonly_params)}
    if declared.star_kwarg is None and not arguments.keywords.keys() <= left.keys():
        return True
    return any(default is None and name not in arguments.keywords for name, default in left.items())


def call(m: Machine, func: Func, arguments: Arguments) -> Value:
    if is_followed(m, func, arguments):
        return follow(m, func, arguments)
    m.library.called(func, arguments, None)
    receiver = arguments.positional[0] if arguments.positional and func.owner else UNKNOWN
    if type(receiver) is Instance:
        instances.forget_assignments(m, receiver, syntax.function_name(func.node))
    if func.node not in m.running:
        mutation.may_have_run(m, func, arguments.site)
    elif type(receiver) is Instance and _only_recurses_on_self(func):
        arguments = arguments.replace(arguments.positional[1:])
    return calls.opaque_call(m, arguments)


def _only_recurses_on_self(func: Func) -> bool:
    """Whether a method uses its object for nothing but calling itself, and so cannot change it."""
    first = [each.name.value for each in syntax.positional_parameters(func.node)[:1]]
    nodes = list(syntax.walk(func.node.body))
    itself = ".".join([*first, syntax.function_name(func.node)])
    recursions = sum(type(n) is cst.Call and syntax.dotted(n.func) == itself for n in nodes)
    uses = sum(type(n) is cst.Name and n.value in (*first, "super") for n in nodes)
    return 0 < recursions == uses


def follow(m: Machine, func: Func, arguments: Arguments) -> Value:
    site, effects = arguments.site, m.effects
    context = m.context.within(Block(CALL, m.context.block, site))
    context.calls += (site,)
    m.library.called(func, arguments, context)
    m.callers.append(arguments)
    frame = run(m, func, bind_arguments(m, func, arguments), context, keeps_changes=True)
    m.callers.pop()
    if func.source is m.checked:
        m.facts.calls_of.setdefault(func.node, []).append(context)
        if not frame.pruned:
            m.covered.add(func.node)
    if frame.yields is not None and m.effects != effects:
        m.emit(ESCAPE, UNKNOWN, site)  # a generator's effects come later than they were recorded
    result = result_of(m, frame, site)
    if type(result) is Instance and site.source is m.checked:
        result.returned_by = result.returned_by or site
    return result


def result_of(m: Machine, frame: Frame, site: Site) -> Value:
    if frame.yields is not None:
        return joins.bag("generator", frame.yields)
    returns = frame.returns
    if len(returns) == 1:
        return returns[0].live
    result = joins.join(m, [each.live for each in returns], site)
    if type(result) is Data and result.site is site:
        blocks = (b for each in returns for b in each.context.block.outwards(m.context.block))
        if any(type(block) is Branch and mode_flag(block.reads) for block in blocks):
            result.flags |= MODE
        if any(type(each.live) is Data and each.live.range == PROBABILITY for each in returns):
            _note_ways_out(m, result, frame)
    return result


def _note_ways_out(m: Machine, result: Data, frame: Frame) -> None:
    """Record which test chose each result, so that a later test of the same thing picks it."""
    tests = [each.context.block.known - m.context.block.known for each in frame.returns]
    if all(conditions.assuming(one, other) is None for one, other in combinations(tests, 2)):
        ways = zip(tests, frame.returns, strict=True)
        result.cases = tuple((partial(conditions.all_of, test), way.live) for test, way in ways)


def mark_results(m: Machine, frame: Frame, op: str) -> None:
    """Add a step that uses what a function returns."""
    for result in frame.returns:
        value = result.value
        held = value.arguments.values() if type(value) is Instance else [value]
        m.derive(op, result.site, *held).context = result.context


def run(
    m: Machine, func: Func, bound: dict[str, Value], context: Context, *, keeps_changes: bool
) -> Frame:
    """Run a body. Without `keeps_changes`, the state afterwards is that of an arbitrary exit."""
    names = decorators(func)
    context.func = func
    for name in names:
        m.library.entered(name, context)
    if "xfail" in names or "expectedFailure" in names:
        context.expects_error = DEMANDED
    parent: Scope | None = func.scope
    while parent is not None and parent.owner is not None:
        parent = parent.parent  # methods do not see their class's body
    region = Region(m.trail) if keeps_changes else None
    scope = Scope(func.source, m.trail.store(), parent)
    scope.store.update(bound)
    frame = Frame(func, region)
    frame.receiver = next(iter(bound.values()), UNKNOWN)
    saved = m.scope, m.context, m.frame
    m.scope, m.context, m.frame = scope, context, frame
    m.running.append(func.node)
    node = func.node
    try:
        if isinstance(node, cst.Lambda):
            statements.leave(m, expressions.evaluate(m, node.body), m.site(node.body))
        elif statements.run_block(m, node.body.body):
            statements.leave(m, NONE, m.site(node))
    finally:
        m.running.pop()
        m.scope, m.context, m.frame = saved
    if region is not None:
        for outcome in region.outcomes:
            for slot in [slot for slot, (store, _) in outcome.items() if store is scope.store]:
                del outcome[slot]
        joins.merge(m, region, Site(func.source, node))
    return frame


def bind_arguments(m: Machine, func: Func, arguments: Arguments) -> dict[str, Value]:
    parameters = func.node.params
    positional = syntax.positional_parameters(func.node)
    keywords = dict(arguments.keywords)
    bound: dict[str, Value] = {}
    for index, parameter in enumerate([*positional, *parameters.kwonly_params]):
        name, by_position = parameter.name.value, index < len(positional)
        if by_position and index < len(arguments.positional):
            bound[name] = arguments.positional[index]
        elif name in keywords:
            bound[name] = keywords.pop(name)
        elif by_position and arguments.loose is not None:
            bound[name] = _any_loose(m, arguments)
        elif arguments.open_keywords or parameter.default is None:
            bound[name] = UNKNOWN
        else:
            bound[name] = default_of(m, func, parameter)
    if isinstance(parameters.star_arg, cst.Param):
        rest = tuple(arguments.positional[len(positional) :])
        loose = arguments.loose
        star = Seq("tuple", rest) if loose is None else joins.bag("tuple", (*rest, *loose))
        bound[parameters.star_arg.name.value] = star
    if parameters.star_kwarg is not None:
        entries: dict[object, Value] = dict(keywords.items())
        unknown = arguments.open_keywords
        content = Map(entries, (UNKNOWN,) * unknown, exact=not unknown)
        bound[parameters.star_kwarg.name.value] = m.new_list(content)
    return bound


def _any_loose(m: Machine, arguments: Arguments) -> Value:
    held = [data for value in arguments.loose or () for data in data_in(value)]
    return m.derive("call", arguments.site, *held) if held else UNKNOWN


def default_of(m: Machine, func: Func, parameter: cst.Param) -> Value:
    if parameter.default is None:
        return UNKNOWN
    scope = m.scope
    m.scope = func.scope
    try:
        if type(parameter.default) is cst.Call:
            with m.elsewhere(func.scope):
                return expressions.evaluate(m, parameter.default)
        return expressions.evaluate(m, parameter.default)
    finally:
        m.scope = scope
