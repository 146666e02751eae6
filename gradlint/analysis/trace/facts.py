"""What the analysis hands to the rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import libcst as cst

from gradlint.analysis.syntax import order
from gradlint.analysis.syntax.project import mentions
from gradlint.analysis.syntax.sites import Site
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.classes import Class
from gradlint.analysis.trace.context import Context
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.events import Event
from gradlint.analysis.trace.names import Name
from gradlint.analysis.trace.values import Func, Instance, Seq, Value

if TYPE_CHECKING:
    from gradlint.analysis.syntax.project import Project
    from gradlint.sources.source import Source

T = TypeVar("T")
K = TypeVar("K")


class Return(NamedTuple):
    """One way out of a function. Falling off its end has the definition as its site."""

    site: Site
    live: Value
    # As it was on the way out.
    value: Value
    context: Context


class Assignment(NamedTuple):
    """`owner.name = value`."""

    site: Site
    owner: Instance
    name: str
    value: Value
    context: Context
    # Whether `Module.__init__` is known to have run. Until then nothing can be registered.
    initialised: bool = False


class Save(NamedTuple):
    """A call of `save_for_backward`, with the one that it surely replaces."""

    call: Data
    replaces: Data | None


@dataclass(eq=False)
class CustomFunction:
    """A subclass of `torch.autograd.Function`, after a run of its forward and backward."""

    cls: Class
    forward: Func | None = None
    backward: Func | None = None
    ctx: Instance | None = None
    inputs: list[Data] = field(default_factory=list)
    # Those of forward that `apply` fills, one for each input.
    parameters: list[cst.Param] = field(default_factory=list)
    outputs: list[Return] = field(default_factory=list)
    incoming: list[Data] = field(default_factory=list)
    gradients: list[Return] = field(default_factory=list)
    saves: list[Save] = field(default_factory=list)
    # What backward gets from `saved_tensors`, and the places where it asks.
    restored: list[Data] = field(default_factory=list)
    reads: list[Site] = field(default_factory=list)
    dirty: list[Value] = field(default_factory=list)
    non_differentiable: list[Value] = field(default_factory=list)
    assignments: list[Assignment] = field(default_factory=list)
    # The operations of both methods, in order.
    trace: list[Data] = field(default_factory=list)


@dataclass(eq=False)
class CustomOp:
    """A function under `torch.library.custom_op`, after a run of its body."""

    func: Func
    declaration: cst.Call
    inputs: dict[str, Value] = field(default_factory=dict)
    outputs: list[Return] = field(default_factory=list)
    trace: list[Data] = field(default_factory=list)
    calls: list[Arguments] = field(default_factory=list)


class FunctionUse(NamedTuple):
    """A call of a custom Function: `how` is "apply", "instance" or "forward"."""

    how: str
    function: CustomFunction
    arguments: Arguments
    context: Context
    instance: Instance | None = None


@dataclass(eq=False)
class Gradcheck:
    """A call of `gradcheck` or `gradgradcheck`."""

    call: Data
    # Where to report: the call, or the call of the wrapper that supplies the inputs; then the
    # same for a fault that lies in the function too.
    inputs_site: Site
    site: Site
    func: Value
    inputs: Seq
    # The operations that surely run when `func` is called with the inputs, then all of them.
    certain: list[Data]
    trace: list[Data]


class Observation(NamedTuple):
    """What one run of an expression gave, or what an assignment gave to a variable."""

    site: Site
    value: Value
    context: Context


class Body(NamedTuple):
    """What a summary ran, in order. Its contexts start afresh: they say nothing of a caller's."""

    operations: dict[Data, None]
    events: list[Event]
    applications: list[Application]


class Application(NamedTuple):
    """A call of a Module that a summary answered. Calls that are alike share one `body`."""

    module: Instance
    site: Site
    context: Context
    # The argument that each symbol of the body stands for.
    actual: dict[Data, Value]
    # Each tensor that the body returns, with the node that the caller got for it.
    results: list[tuple[Data, Data]]
    body: Body


