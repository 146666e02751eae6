"""Whatever the analysis claims about order and state must hold in every run under torch."""

import itertools
import random
import sys

import pytest

from gradlint.analysis.queries import ordering, state
from gradlint.analysis.torch import effects
from gradlint.analysis.trace.events import ESCAPE, PASS

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

START = """\
model = nn.Sequential(nn.Linear(1, 1), nn.Dropout())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
a, b, mode, weight = given.a, given.b, given.mode, given.weight
scaler = torch.amp.GradScaler("cpu") if a else None
phase = "train" if b else "val"
"""
BACKWARD = "model(torch.ones(1, dtype=model[0].weight.dtype)).backward()"
EFFECTS = [
    *("model.train()", "model.eval()", "model[1].eval()", "model.double()", "model.float()"),
    *("optimizer.zero_grad()", "model.zero_grad()", "optimizer.step()", "scheduler.step()"),
    BACKWARD,
]
TESTS = [
    *(
        "a",
        "not a",
        "b",
        "given.b",
        "a and b",
        "not (a or b)",
        "a or weight is None",
        "given.coin()",
    ),
    *(
        "scaler is None",
        "scaler is not None",
        "phase == 'train'",
        "phase != 'val'",
        "weight is None",
    ),
    *("mode == 'x'", "mode == 'y'", "mode != 'x'", "a == False", "not weight"),
]
RUNS = list(itertools.product([False, True], [False, True], "xyz", [None, 1]))


def block(rng, depth, loops, jumps):
    """Return lines. Each effect is followed by a note of itself, and of the loops' counters."""
    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["effect"] * 2 + ["if", "if", "else", "for", "def"] * (depth > 0))
        if kind == "effect" or (kind == "for" and len(loops) == 2):
            lines.append(f"{rng.choice(EFFECTS)}  #; note([{', '.join(loops)}])")
        elif kind == "for":
            counter = f"i{len(loops)}"
            lines.append(f"for {counter} in {rng.choice(['range(given.two)', '(0, 1)'])}:")
            lines += indent(block(rng, depth - 1, [*loops, counter], ["break", "continue", *jumps]))
        elif kind == "def":
            name = f"f{rng.getrandbits(32)}"
            lines += [
                f"def {name}():",
                *indent(block(rng, depth - 1, loops, ["return"])),
                f"{name}()",
            ]
        else:
            jump = [rng.choice(jumps)] if jumps and rng.random() < 0.3 else []
            lines += [
                f"if {rng.choice(TESTS)}:",
                *indent(block(rng, depth - 1, loops, jumps) + jump),
            ]
            lines += ["else:", *indent(block(rng, depth - 1, loops, jumps))] * (kind == "else")
    return lines


def indent(lines):
    return [f"    {line}" for line in lines]


class Given:
    two = 2

    def __init__(self, values, rng):
        self.a, self.b, self.mode, self.weight = values
        self.coin = lambda: rng.random() < 0.5


def run(text, values, rng):
    """Return, for each effect in order, its line and passes, and the state just after it."""
    seen = {}

    def note(passes):
        weight = names["model"][0].weight
        seen[(sys._getframe(1).f_lineno, *passes)] = {
            "training": names["model"][1].training,
            "dtype": weight.dtype,
            "has gradients": weight.grad is not None,
            "has stepped": names["scheduler"].last_epoch > 0,
        }

    names = {"torch": torch, "nn": torch.nn, "given": Given(values, rng), "note": note}
    exec(text.replace("  #;", ";"), names)
    return seen


def analysed(program, text):
    """Return the facts, and the events under the keys that `run` gives them."""
    facts = program.facts(f"given = read()\n{text}")
    source, numbers, events = facts.source, {}, {}
    above = source.text.count("\n") - text.count("\n")
    for event in facts.events:
        if event.kind != ESCAPE and event.context.block.root is facts.events[0].context.block.root:
            passes = [b for b in event.context.block.outwards() if b.kind == PASS][::-1]
            for each in passes:
                siblings = numbers.setdefault(each.parent, {})
                siblings.setdefault(each, len(siblings))
            line = source.position(source.span(event.site.node)[0]).line - above
            events[(line, *(numbers[each.parent][each] for each in passes))] = event
    return facts, events


