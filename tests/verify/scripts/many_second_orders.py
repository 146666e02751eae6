"""gradgradcheck, and calls that raise."""

import torch
from torch import nn
from torch.autograd import Function, gradcheck, gradgradcheck
from torch.autograd.function import once_differentiable

torch.manual_seed(0)


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def cube(factor=3, decorate=lambda method: method):
    class Cube(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        @decorate
        def backward(ctx, grad):
            return factor * grad * ctx.saved_tensors[0] ** 2

    return Cube.apply


class KeepsIntermediate(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = x.cos()
        return x.sin()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.slope  # culprit


class Legacy(Function):
    def forward(self, x):
        return x


# expect: check=passed gradient=correct causes=none
gradgradcheck(cube(), randn(3))
# expect: check=passed gradient=correct causes=none
gradgradcheck(cube(), randn(3), randn(3))
# expect: check=passed gradient=wrong causes=wrong-backward
gradgradcheck(cube(2), randn(3))
# expect: check=failed gradient=correct causes=precision
gradgradcheck(cube(), randn(3, dtype=torch.float32))
# expect: check=failed gradient=wrong causes=precision,wrong-backward
gradgradcheck(cube(2), randn(3, dtype=torch.float32))
# expect: check=passed gradient=correct causes=none
gradcheck(KeepsIntermediate.apply, randn(3))
# expect: check=failed gradient=wrong causes=wrong-backward
gradgradcheck(KeepsIntermediate.apply, randn(3))
# expect: check=failed gradient=wrong causes=wrong-backward
gradgradcheck(lambda x: KeepsIntermediate.apply(x).exp(), randn(3))
# expect: check=failed gradient=wrong causes=wrong-backward
gradgradcheck(cube(decorate=once_differentiable), randn(3))
# expect: check=failed gradient=wrong causes=graph-cut
gradgradcheck(lambda x: x.sin() * x.detach(), randn(3))
# expect: check=raised gradient=correct causes=module-dtype
gradgradcheck(nn.Sequential(nn.Linear(2, 2), nn.Tanh()), randn(2))
# expect: check=failed gradient=correct causes=precision
gradgradcheck(nn.Sequential(nn.Linear(2, 2), nn.Tanh()), randn(3, 2, dtype=torch.float32))
# expect: check=failed gradient=correct causes=kink
gradgradcheck(lambda x: x.relu() ** 2, torch.zeros(2, dtype=torch.float64, requires_grad=True))
# expect: check=failed gradient=correct causes=downcast
gradgradcheck(lambda x: x.float().sin(), randn(3))
# expect: check=raised gradient=unknown causes=legacy-function
gradgradcheck(Legacy(), randn(3))
# expect: check=raised gradient=unknown causes=legacy-function
gradcheck(lambda x: Legacy()(x), randn(3))


def misshapen(x):
    return x.view(7)  # culprit


# expect: check=raised gradient=unknown causes=error
gradcheck(misshapen, randn(3))
# expect: check=raised gradient=unknown causes=error
gradcheck(torch.sin, randn(3).detach())
# expect: check=raised gradient=unknown causes=error
gradcheck(lambda x: {"loss": x.sum()}, randn(3))
# expect: check=raised gradient=unknown causes=error
gradcheck(Legacy, randn(3))
