import torch
from torch import nn
from torch.autograd import gradcheck


def check_module(module, x):
    return gradcheck(
        lambda t, *params: module(t), (x, *module.parameters())
    )  # expect: check=passed gradient=correct causes=none


torch.manual_seed(51)
net = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Softplus(), nn.Linear(4, 2)).double()
x = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
print(check_module(net, x))
