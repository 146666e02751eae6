"""Functions and hooks that write where they should not, or keep state."""

import torch
from torch import nn
from torch.autograd import Function, gradcheck

torch.manual_seed(0)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


class ScalesGradientInPlace(Function):
    @staticmethod
    def forward(ctx, x):
        return 3 * x

    @staticmethod
    def backward(ctx, grad):
        return grad.mul_(3)  # culprit


# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(lambda x: x.sin() + ScalesGradientInPlace.apply(x), randn(3))


class Dirty(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad  # culprit


# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(lambda x: Dirty.apply(x.sin()), randn(3))


class Undeclared(Function):
    @staticmethod
    def forward(ctx, x):
        return x.mul_(2).clone()  # culprit

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


def reuses(x):
    y = x + 1
    return Undeclared.apply(y) + y


# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(reuses, randn(3))


class SavesOnClass(Function):
    @staticmethod
    def forward(ctx, x):
        SavesOnClass.x = x.clone()
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * SavesOnClass.x


# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(lambda x: SavesOnClass.apply(SavesOnClass.apply(x)), randn(3))


class Redraws(Function):
    @staticmethod
    def forward(ctx, x):
        return x * (torch.rand_like(x) > 0.5)

    @staticmethod
    def backward(ctx, grad):
        return grad * (torch.rand_like(grad) > 0.5)


# expect: check=failed gradient=wrong causes=random,wrong-backward
gradcheck(Redraws.apply, randn(8))


class KeepsMask(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mask = torch.rand_like(x) > 0.5
        return x * ctx.mask

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.mask


# expect: check=failed gradient=correct causes=random
gradcheck(KeepsMask.apply, randn(8))


class AssumesContiguous(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 2 * grad * x.as_strided(x.shape, (x.shape[1], 1))


# expect: check=passed gradient=correct causes=none
gradcheck(AssumesContiguous.apply, randn(2, 3))
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(AssumesContiguous.apply, randn(3, 2).t())
# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(AssumesContiguous.apply, randn(3, 4)[:, ::2])


def hooked(x):
    y = x.sin()
    y.register_hook(lambda grad: grad if grad is None else grad / 2)  # culprit
    return y + 1


# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(hooked, randn(3))

layer = nn.Linear(2, 2).double()
layer.weight.register_hook(lambda grad: grad * 0)  # culprit
# expect: check=passed gradient=wrong causes=wrong-backward
gradcheck(layer, randn(2))

watched = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
watched[1].register_full_backward_hook(lambda *_: None)
# expect: check=failed gradient=correct causes=precision
gradcheck(watched, torch.randn(3, 2, requires_grad=True))

# expect: check=raised gradient=unknown causes=error
gradcheck(nn.ReLU(inplace=True), randn(3))
# expect: check=failed gradient=correct causes=error
gradcheck(lambda x: x.mul_(2).sin(), randn(3) * 1)


class TooFew(Function):
    @staticmethod
    def forward(ctx, x, factor):
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad


# expect: check=raised gradient=unknown causes=error
gradcheck(TooFew.apply, (randn(3), 2.0))


class OnlyFloat32(Function):
    @staticmethod
    def forward(ctx, x, slope):
        assert x.dtype == torch.float32
        ctx.slope = slope
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return ctx.slope * grad, None


# expect: check=failed gradient=correct causes=precision
gradcheck(OnlyFloat32.apply, (torch.randn(3, requires_grad=True), 2))
# expect: check=failed gradient=wrong causes=precision,wrong-backward
gradcheck(OnlyFloat32.apply, (torch.randn(3, requires_grad=True), 3))


class FastPathIsWrong(Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return grad * (3 if grad.dtype == torch.float32 else 2)


# expect: check=failed gradient=wrong causes=precision,wrong-backward
gradcheck(FastPathIsWrong.apply, torch.randn(3, requires_grad=True))


class WrongJvp(Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad

    @staticmethod
    def jvp(ctx, tangent):
        return 3 * tangent  # culprit


# expect: check=failed gradient=wrong causes=wrong-backward
gradcheck(WrongJvp.apply, randn(3), check_forward_ad=True)
# expect: check=passed gradient=correct causes=none
gradcheck(torch.sin, randn(3), check_forward_ad=True, check_batched_grad=True)
# expect: check=raised gradient=unknown causes=error
gradcheck(torch.sin, randn(1).expand(3))
