import torch
from torch.autograd import Function, gradcheck


class SquaredError(Function):
    @staticmethod
    def forward(ctx, prediction, target):
        ctx.save_for_backward(prediction, target)
        return (prediction - target).pow(2).sum()

    @staticmethod
    def backward(ctx, grad):
        prediction, target = ctx.saved_tensors
        return 2 * (prediction - target), None


def weighted_loss(prediction, target):
    return 0.25 * SquaredError.apply(prediction, target)


torch.manual_seed(41)
prediction = torch.randn(4, dtype=torch.float64, requires_grad=True)
target = torch.randn(4, dtype=torch.float64)
gradcheck(
    weighted_loss, (prediction, target)
)  # expect: check=failed gradient=wrong causes=wrong-backward
