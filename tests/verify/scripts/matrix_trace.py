import torch
from torch.autograd import Function, gradcheck


class Trace(Function):
    @staticmethod
    def forward(ctx, matrix):
        ctx.size = matrix.size(0)
        total = torch.trace(matrix)
        return torch.Tensor([total])  # culprit

    @staticmethod
    def backward(ctx, grad):
        return grad * torch.eye(ctx.size, dtype=torch.float64)


torch.manual_seed(10)
matrix = torch.randn(3, 3, dtype=torch.float64, requires_grad=True)
gradcheck(
    Trace.apply, (matrix,), eps=1e-6, atol=1e-4
)  # expect: check=failed gradient=any causes=downcast
