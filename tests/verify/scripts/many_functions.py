"""Custom Functions, right and wrong, and faults that hide behind something else."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Function, gradcheck

torch.manual_seed(0)


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def point(*values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def pointwise(value, slope):
    class Pointwise(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return value(x)

        @staticmethod
        def backward(ctx, grad):
            return grad * slope(*ctx.saved_tensors)

    return Pointwise.apply


good_sin = pointwise(torch.sin, torch.cos)
bad_sin = pointwise(torch.sin, lambda x: 1.1 * x.cos())
good_relu = pointwise(torch.relu, lambda x: x > 0)
bad_leaky = pointwise(lambda x: F.leaky_relu(x, 0.1), lambda x: torch.where(x > 0, 1.0, 0.2))

# expect: check=failed gradient=correct causes=kink
gradcheck(good_relu, point(-1, 0, 2))
# The wrong side is only reached by stepping off the kink.
# expect: check=failed gradient=wrong causes=kink,wrong-backward
gradcheck(bad_leaky, point(0, 1, 2))
# expect: check=failed gradient=wrong causes=kink,wrong-backward
gradcheck(lambda x: bad_sin(x.relu()), point(0, 0, 0))
# expect: check=failed gradient=wrong causes=kink,precision,wrong-backward
gradcheck(lambda x: bad_sin(x) + x.relu(), point(0, 0.7, 1.3, dtype=torch.float32))
# expect: check=failed gradient=wrong causes=precision,random,wrong-backward
gradcheck(lambda x: F.dropout(bad_sin(x)), randn(8, dtype=torch.float32))
# expect: check=failed gradient=wrong causes=downcast,wrong-backward
gradcheck(lambda x: bad_sin(x).float(), randn(4))
# expect: check=failed gradient=wrong causes=step-size,wrong-backward
gradcheck(lambda x: torch.cat([bad_sin(x), x.exp() + 1e9]), randn(4))
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(lambda x: bad_sin(x) + 1e9, randn(4))
# expect: check=passed gradient=wrong causes=wrong-backward
gradcheck(bad_sin, randn(4), atol=0.5)
# expect: check=passed gradient=wrong causes=wrong-backward
gradcheck(bad_sin, randn(4, dtype=torch.float32), eps=1e-2, rtol=0.2, atol=1e-3)
# expect: check=passed gradient=correct causes=none
gradcheck(good_sin, randn(4, dtype=torch.float32), eps=1e-2, atol=1e-3)
# expect: check=passed gradient=wrong causes=wrong-backward
gradcheck(lambda x: 1e-6 * bad_sin(x), randn(4))
# expect: check=passed gradient=correct causes=none
gradcheck(lambda x: 1e-6 * good_sin(x), randn(4))
# A wrong Function that the gradient never passes through.
# expect: check=passed gradient=correct causes=none
gradcheck(lambda x: x * (bad_sin(x) > -2), randn(4))
# A neighbouring cut is not the Function's fault.
# expect: check=failed gradient=wrong causes=graph-cut
gradcheck(lambda x: good_sin(x) * x.detach(), randn(4))
# expect: check=failed gradient=wrong causes=graph-cut,wrong-backward
gradcheck(lambda x: bad_sin(x) * x.detach(), randn(4))
# Within rtol.
# expect: check=passed gradient=correct causes=none
gradcheck(pointwise(torch.erf, lambda x: 1.128 * (-x * x).exp()), randn(5))
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(pointwise(torch.erf, lambda x: 1.125 * (-x * x).exp()), point(0.1, -0.3))
# Wrong at exactly one point of a smooth function.
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(pointwise(F.softplus, lambda x: x.sigmoid() * (x != 0)), point(0, 0, 1))
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(pointwise(torch.round, torch.ones_like), randn(4))
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(pointwise(lambda x: (x * 255).round() / 255, torch.ones_like), randn(4))
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(pointwise(torch.sign, lambda x: x.abs() < 1), point(0.3, -0.5, 2))
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(pointwise(torch.clone, lambda x: -0.5), randn(3))
# expect: check=failed gradient=wrong causes=non-finite
gradcheck(pointwise(torch.square, lambda x: 2 * x * x / x), point(0, 1))

# fast_mode overlooks one wrong element among many.
one_off = pointwise(torch.sin, lambda x: x.cos() * (torch.arange(len(x)) != 700))
# expect: check=passed gradient=wrong causes=wrong-backward
gradcheck(one_off, torch.zeros(3000, dtype=torch.float64, requires_grad=True), fast_mode=True)
# expect: check=passed gradient=correct causes=none
gradcheck(good_sin, randn(3000), fast_mode=True)
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(bad_sin, torch.rand(5, dtype=torch.float64, requires_grad=True), fast_mode=True)


def through_float32(x):
    return torch.from_numpy(np.sin(x.detach().numpy().astype(np.float32)).astype(np.float64))


# expect: check=failed gradient=correct causes=downcast
gradcheck(pointwise(through_float32, torch.cos), randn(5))
# expect: check=failed gradient=wrong causes=downcast,wrong-backward
gradcheck(pointwise(through_float32, torch.sin), randn(5))


class Scale(Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        return grad * weight, (grad * x).mean(0)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3))

    def forward(self, x):
        return Scale.apply(x, self.weight)


scaled = Scaled().double()
# Only the parameter's gradient is wrong.
# expect: check=passed gradient=wrong causes=wrong-backward
gradcheck(scaled, randn(2, 3))
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(lambda x, *_: scaled(x), (randn(2, 3), *scaled.parameters()))
single = Scaled()
# expect: check=failed gradient=wrong causes=precision,wrong-backward
gradcheck(lambda x, *_: single(x), (randn(2, 3, dtype=torch.float32), *single.parameters()))
# expect: check=raised gradient=wrong causes=module-dtype,wrong-backward
gradcheck(nn.Sequential(nn.Linear(3, 3), Scaled()), randn(2, 3))
# The wrong gradient is never asked for.
# expect: check=passed gradient=correct causes=none
gradcheck(Scale.apply, (randn(2, 3), randn(3).detach()))


class SinCos(Function):
    @staticmethod
    def forward(x):
        return x.sin(), x.cos(), x.argmax()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, of_sin, of_cos, _):
        return of_sin * ctx.saved_tensors[0].cos()


# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(SinCos.apply, randn(3))
# expect: check=failed gradient=correct causes=precision
gradcheck(lambda x: SinCos.apply(x)[0], randn(3, dtype=torch.float32))


class WithStatistic(Function):
    @staticmethod
    def forward(ctx, x):
        largest = x.max()
        ctx.mark_non_differentiable(largest)
        return 2 * x, largest

    @staticmethod
    def backward(ctx, grad, _):
        return 2 * grad


# expect: check=passed gradient=correct causes=none
gradcheck(WithStatistic.apply, randn(3))
# expect: check=failed gradient=wrong causes=graph-cut
gradcheck(lambda x: torch.mul(*WithStatistic.apply(x)), randn(3))


class Clip(Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.clamp(min=0)


# expect: check=passed gradient=wrong causes=wrong-backward
gradcheck(Clip.apply, randn(3))

complex_point = randn(3, dtype=torch.complex128)
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(pointwise(torch.square, lambda z: 2 * z), complex_point)
# expect: check=passed gradient=correct causes=none
gradcheck(pointwise(torch.square, lambda z: 2 * z.conj()), complex_point)
# expect: check=failed gradient=correct causes=precision
gradcheck(lambda z: torch.fft.fft(z).abs(), randn(4, dtype=torch.complex64))
