"""Sources of randomness and state."""

import itertools
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradcheck

torch.manual_seed(0)
random.seed(0)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


generator = torch.Generator().manual_seed(1)
numpy_generator = np.random.default_rng(1)
counter = itertools.count(1)


def reparameterised(mean):
    noise = torch.randn_like(mean)  # culprit
    return mean + noise * mean.exp()


def from_numpy(x):
    noise = np.random.rand(3)  # culprit
    return x * torch.from_numpy(noise)


def from_python(x):
    gain = random.uniform(1, 2)  # culprit
    return x * gain


def from_private_torch(x):
    return x * torch.rand(3, generator=generator)  # culprit


def from_private_numpy(x):
    gain = numpy_generator.normal()  # culprit
    return x * gain


def builds_a_layer(x):
    layer = nn.Linear(3, 3).double()  # culprit
    return layer(x)


def attends(x):
    return F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=0.5)  # culprit


for function in (reparameterised, from_numpy, from_python, from_private_torch):
    # expect 4: check=failed gradient=correct causes=random
    gradcheck(function, randn(3))
for function in (from_private_numpy, builds_a_layer, attends):
    # expect 3: check=failed gradient=correct causes=random
    gradcheck(function, randn(3, 3))
# expect: check=failed gradient=unknown causes=random
gradcheck(lambda x: x * next(counter), randn(3))
# expect: check=failed gradient=unknown causes=random
gradcheck(lambda x: x * np.random.default_rng().normal(), randn(3))


def reseeds(x):
    torch.manual_seed(3)
    return F.dropout(x)


# expect: check=passed gradient=correct causes=none
gradcheck(reseeds, randn(6))


class Warmup(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = 0

    def forward(self, x):
        self.steps += 1
        return x * self.steps  # culprit


class SometimesWrong(nn.Module):
    def forward(self, x):
        if torch.rand(()) < 0.6:
            return x
        return x + x.detach().sin()


# expect: check=failed gradient=correct causes=random
gradcheck(Warmup(), randn(3))
# expect: check=failed gradient=wrong causes=graph-cut,random
gradcheck(SometimesWrong(), randn(12))
# expect: check=passed gradient=correct causes=none
gradcheck(nn.BatchNorm1d(2).double(), randn(4, 2))
# expect: check=failed gradient=correct causes=random
gradcheck(nn.utils.spectral_norm(nn.Linear(6, 6)).double(), randn(6))
# expect: check=passed gradient=correct causes=none
gradcheck(nn.utils.parametrizations.spectral_norm(nn.Linear(3, 3)).double().eval(), randn(3))
# expect: check=raised gradient=correct causes=module-dtype,random
gradcheck(nn.Sequential(nn.Linear(3, 6), nn.Dropout()), randn(3))
# expect: check=failed gradient=correct causes=random
gradcheck(nn.RReLU(), -randn(4).abs())
