"""A caught check behaves as torch's own does."""

import importlib
import inspect

import pytest

torch = pytest.importorskip("torch")

from torch.autograd import gradcheck  # noqa: E402
from torch.autograd.gradcheck import GradcheckError  # noqa: E402

from gradlint.verify.running.interception import Interceptor  # noqa: E402
from gradlint.verify.settings import Settings  # noqa: E402


def point():
    return torch.tensor([0.5, 1.5], dtype=torch.float64, requires_grad=True)


def cut(x):
    return x * x.detach()


def test_outcomes_are_kept_and_torch_is_put_back():
    results, code, signature = [], gradcheck.__code__, inspect.signature(gradcheck)
    with Interceptor(Settings(), results.append, carry_on=False).installed():
        assert inspect.signature(gradcheck) == signature
        assert gradcheck(func=torch.sin, inputs=point()) is True
        assert gradcheck(cut, point(), raise_exception=False) is False
        with pytest.raises(GradcheckError, match="mismatch"):
            gradcheck(cut, point())
        with pytest.raises(ValueError, match="require gradient"):
            gradcheck(cut, point().detach(), raise_exception=False)
        with pytest.raises(TypeError, match="epsilon"):
            gradcheck(cut, point(), epsilon=1)
    assert [result.check for result in results] == ["passed", "failed", "failed", "raised"]
    assert gradcheck.__code__ is code
    assert gradcheck(torch.sin, point())
    assert len(results) == 4


def test_second_order_is_one_check(caught):
    module = importlib.import_module("torch.autograd.gradcheck")
    (result,) = caught(lambda: module.gradgradcheck(torch.sin, point()))
    assert result.ok


def test_later_draws_and_statistics_are_those_of_an_uncaught_run(caught):
    def run():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Dropout()).double()
        x = torch.randn(3, 2, dtype=torch.float64, requires_grad=True)
        gradcheck(model, x, raise_exception=False)
        ends.append((torch.rand(3), model.state_dict(), x))

    ends = []
    run()
    assert len(caught(run)) == 1
    torch.testing.assert_close(*ends, rtol=0, atol=0)


def test_library_op_is_blamed(caught):
    @torch.library.custom_op("gradlint_test::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_autograd(lambda ctx, grad: 3 * grad)
    (result,) = caught(lambda: gradcheck(lambda x: twice(x), point()))
    assert (result.gradient, result.causes[0].kind) == ("wrong", "wrong-backward")


@pytest.mark.filterwarnings("ignore")
def test_checkpoints_and_traced_modules(caught):
    from torch.utils.checkpoint import checkpoint

    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh())
    x = point().detach().float().requires_grad_()
    for function in (
        lambda x: checkpoint(model, x, use_reentrant=False),
        torch.jit.trace(model, x),
    ):
        (result,) = caught(lambda function=function: gradcheck(function, x))
        assert (result.gradient, [c.kind for c in result.causes]) == ("correct", ["precision"])
