"""Where float32 comes from: inputs, modules, captured tensors and inner casts."""

import functools
import types

import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradcheck

torch.manual_seed(0)


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def single(*shape):
    return randn(*shape, dtype=torch.float32)


matrix = torch.randn(3, 3)
holder = types.SimpleNamespace(layers=[nn.Linear(3, 3), nn.Linear(3, 2)])

# expect: check=failed gradient=correct causes=precision
gradcheck(lambda x: (x @ matrix).tanh(), single(2, 3))
# expect: check=raised gradient=correct causes=module-dtype
gradcheck(lambda x: (x @ matrix).tanh(), randn(2, 3))
# expect: check=failed gradient=correct causes=precision
gradcheck(functools.partial(F.linear, weight=matrix), single(2, 3))
# expect: check=failed gradient=correct causes=precision
gradcheck(lambda x: holder.layers[1].forward(holder.layers[0](x)), single(2, 3))
# expect: check=raised gradient=correct causes=module-dtype,precision
gradcheck(nn.Linear(3, 2).double(), single(2, 3))
# expect: check=failed gradient=correct causes=precision
gradcheck(torch.mul, (randn(3), single(3)))
# expect: check=failed gradient=correct causes=precision
gradcheck(torch.tanh, randn(4, dtype=torch.bfloat16))
# expect: check=failed gradient=correct causes=precision
gradcheck(lambda x: x @ torch.eye(3).flip(0) * x, single(2, 3))
# expect: check=raised gradient=correct causes=error
gradcheck(lambda x: x @ torch.eye(3), randn(2, 3))
# expect: check=failed gradient=correct causes=precision
gradcheck(F.cross_entropy, (single(4, 3), torch.tensor([0, 2, 1, 1])))
# expect: check=failed gradient=correct causes=precision
gradcheck(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), single(4, 3))
# expect: check=raised gradient=correct causes=module-dtype
gradcheck(nn.BatchNorm1d(3), randn(4, 3))
# expect: check=failed gradient=correct causes=precision
gradcheck(nn.utils.weight_norm(nn.Linear(3, 2)), single(2, 3))
recurrent = nn.LSTM(2, 2)
# expect: check=failed gradient=correct causes=precision
gradcheck(lambda x: recurrent(x)[0], single(3, 2))
# expect: check=raised gradient=correct causes=module-dtype
gradcheck(lambda x: recurrent(x)[0], randn(3, 2))
table = nn.Embedding(4, 2, padding_idx=0).double()
# expect: check=passed gradient=correct causes=none
gradcheck(lambda x: x * table(torch.tensor([0, 2, 3])), randn(3, 2))
block = nn.TransformerEncoderLayer(4, 2, 4, dropout=0.0, batch_first=True).eval()
# expect: check=raised gradient=correct causes=module-dtype
gradcheck(block, randn(1, 2, 4))
# expect: check=passed gradient=correct causes=none
gradcheck(lambda x: x * (x > 0).float() + matrix[0], randn(3))


def into_buffer(x):
    result = torch.zeros(3)
    for i in range(3):
        result[i] = x[i].sin()  # culprit
    return result.double()


def accumulates(x):
    total = torch.zeros(3)
    total += x * x  # culprit
    return total


def there_and_back(x):
    mask = (x > -9).float()
    low = x.half()  # culprit
    return low.double().sin() * mask


def follows_constant(x):
    return x.type_as(matrix).sin()  # culprit


def meets_captured(x):
    return x.sum() * matrix  # culprit


def logits_loss(x):
    return F.binary_cross_entropy_with_logits(x, torch.ones(3))  # culprit


def by_type_name(x):
    return x.type(torch.FloatTensor).exp()  # culprit


def casts_for_module(x):
    low = x.float()  # culprit
    return holder.layers[0](low)


for function in (into_buffer, accumulates, there_and_back, follows_constant):
    # expect 4: check=failed gradient=correct causes=downcast
    gradcheck(function, randn(3))
for function in (meets_captured, logits_loss, by_type_name, casts_for_module):
    # expect 4: check=failed gradient=correct causes=downcast
    gradcheck(function, randn(3))
# expect: check=failed gradient=correct causes=downcast,precision
gradcheck(accumulates, single(3))
# expect: check=failed gradient=correct causes=downcast,random
gradcheck(lambda x: F.dropout(accumulates(x), 0.4), randn(3))
# expect: check=passed gradient=correct causes=none
gradcheck(accumulates, randn(3), eps=1e-2, atol=1e-3)


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gains", torch.tensor([1.0, 2.0, 3.0]))

    def forward(self, x):
        return x * self.gains


# expect: check=passed gradient=correct causes=none
gradcheck(lambda x: Table()(x), randn(3))