class Facts:
    """Everything established about one file."""

    def __init__(self, source: Source, project: Project) -> None:
        self.source = source
        self.project = project
        self._answers: dict[Hashable, Any] = {}
        self.operations: list[Data] = []
        # The definitions, or top-level statements, of this file that ran out of budget.
        self.unfinished: list[Site] = []
        self.gradchecks: list[Gradcheck] = []
        self.functions: list[CustomFunction] = []
        self.function_uses: list[FunctionUse] = []
        # The results of `apply`, those in summaries too. Each has its Function as its `detail`.
        self.applied: list[Data] = []
        self.custom_ops: dict[cst.CSTNode, CustomOp] = {}
        # This file's classes, and the ways out of its functions when they run for all callers.
        self.classes: list[Class] = []
        self.results: dict[cst.CSTNode, list[Return]] = {}
        # For each tensor made in tensor code, the variables then in scope.
        self.in_reach: dict[Data, dict[str, Data]] = {}
        # The expressions that gave a tuple whose origin is marked, such as `saved_tensors`.
        self.sightings: list[tuple[Site, Seq]] = []
        # The effects of the definitions that were run deep, in order.
        self.events: list[Event] = []
        # For each function of this file, the contexts of the calls that were followed.
        self.calls_of: dict[cst.CSTNode, list[Context]] = {}
        # Those outside any summary. `operations` and `events` have nothing of their bodies.
        self.applications: list[Application] = []
        # Kept only for those who ask to `observe`, such as an editor.
        self.observed: list[Observation] | None = None
        # How often each attribute has been set on objects that are not known.
        self.writes: dict[str, int] = {}
        # For each DataLoader, a sample of its dataset.
        self.samples: dict[Data, Value] = {}
        self.modules: list[Instance] = []
        # Contents of lists and dicts, of which any item may have been taken out or passed over.
        self.thinned: list[Value] = []
        # To attributes of Modules.
        self.assignments: list[Assignment] = []
        # Lists, tuples and dicts that a constructor leaves on a Module, with the layers in them.
        self.plain_containers: list[tuple[Assignment, list[Instance]]] = []
        # The names outside the project that are read as attributes, and those that are called.
        self.outside_reads: list[tuple[Name, Site]] = []
        self.outside_calls: list[tuple[Name, Arguments]] = []
        self.imports: list[Site] = []
        # The setting `torch-version`.
        self.torch_version: str | None = None
        # Analyses an imported file as its own check would. That is dear: ask only about a finding.
        self.analyse_other: Callable[[Source], Facts] | None = None

    def ops(self, names: Iterable[str]) -> Iterator[Data]:
        """Yield the operations with one of these names, in this file or reached from it."""
        by_name = self._by_name
        for name in sorted(by_name.keys() & names):
            # A run for all inputs comes before one for a caller's, so that its finding is kept.
            yield from sorted(by_name[name], key=lambda step: step.context.for_one_caller)

    def ops_for_all_inputs(self, names: Iterable[str]) -> Iterator[Data]:
        """As `ops`, without one caller's run of a line of forward that was run for all inputs."""
        steps = [step for step in self.ops(names) if step.context.in_forward_code]
        general = {step.site for step in steps if not step.context.for_one_caller}
        return (s for s in steps if not s.context.for_one_caller or s.site not in general)

    @cached_property
    def _by_name(self) -> dict[str, list[Data]]:
        return grouped(self.operations, lambda step: step.op)

    def once(self, question: Callable[..., T], *given: Any, key: Hashable = None) -> T:
        """Return `question(self, *given)`, which is worked out once for each `key`."""
        if (question, key) not in self._answers:
            self._answers[question, key] = question(self, *given)
        answer: T = self._answers[question, key]
        return answer

    def enclosing(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """Yield the nodes around one of this file, innermost first."""
        return order.enclosing(self.source, node)

    @cached_property
    def sets_default_device(self) -> bool:
        return mentions(self.source.text, "set_default_device", "set_default_tensor_type")

    @property
    def parents(self) -> dict[cst.CSTNode, cst.CSTNode]:
        return order.parents(self.source)

    def runs_of(self, step: Data) -> list[Data]:
        """Return each run of a step's expression: one for all inputs, or one for each caller."""
        return [run for run in self._by_site[step.site] if run.op == step.op]

    def steps_at(self, node: cst.CSTNode) -> list[Data]:
        return self._by_site.get(Site(self.source, node), [])

    @cached_property
    def _by_site(self) -> dict[Site, list[Data]]:
        return grouped(self.operations, lambda step: step.site)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> defaultdict[K, list[T]]:
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return found
