"""Each formula of GRD606 to 608 is reported exactly if torch gives it a NaN or an infinity."""

import pytest

from gradlint.analysis import analyse
from gradlint.rules.catalogue import all_rules
from gradlint.sources.reader import Reader

torch = pytest.importorskip("torch")

# `x` has a row of zeros and large entries; `labels > 5` and one row of `tokens != 0` are empty.
PROGRAM = """\
import math
import torch
import torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
layer = nn.Linear(4, 4, bias=False)
data = 300 * torch.randn(6, 4) * torch.tensor([0, 1, 1, 1, 1, 1])[:, None]
x = layer(data)
second = nn.Linear(4, 4)
other = second(torch.randn(6, 4))
labels = torch.tensor([0, 1, 2, 0, 1, 2])
tokens = torch.tensor([[0, 0, 0, 0]] + [[3, 2, 0, 0]] * 5)
keep = labels > 0
{}
y.sum().backward()
"""
SQUARES = "d = (other[:, None] - other[None]).pow(2).sum(-1); "
GRAM = "n = (x * x).sum(1, keepdim=True); "

FAULTS = {
    "GRD606": [
        SQUARES + "y = d.sqrt()",
        SQUARES + "y = torch.sqrt(d.clamp(min=0))",
        SQUARES + "y = (d / 2) ** 0.5",
        SQUARES + "y = d.sqrt().triu(1)",
        SQUARES + "y = d.sqrt().masked_fill(torch.eye(6).bool(), 0)",
        SQUARES + "y = (d * (1 - torch.eye(6))).sqrt()",
        "d = x.unsqueeze(0) - x.unsqueeze(1); y = torch.sqrt(torch.sum(d * d, dim=2))",
        "d = x.unsqueeze(-2) - x.unsqueeze(-3); y = d.square().mean(-1).pow(0.5)",
        "d = x[:, None].expand(6, 6, 4) - x; y = (d**2).sum(-1).sqrt()",
        "a = x[:, 0]; y = (a[:, None] - a[None, :]).abs().sqrt()",
        "a, b = x[:, 0], x[:, 1]; y = ((a[:, None] - a) ** 2 + (b[:, None] - b) ** 2).sqrt()",
        GRAM + "y = (n + n.t() - 2 * x @ x.t()).clamp(min=0).sqrt()",
        GRAM + "y = torch.sqrt(-2 * torch.mm(x, x.T) + n + n.view(1, -1))",
        GRAM + "d = n.expand(6, 6); d = d + d.t(); d.addmm_(x, x.t(), alpha=-2); y = d.sqrt()",
        "z = F.normalize(other, dim=1); y = torch.sqrt(2 - 2 * z @ z.t())",
        "y = (other * keep[:, None]).pow(2).sum(1).sqrt()",
        "m = keep[:, None]; y = (data * m - other * m).pow(2).sum(1).sqrt()",
        "y = (x.view(6, 1, 4) - x.view(1, 6, 4)).pow(2).sum(-1).sqrt()",
        "y = (other.pow(2).sum(1) * keep.float()).sqrt()",
        "y = torch.sqrt(((other - 1) * keep.unsqueeze(-1).to(x.dtype)) ** 2)",
        "y = x / (x.pow(2).sum(1, keepdim=True).sqrt() + 1e-8)",
        "y = x / (x * x).sum(1, keepdim=True).sqrt().clamp(min=1e-6)",
        "y = (x - x.mean(1, keepdim=True)) / (torch.sqrt(x.var(1, keepdim=True)) + 1e-5)",
        "h = x.view(2, 3, 4); y = (h[:, :, None] - h[:, None]).pow(2).sum(-1).sqrt()",
        "y = (second(data) - second(data.abs())).pow(2).sum(1).sqrt() + 1e-8",
        "nn.init.zeros_(second.bias); y = second(data).pow(2).sum(1).sqrt() + 1e-8",
    ],
    "GRD607": [
        "y = torch.log(1 / (1 + torch.exp(-x)))",
        "p = x.sigmoid(); y = torch.where(keep[:, None], p, 1 - p).log()",
        "y = torch.log(torch.sigmoid(x))",
        "y = (x - other).sigmoid().log()",
        "p = nn.Sigmoid()(x).view(-1); y = torch.log(1.0 - p)",
        "y = torch.log(-x.sigmoid() + 1)",
        "y = torch.log1p(-x.sigmoid())",
        "p = x.sigmoid(); y = (torch.ones_like(p) - p).log()",
        "y = x.sigmoid().log().clamp(min=-100)",
        "y = x.sigmoid()[keep].log()",
        "y = torch.log(F.relu(x))",
        "a = torch.tanh(x); y = torch.log(1 - a * a)",
        "y = torch.log(2 * (1 - x.tanh().pow(2)))",
        "y = torch.log(1 + torch.exp(-labels[:, None] * x))",
        "y = x.exp().log1p()",
        "w = torch.ones(4, requires_grad=True); y = torch.log(1 - torch.sigmoid(data @ w))",
        "y = torch.log(torch.sum(torch.exp(x), dim=1))",
        "y = (x @ other.t() / 0.1).exp().mean(1).log()",
    ],
    "GRD608": [
        "m = labels > 5; y = (other[:, 0] * m).sum() / m.sum()",
        "m = (tokens != 0).float(); y = (other * m).sum(1) / m.sum(1)",
        "m = tokens.eq(0); y = other.masked_fill(m, 0).sum(1) / (~m).sum(1)",
        "m = keep & (labels > 5); y = other[m].sum() / m.float().sum().item()",
        "m = torch.arange(4) < labels[:, None]; y = torch.div((other * m).sum(1), m.sum(1))",
        "y = other[labels == 7].mean()",
        "y = (other[labels > 5] - 1).abs().mean()",
        "y = torch.mean(other.masked_select(tokens > 5))",
        "m = labels > 5; y = F.mse_loss(other[m], data[m])",
        "y = other.masked_fill(tokens == 0, float('-inf')).softmax(-1)",
        "s = other.clone(); s[tokens == 0] = -math.inf; y = F.softmax(s, dim=1)",
    ],
}
SOUND = [
    SQUARES + "y = (d + 1e-12).sqrt()",
    SQUARES + "y = d.clamp(min=1e-12).sqrt()",
    SQUARES + "y = d.relu().sqrt()",
    SQUARES + "y = d.triu(1).sqrt()",
    SQUARES + "y = d.masked_fill(d == 0, 0).sqrt()",
    SQUARES + "y = torch.where(d > 0, d, 0).sqrt()",
    SQUARES + "y = (d + torch.eye(6)).sqrt()",
    SQUARES + "y = d[~torch.eye(6, dtype=torch.bool)].sqrt()",
    SQUARES + "y = d.sum(1).sqrt()",
    SQUARES + "y = d.mean().sqrt()",
    SQUARES + "y = other * d.detach().sqrt().mean()",
    SQUARES + "y = other[d.sqrt().argmax(1)]",
    "y = (other[:, None] - other[None]).norm(dim=-1)",
    "y = (other[:, None] - other[None]).pow(2).sum(1).sqrt()",
    "y = (other[:, None] - x[None]).pow(2).sum(-1).sqrt()",
    "y = (other[:3, None] - other[None, 3:]).pow(2).sum(-1).sqrt()",
    "y = (other.unsqueeze(-1) - other.unsqueeze(-2)).pow(2).sum(-1).sqrt()",
    "y = other * (data[:, None] - data[None]).pow(2).sum(-1).sqrt().mean()",
    "y = (other[:, :, None] - other[:, None, :]).pow(2).sum(2).sqrt()",
    "y = torch.cdist(x, x)",
    SQUARES + "d.register_hook(lambda g: g.nan_to_num(0, 0, 0)); y = d.sqrt()",
    "y = other / (other.pow(2).sum(1, keepdim=True).sqrt() + 1e-8)",
    "y = other / (other.var(-1, keepdim=True).sqrt() + 1e-5)",
    "y = other / (other.var(0, keepdim=True).sqrt() + 1e-5)",
    "y = x / (torch.var(x, dim=[0, 1], keepdim=True).sqrt() + 1e-5)",
    "y = (x - other).pow(2).mean().sqrt() + 1e-8",
    "d = other - other.mean(-1, keepdim=True); y = d.pow(2).mean(-1).sqrt() + 1e-5",
    "w = nn.Parameter(torch.randn(4)); y = other * w / (w.pow(2).sum().sqrt() + 1e-8)",
    "h = nn.Embedding(3, 4)(labels); y = h.pow(2).sum(1).sqrt() + 1e-8",
    "y = torch.log(1 + torch.exp(x - 2 * x * (x >= 0).float()))",
    "y = torch.log1p(torch.exp(-x * x.sign()))",
    "p = x.sigmoid(); y = torch.where(p > 0.5, p, 1 - p).log()",
    GRAM + "y = F.relu(n + n.t() - 2 * x @ x.t()).sqrt()",
    GRAM + "y = (n + n.t() - 2 * x @ x.t() + 1).sqrt()",
    "z = F.normalize(other, dim=1); y = torch.sqrt(2 - z @ z.t())",
    "y = F.pad(other * other, (0, 1)).sqrt()",
    "y = (other * keep[:, None]).pow(2).sum(0).sqrt()",
    "y = (other * keep[:, None]).pow(2).sum().sqrt()",
    "y = (other * (other > -9)).pow(2).sum(1).sqrt()",
    "h = x.relu(); y = h / (h.pow(2).sum(1, keepdim=True).sqrt() + 1e-8)",
    "y = x / (x.norm(dim=1, keepdim=True) + 1e-8)",
    "y = x / (x.std(1, keepdim=True) + 1e-5)",
    "y = x / ((x.pow(2).sum(1, keepdim=True) + 1e-8).sqrt() + 1e-8)",
    "y = torch.log(x.sigmoid() + 1e-8)",
    "y = torch.log(1 - x.sigmoid().clamp(1e-4, 1 - 1e-4))",
    "y = torch.log(1 - x.tanh() ** 2 + 1e-6)",
    "y = torch.log(1 + x.relu())",
    "y = x.relu().log().clamp(min=-9)",
    "y = x.clamp(-10, 10).sigmoid().log()",
    "y = (5 * x.tanh()).sigmoid().log()",
    "y = torch.log1p(torch.exp(-x.abs()))",
    "y = torch.log1p(torch.exp(x.clamp(max=20)))",
    "y = torch.log1p(torch.exp(x[x < 20]))",
    "y = torch.log(1 + torch.exp(x - 2 * x.relu()))",
    "y = (x - x.amax(1, keepdim=True)).exp().sum(1).log()",
    "y = (x - x.gather(1, x.argmax(1, keepdim=True))).exp().sum(1).log()",
    "y = x.log_softmax(1).exp().sum(1).log()",
    "z = F.normalize(other, dim=1); y = (z @ z.t() / 0.1).exp().sum(1).log()",
    "z = other / other.norm(dim=1, keepdim=True); y = (z @ z.t() * 10).exp().sum(1).log()",
    "y = other * torch.log(1 + torch.exp(nn.Parameter(torch.full((4,), -5.0))))",
    "y = other; print(x.sigmoid().log().mean().item())",
    "m = labels > 5; y = (other[:, 0] * m).sum() / m.sum().clamp(min=1)",
    "m = labels > 5; y = (other[:, 0] * m).sum() / (m.sum() + 1e-8)",
    "m = labels > 5; y = (other[:, 0] * m).sum() / max(m.sum().item(), 1)",
    "m = labels > 5; y = other[m].mean() if m.any() else other",
    "m = labels > 5; n = m.sum(); y = other[m].sum() / n if n else other",
    "y = other[labels > 5].mean() if (labels > 5).sum() > 0 else other",
    "part = other[labels > 5]; y = part.mean() if len(part) else other",
    "part = other[labels > 5]; y = part.mean() if part.numel() > 0 else other",
    "y = other[labels > 5].sum()",
    "m = torch.as_tensor(torch.arange(4) < 4 * torch.ones(6, 1)); y = other[m != 0].mean()",
    "y = other[labels > 5].mean().nan_to_num()",
    "y = other[other >= other.median()].mean()",
    "w = other.softmax(1); y = (data * w).sum() / w.sum()",
    "m = labels[:, None] == labels[None]; y = (m.float() @ other) / m.sum(1, keepdim=True)",
    "y = other.masked_fill(torch.ones(6, 4).tril() == 0, -math.inf).softmax(-1)",
    "y = other.masked_fill(torch.arange(4) > torch.arange(6)[:, None], -math.inf).softmax(-1)",
    "y = other.masked_fill(tokens == 0, torch.finfo(other.dtype).min).softmax(-1)",
]


def codes_in(text, folder):
    reader = Reader()
    facts = analyse(reader.open(folder / "main.py", text), reader)
    return [code for code in FAULTS if any(all_rules()[code].load()().check(facts))]


def is_finite(text):
    names = {}
    exec(text, names)
    results = [names["y"], names["layer"].weight.grad, names["second"].weight.grad]
    return all(bool(each.isfinite().all()) for each in results if each is not None)


@pytest.mark.parametrize(
    ("codes", "lines"),
    [*(([c], line) for c, lines in FAULTS.items() for line in lines), *(([], s) for s in SOUND)],
)
def test_a_formula_is_reported_if_it_misbehaves(codes, lines, tmp_path):
    text = PROGRAM.format(lines)
    assert is_finite(text) == (not codes)
    assert codes_in(text, tmp_path) == codes