def possible_states(facts, event):
    """Return, for each thing that `run` notes, the values that it may have before an event."""
    made = {each.cls.last: each for each in facts.modules}
    steps = (e.subject for e in facts.events if e.kind == effects.STEP)
    scheduler = next((each for each in steps if each.cls.last == "StepLR"), made["Dropout"])
    questions = {
        "training": (made["Dropout"], state.MODE, True, lambda e: e.value.value),
        "dtype": (made["Linear"], [effects.CAST], torch.float32, lambda e: eval(e.value.dotted)),
        "has gradients": (made["Linear"], state.GRADIENTS, False, lambda e: e.kind == "backward"),
        "has stepped": (scheduler, [effects.STEP], False, lambda e: True),
    }
    found = {}
    for name, (thing, kinds, fresh, value_after) in questions.items():
        setters, may_be_fresh = state.state_at(facts, thing, kinds, event)
        found[name] = {*map(value_after, setters), *[fresh] * may_be_fresh}
    return found


@pytest.mark.parametrize("seed", range(4))
def test_generated_programs(program, seed):
    rng = random.Random(seed)
    claims = dict.fromkeys(("never together", "surely before", "known state"), 0)
    for _ in range(12):
        text = START + "\n".join([*block(rng, 3, [], []), f"{BACKWARD}  #; note([])\n"])
        facts, events = analysed(program, text)
        pairs = list(itertools.permutations(events, 2))
        apart = {(a, b) for a, b in pairs if not ordering.can_lead_to(events[a], events[b])}
        sure = {(a, b) for a, b in pairs if ordering.one_surely_precedes([events[a]], events[b])}
        states = {key: possible_states(facts, event) for key, event in events.items()}
        claims["never together"] += sum((b, a) in apart for a, b in apart)
        claims["surely before"] += sum(events[a].context.is_conditional for a, _ in sure)
        claims["known state"] += sum(len(each["training"]) == 1 for each in states.values())
        for values in RUNS:
            seen = run(text, values, rng)
            assert seen.keys() <= events.keys(), text
            order = set(itertools.combinations(seen, 2))
            assert not order & apart, text
            assert {(a, b) for a, b in sure if b in seen} <= order, text
            for before, key in itertools.pairwise(seen):
                assert all(v in states[key][name] for name, v in seen[before].items()), (key, text)
    assert min(claims.values()) > 20, claims


def test_a_scaler_goes_through_its_stages(program):
    lines = [
        "scaler.scale(loss).backward()",
        "scaler.unscale_(optimizer)",
        "scaler.step(optimizer)",
    ]
    start = START.replace(" if a else None", "") + "loss = model(torch.ones(1))\n"
    facts = program.facts(start + "\n".join([*lines, "scaler.update()", "optimizer.zero_grad()"]))
    scaler = facts.events[-2].subject
    stages = [state.state_at(facts, scaler, state.SCALING, each) for each in facts.events[-5:]]
    assert [[event.kind for event in stage.setters] for stage in stages] == [
        [effects.SCALE],
        [effects.SCALE],
        [effects.UNSCALE],
        [effects.STEP],
        [effects.UPDATE],
    ]


def test_a_model_that_unknown_code_gets_is_in_an_unknown_mode(program):
    facts = program.facts(START + "model.eval()\nfit(model)\nmodel(x).backward()")
    setters, may_be_fresh = state.state_at(facts, facts.modules[1], state.MODE, facts.events[-1])
    assert ([event.kind for event in setters], may_be_fresh) == ([ESCAPE], False)
