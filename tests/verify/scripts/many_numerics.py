"""Correct gradients that finite differences get wrong: kinks, steps, magnitudes and NaN."""

import torch
import torch.nn.functional as F
from torch.autograd import gradcheck

torch.manual_seed(0)


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def point(*values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


# expect: check=failed gradient=correct causes=kink
gradcheck(lambda x: x.clamp(0, 1), point(0, 0.5, 1))
# expect: check=failed gradient=correct causes=kink
gradcheck(lambda x: x.sort().values, point(1, 2, 2, 3))
# expect: check=failed gradient=correct causes=kink
gradcheck(torch.median, point(2, 2, 2))
# expect: check=failed gradient=correct causes=kink
gradcheck(lambda x: x.amax(), point(1, 1, 1))
# expect: check=failed gradient=correct causes=kink
gradcheck(lambda x: x - x.floor(), point(1, 2.5))
# expect: check=failed gradient=correct causes=kink
gradcheck(lambda x: x.sign() + x, point(0, 2.5))
# expect: check=failed gradient=correct causes=kink
gradcheck(torch.relu, point(3e-7, 1))
# expect: check=failed gradient=correct causes=kink
gradcheck(torch.abs, point(0.004, 1), eps=1e-2)
# expect: check=failed gradient=correct causes=kink
gradcheck(lambda x: F.relu(1 - x).mean(), point(1, 0.2, 3), fast_mode=True)
# expect: check=failed gradient=correct causes=kink,precision
gradcheck(lambda x: x.relu() * x.cos(), point(0, 0.7, 1.3, dtype=torch.float32))
# expect: check=failed gradient=correct causes=kink,random
gradcheck(lambda x: F.dropout(x.relu(), 0.3), point(0, 0, 0, 0, 1, 2, 3))
flat_image = torch.ones(1, 2, 20, 20, dtype=torch.float64, requires_grad=True)
# expect: check=failed gradient=correct causes=kink
gradcheck(lambda x: F.max_pool2d(x, 2), flat_image, fast_mode=True)
# expect: check=passed gradient=correct causes=none
gradcheck(torch.abs, point(0, 1))
# expect: check=passed gradient=correct causes=none
gradcheck(lambda x: torch.maximum(x[0], x[1]), point(1, 1))
# Smooth as a whole, so the mismatch is real, yet only at this point.
# expect: check=failed gradient=unknown causes=kink
gradcheck(lambda x: x.relu() - (-x).relu(), point(0, 1))

# expect: check=failed gradient=correct causes=step-size
gradcheck(lambda x: x.sin() + 1e9, randn(4))
# expect: check=failed gradient=correct causes=step-size
gradcheck(lambda x: (x.sin() + 1e9) - 1e9, randn(4))
# expect: check=failed gradient=correct causes=step-size
gradcheck(lambda x: x.sqrt() * 1e4, point(1e10, 3e10))
# expect: check=failed gradient=correct causes=step-size
gradcheck(lambda x: x.square().sum(), point(1e6, 0.3, -2))
# expect: check=failed gradient=correct causes=step-size
gradcheck(lambda x: (3 * x).exp(), randn(4), eps=0.1)
# expect: check=failed gradient=correct causes=step-size
gradcheck(lambda x: (200 * x).sin(), randn(4), eps=1e-2)
# expect: check=failed gradient=correct causes=step-size
gradcheck(lambda x: (1e6 * x).sin(), randn(4))
# expect: check=failed gradient=correct causes=step-size
gradcheck(torch.reciprocal, point(5e-6, 1))
# expect: check=failed gradient=correct causes=step-size
gradcheck(torch.sin, randn(4), eps=1e-20)
# expect: check=failed gradient=correct causes=step-size
gradcheck(torch.sin, randn(4), atol=1e-14, rtol=1e-14)
# expect: check=failed gradient=correct causes=precision,step-size
gradcheck(lambda x: x.sin() + 1e9, randn(4, dtype=torch.float32))
# expect: check=passed gradient=correct causes=none
gradcheck(torch.exp, point(50, 1, -30))
# expect: check=failed gradient=unknown causes=step-size
gradcheck(lambda x: x.sin() + 1e17, randn(4))
# The step is lost in rounding, so a missing gradient passes.
# expect: check=passed gradient=wrong causes=graph-cut
gradcheck(lambda x: x.detach() + 0 * x + 1e12, randn(3))


def edge(x):
    return x.log()  # culprit


def overflows(x):
    grown = x.exp()  # culprit
    return grown.log1p()


def masked_attention(x):
    masked = x.masked_fill(torch.tensor([False, True, False]), -torch.inf).softmax(0)
    return masked * x.square().sum().sqrt()  # culprit


def entropy(p):
    logs = p.log()  # culprit
    return -(p * logs).sum()


def angle(x):
    return x.acos()  # culprit


# expect: check=failed gradient=correct causes=non-finite,step-size
gradcheck(edge, point(1e-7, 1))
# expect: check=failed gradient=correct causes=non-finite,precision
gradcheck(overflows, point(100, 1, dtype=torch.float32))
# expect: check=failed gradient=unknown causes=non-finite
gradcheck(overflows, point(1000, 1))
# expect: check=failed gradient=any causes=non-finite
gradcheck(masked_attention, point(0, 0, 0))
# expect: check=failed gradient=unknown causes=non-finite
gradcheck(entropy, point(0, 0.4, 0.6))
# expect: check=failed gradient=unknown causes=non-finite
gradcheck(angle, point(1, 0.3))
# expect: check=failed gradient=unknown causes=non-finite
gradcheck(torch.sin, point(torch.nan, 1))

matrix = torch.randn(3, 3, dtype=torch.float64)
positive = (matrix @ matrix.T + torch.eye(3)).requires_grad_()
# expect: check=failed gradient=unknown causes=none
gradcheck(torch.linalg.cholesky, positive)
# expect: check=passed gradient=correct causes=none
gradcheck(lambda a: torch.linalg.cholesky((a + a.T) / 2), positive)

dense = torch.randn(3, 2, dtype=torch.float64)
sparse = torch.tensor([[0, 2.0, 0], [1, 0, 3]], dtype=torch.float64).to_sparse().requires_grad_()
# expect: check=passed gradient=correct causes=none
gradcheck(lambda s: torch.sparse.mm(s, dense).sin(), sparse, masked=True)
adjacency = torch.tensor([[0, 2.0, 0], [1, 0, 3]]).to_sparse()
# expect: check=failed gradient=correct causes=precision
gradcheck(lambda x: torch.sparse.mm(adjacency, x).sin(), randn(3, 2, dtype=torch.float32))
# expect: check=passed gradient=correct causes=none
gradcheck(torch.mul, (positive, positive))
# expect: check=passed gradient=correct causes=none
gradcheck(lambda x, empty: x.sum() + empty.sum(), (point(1), randn(0)))
