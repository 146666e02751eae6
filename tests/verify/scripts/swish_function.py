import torch
from torch.autograd import Function
from torch.autograd import gradcheck as check_grad


class Swish(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * torch.sigmoid(x)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        s = torch.sigmoid(x)
        return grad * (s + x * s * (1 - s))


torch.manual_seed(1)
x = torch.randn(6, requires_grad=True)
ok = check_grad(
    Swish.apply, (x,), raise_exception=False
)  # expect: check=failed gradient=correct causes=precision
print("swish:", ok)
