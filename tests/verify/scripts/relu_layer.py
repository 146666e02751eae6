import torch
import torch.nn.functional as F


def dense_relu(x, weight, bias):
    return F.relu(F.linear(x, weight, bias))


torch.manual_seed(50)
shapes = [(3, 4), (2, 4), (2,)]
inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
ok = torch.autograd.gradcheck(
    dense_relu, inputs, raise_exception=False
)  # expect: check=passed gradient=correct causes=none
print("dense_relu:", ok)
