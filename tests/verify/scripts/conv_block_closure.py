import torch
from torch import nn


def make_loss(channels):
    conv = nn.Conv1d(channels, 2, kernel_size=3)

    def loss(signal):
        return torch.sigmoid(conv(signal)).pow(2).sum(dim=-1)

    return loss


torch.manual_seed(3)
signal = torch.randn(1, 2, 6, requires_grad=True)
torch.autograd.gradcheck(
    make_loss(2), signal
)  # expect: check=failed gradient=correct causes=precision
