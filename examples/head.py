"""Two common mistakes. Run `gradlint examples/` to see them."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradcheck


def swish(x):
    return x * torch.sigmoid(x)


class Head(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.linear = nn.Linear(width, classes)

    def forward(self, x):
        x = F.dropout(swish(x), p=0.2)
        return self.linear(x)


def test_swish_gradient():
    x = torch.randn(8, 16, requires_grad=True)
    assert gradcheck(swish, (x,))
