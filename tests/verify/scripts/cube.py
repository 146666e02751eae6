import torch


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad_output):
        (x,) = ctx.saved_tensors
        return 2 * x**2 * grad_output


torch.manual_seed(40)
x = torch.randn(2, 3, requires_grad=True)
torch.autograd.gradcheck(
    Cube.apply, (x,)
)  # expect: check=failed gradient=wrong causes=precision,wrong-backward
