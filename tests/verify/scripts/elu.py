import torch


class ELU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, alpha):
        ctx.save_for_backward(x)
        ctx.alpha = alpha
        return torch.where(x > 0, x, alpha * torch.expm1(x))

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        slope = torch.where(x > 0, torch.ones_like(x), torch.exp(x))
        return grad * slope, None


torch.manual_seed(38)
x = torch.tensor([1.2, 0.4, -0.8, 2.1, -1.5, 0.9], dtype=torch.float64, requires_grad=True)
torch.autograd.gradcheck(
    lambda t: ELU.apply(t, 0.8), (x,)
)  # expect: check=failed gradient=wrong causes=wrong-backward
