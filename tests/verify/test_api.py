"""`diagnose` and `assert_gradients`, which are also the checks behind an expression."""

import copy
import inspect
import random

import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from gradlint.verify import assert_gradients, diagnose  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Layer(nn.Module):
    def __init__(self, compute, **attributes):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.compute = compute
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.compute(self, x)


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad.detach()


def outline(result):
    return result.check, result.gradient, sorted({cause.kind for cause in result.causes})


PASSED = ("passed", "correct", [])


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 4), nn.Dropout()),
        lambda: nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.GELU()),
        lambda: nn.GRU(3, 2),
        lambda: nn.LazyLinear(2),
        lambda: nn.Linear(3, 2).double(),
        lambda: nn.utils.spectral_norm(nn.Linear(3, 3)),
        lambda: Layer(lambda self, x: {"y": self.linear(x), "index": x.argmax()}),
        lambda: torch.tanh,
    ],
)
def test_sound_models_pass(build):
    result = diagnose(build(), torch.randn(4, 3))
    assert outline(result) == PASSED, result


def test_result_points_at_the_call():
    result, line = diagnose(torch.sin, torch.randn(2)), inspect.currentframe().f_lineno
    assert (result.path, result.line, result.device) == (__file__, line, "cpu")
    assert result.method == "full Jacobian"


def test_a_kink_is_no_fault_of_the_model():
    assert outline(diagnose(torch.relu, torch.zeros(3))) == PASSED


def test_integer_input_leaves_the_parameters_to_check():
    tokens = torch.tensor([0, 2, 1])
    assert outline(diagnose(nn.Embedding(3, 2, padding_idx=0), tokens)) == PASSED
    cut = Layer(lambda self, x: self.linear.weight.detach()[x] + self.linear.bias)
    result = diagnose(cut, tokens)
    assert outline(result) == ("failed", "wrong", ["graph-cut"])
    assert "linear.weight" in result.causes[0].message


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda self, x: F.dropout(self.linear(x)), ("failed", "correct", ["random"])),
        (lambda self, x: self.linear(x).float(), ("failed", "correct", ["downcast"])),
        (lambda self, x: x.sum() * self.table, ("failed", "correct", ["downcast"])),
        (lambda self, x: x @ self.table, ("raised", "correct", ["error"])),
        (lambda self, x: x @ torch.eye(3), ("raised", "correct", ["error"])),
        (lambda self, x: (x + 100).exp().log(), ("failed", "correct", ["non-finite"])),
        (lambda self, x: x.view(5), ("raised", "unknown", ["error"])),
        (lambda self, x: x.argmax(), ("failed", "unknown", [])),
        (
            lambda self, x: x * (x.detach() if self.training else x),
            ("failed", "wrong", ["graph-cut"]),
        ),
    ],
)
def test_faults_of_a_model(compute, expected):
    result = diagnose(Layer(compute, table=torch.eye(3)), torch.randn(2, 3))
    assert outline(result) == expected, result


def test_random_layer_is_named():
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.FractionalMaxPool2d(2, 4), nn.Dropout())
    (cause,) = diagnose(model, torch.randn(1, 1, 7, 7)).causes
    assert "layer `1` (FractionalMaxPool2d)" in cause.message


def test_large_model_uses_projections_and_finds_one_cut_weight():
    def compute(self, x):
        weight = self.wide.weight
        weight = torch.where(self.mask, weight.detach(), weight)
        return self.deep(F.linear(x, weight))

    deep = nn.Sequential(*(m for _ in range(10) for m in (nn.Linear(64, 64), nn.LayerNorm(64))))
    mask = torch.zeros(64, 64, dtype=torch.bool)
    model, x = Layer(compute, wide=nn.Linear(64, 64), deep=deep, mask=mask), torch.randn(2, 64)
    result = diagnose(model, x)
    assert (outline(result), result.method) == (PASSED, "random projections")
    mask[17, 42] = True
    assert "wide.weight[17, 42]" in diagnose(model, x).causes[0].message


@pytest.mark.parametrize(
    ("function", "pattern"), [(Round, "straight-through"), (Reverse, "gradient reversal")]
)
def test_allow_trusts_one_function_and_checks_the_rest(function, pattern):
    name, x = function.__name__, torch.randn(2, 3)
    model = Layer(lambda self, x: function.apply(self.linear(x)).sin())
    (cause,) = diagnose(model, x).causes
    assert pattern in cause.message
    assert f"--allow {name}" in cause.remedy
    allowed = diagnose(model, x, allow=[name])
    assert outline(allowed) == PASSED
    assert name in allowed.notes[0]
    upstream = Layer(lambda self, x: function.apply(self.linear(x) * x.detach()).sin())
    assert outline(diagnose(upstream, x, allow=[name])) == ("failed", "wrong", ["graph-cut"])


def test_allow_trusts_the_cuts_of_one_function():
    def quantise(x):
        return x + (x.round() - x).detach()

    x = torch.randn(4)
    assert diagnose(quantise, x).gradient == "wrong"
    assert outline(diagnose(lambda x: quantise(x).sin(), x, allow="quantise")) == PASSED
    assert diagnose(lambda x: quantise(x) * x.detach(), x, allow="quantise").gradient == "wrong"


def test_assert_gradients_explains():
    assert assert_gradients(nn.Linear(3, 2), (torch.randn(3),)) is None
    with pytest.raises(AssertionError, match=r"(?s)WRONG.*Round\.backward.*help:"):
        assert_gradients(Round, torch.randn(3))


def test_bad_arguments():
    with pytest.raises(TypeError, match="not int"):
        diagnose(3, torch.randn(1))
    with pytest.raises(ValueError, match="'gpu'"):
        diagnose(torch.sin, torch.randn(1), device="gpu")


@pytest.mark.parametrize("fails_midway", [False, True])
def test_everything_is_left_as_it_was(fails_midway):
    numpy = pytest.importorskip("numpy")
    captured, calls = torch.ones(3), []

    def compute(self, x):
        calls.append(None)
        if fails_midway and len(calls) > 12:
            raise KeyboardInterrupt
        self.history.append(x)
        self.latest = x
        captured.add_(1)
        noise = random.random() + numpy.random.rand()
        return F.dropout(self.norm(self.linear(x.mul_(2)))) * captured * noise

    model = Layer(compute, norm=nn.BatchNorm1d(3), history=[])
    model.linear.eval()
    model.linear.weight.grad = grad = torch.ones(3, 3)
    x = torch.randn(4, 3, requires_grad=True)
    before, values = copy.deepcopy(model.state_dict()), x.detach().clone()
    address = model.linear.weight.data_ptr()

    def states():
        return torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[2]

    found = states()
    if fails_midway:
        with pytest.raises(KeyboardInterrupt):
            diagnose(model, x)
    else:
        assert diagnose(model, x).gradient == "correct"
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close((x, captured), (values, torch.ones(3)), rtol=0, atol=0)
    assert model.linear.weight.grad is grad
    assert (x.grad, model.linear.bias.grad, grad.sum()) == (None, None, 9)
    assert (model.training, model.linear.training, model.norm.training) == (True, False, True)
    assert (model.history, hasattr(model, "latest")) == ([], False)
    assert (states(), model.linear.weight.data_ptr()) == (found, address)
    assert torch.get_default_dtype() == torch.float32
    model.linear(x).sum().backward()
    assert x.grad.dtype == torch.float32
