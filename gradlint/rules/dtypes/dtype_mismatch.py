from collections.abc import Iterator

from gradlint.analysis.queries import blame, dtype_meetings, half
from gradlint.analysis.queries.dtype_meetings import MIXED, NO_FLOAT, ROUNDED, Mismatch
from gradlint.analysis.syntax.sites import Evidence
from gradlint.analysis.trace.facts import Facts
from gradlint.rules.base import Diagnostic, Rule
from gradlint.rules.repairs import converting


class DtypeMismatch(Rule):
    """Dtypes that the program brings together, and that torch rejects or silently rounds.

    ## Why it matters
    Layers and matrix products do not promote. They raise on NumPy's float64, on integers, and on
    a float32 tensor in a model that is cast. So do float class indexes, and integer targets of a
    binary loss. A float32 buffer in a float64 forward raises nothing: it rounds, and a gradcheck
    then fails. In a float16 model, a constant such as `-1e9` does not fit.

    ## Example
    ```python
    features = torch.from_numpy(np.random.rand(8, 4))
    nn.Linear(4, 2)(features)
    ```

    ## Use instead
    ```python
    nn.Linear(4, 2)(features.float())
    ```

    ## Silent on
    - Ops that promote, autocast, and a cast on the way. For half precision, any `with` that may
      wrap autocast.
    - A choice among losses or models, if one of them takes the dtype.
    - Class probabilities as the target, or a float target whose rank is not known.
    - Half-precision input to a float32 norm layer.
    - A model that is handed to code that is not followed, or has a forward pre-hook, and a
      default dtype that may be set.
    - Code under an undecided test with one of the words amp, bf16, bfloat16, double, dtype,
      float, fp16, half and precision.
    - A cast under a test of a tensor's own dtype, as in `if x.dtype == torch.half`.
    - Later uses of a tensor at which the run has already raised.
    - The inputs and weights of a gradcheck: [GRD101](GRD101.md) and [GRD102](GRD102.md).
    - Code that nothing casts: [GRD302](GRD302.md), [GRD304](GRD304.md) and [GRD311](GRD311.md).

    ## Fix
    Unsafe: casts the argument at fault, if every run of that call needs the same cast and
    the function around it has no other callers, not even by way of `globals()`, `getattr` or
    `eval`. A factory, a plain attribute or a constant in a model gets the fix of GRD302, GRD304 or
    GRD311.
    """

    code = "GRD309"
    name = "dtype-mismatch"
    gives_way_to = ("GRD102", "GRD301")

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        seen = set()
        every = dtype_meetings.mismatches(facts)
        for fault in every:
            found = blame.blame(facts, fault.use, fault.wrong, fault.other)
            if found is None or found.culprit in seen or dtype_meetings.is_an_echo(fault, every):
                continue
            seen.add(found.culprit)
            message, remedy = _words(fault)
            is_constant = fault.wrong.cause is fault.use.step
            given = fault.dtype if is_constant else fault.wanted
            own = Evidence(fault.wrong.cause.site, f"{fault.dtype} from here")
            yield self.finding(
                found.site,
                message,
                remedy=remedy,
                evidence=[
                    None if is_constant else own,
                    Evidence(fault.other.cause.site, f"{given} from here") if fault.other else None,
                    Evidence(fault.use.step.site, "they meet here" if fault.other else "used here"),
                ],
                fix=converting.cast(facts, fault, found, every),
                replaces="GRD311" if is_constant else _latent_code(found),
            )


def _words(fault: Mismatch) -> tuple[str, str]:
    step = fault.use.step
    wrong = f"{blame.name_of(fault.wrong, fault.use)} is {fault.dtype}"
    other = blame.name_of(fault.other, fault.use) if fault.other else ""
    if fault.how == MIXED:
        return f"{wrong}, and meets {other}, which is {fault.wanted}", "give both one dtype"
    if fault.how == ROUNDED:
        return f"{wrong}, and rounds {other}, which is float64", "give it the input's dtype"
    if lost := half.lost_constant(step):
        return f"{wrong}: {lost.number:g} {lost.effect}", "take the limit from torch.finfo(x.dtype)"
    if fault.how == NO_FLOAT:
        return f"{wrong}, where {step.op} needs floats", "cast it, as with .float()"
    return f"{wrong}, where {step.op} needs int64 indexes", "cast it with .long()"


def _latent_code(found: blame.Blame) -> str:
    return "GRD304" if found.attribute else "GRD302" if found.factory else ""
