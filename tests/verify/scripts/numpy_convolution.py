import numpy as np
import torch
from torch.autograd import Function, gradcheck


class Convolve(Function):
    @staticmethod
    def forward(ctx, signal, kernel):
        ctx.save_for_backward(signal, kernel)
        result = np.convolve(signal.detach().numpy(), kernel.detach().numpy())
        return torch.from_numpy(result)

    @staticmethod
    def backward(ctx, grad):
        signal, kernel = (t.detach().numpy() for t in ctx.saved_tensors)
        grad = grad.detach().numpy()
        grad_signal = np.correlate(grad, kernel, mode="valid")
        grad_kernel = np.correlate(grad, signal, mode="valid")
        return torch.from_numpy(grad_signal), torch.from_numpy(grad_kernel)


torch.manual_seed(55)
signal = torch.randn(5, dtype=torch.float64, requires_grad=True)
kernel = torch.randn(3, dtype=torch.float64, requires_grad=True)
assert gradcheck(
    Convolve.apply, (signal, kernel)
)  # expect: check=passed gradient=correct causes=none
