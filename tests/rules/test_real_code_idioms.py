"""Correct code, in the shapes that real projects give it, beside the nearest faulty twin."""

import textwrap

import pytest

HEADER = """\
import numpy as np, pytest, torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Function, gradcheck
"""


def module(init, forward, arguments="x"):
    init, forward = (textwrap.indent(text, " " * 8) for text in (init or "pass", forward))
    return (
        "class Net(nn.Module):\n    def __init__(self, setting, rate=0.1):\n"
        f"        super().__init__()\n{init}\n    def forward(self, {arguments}):\n{forward}\n"
    )


# Each has a code, a program with a gap, what fills it correctly, and what makes it faulty.
IDIOMS = {
    "a tolerance that covers the noise": (
        "GRD101",
        "gradcheck(f, torch.randn(3, requires_grad=True), atol=GAP)",
        "1",
        "1e-2",
    ),
    "a dtype that is skipped": (
        "GRD101",
        "@pytest.mark.parametrize('d', [torch.half, torch.double])\ndef test(d):\n"
        "    if d == torch.half:\n        GAP('no')\n"
        "    gradcheck(f, torch.randn(3, dtype=d, requires_grad=True))",
        "pytest.skip",
        "print",
    ),
    "a kernel's indexes, with a backward that is a stub": (
        "GRD203",
        "class Fn(Function):\n    @staticmethod\n    def forward(ctx, labels, radius):\n"
        "        found = labels.new()\n        cluster(labels, found)\n        return found\n"
        "    @staticmethod\n    def backward(ctx, g=None):\n        return GAP",
        "None",
        "g.clone()",
    ),
    "a Function that is chosen with its arguments": (
        "GRD203",
        "class One(Function):\n    @staticmethod\n    def forward(ctx, x, n=1):\n"
        "        return x * n\n    @staticmethod\n    def backward(ctx, g):\n        return g * 2\n"
        "def f(x, many):\n    run = GAP\n    return run(x, 2) if many else run(x)",
        "torch.mul if many else One.apply",
        "One.apply",
    ),
    "an output that backward lets go of": (
        "GRD204",
        "class Fn(Function):\n    @staticmethod\n    def forward(ctx, x):\n"
        "        y = x.exp()\n        ctx.kept = [y]\n        return y\n"
        "    @staticmethod\n    def backward(ctx, g):\n        return g * ctx.keptGAP",
        ".pop()",
        "[0]",
    ),
    "a write that hides from autograd": (
        "GRD206",
        "class Fn(Function):\n    @staticmethod\n    def forward(ctx, x):\n"
        "        xGAP[0] = 1\n        return x\n"
        "    @staticmethod\n    def backward(ctx, g):\n        return g",
        ".data",
        "",
    ),
    "a gradient from another stage": (
        "GRD208",
        "class Fn(Function):\n    @staticmethod\n    def forward(ctx, portal, x):\n"
        "        ctx.portal, ctx.x = portal, x\n        return x * 0\n"
        "    @staticmethod\n    def backward(ctx, g):\n        return None, ctx.portal.grad(GAP)",
        "",
        "ctx.x",
    ),
    "a buffer that a kernel fills": (
        "GRD301",
        module("", "b = torch.cuda.FloatTensor(x.size(0)).fill_(9)\nGAP\nreturn b"),
        "kernel(x, b)",
        "print(b)",
    ),
    "a constant that is promoted": (
        "GRD301",
        module("", "return x GAP torch.FloatTensor([1e-8]).to(x.device)"),
        "+",
        "@",
    ),
    "a count of processes": (
        "GRD301",
        module("", "n = torch.Tensor([1]).to(x.device)\nGAP(n)\nreturn x / n"),
        "torch.distributed.all_reduce",
        "x.matmul",
    ),
    "a window that is cast at the end": (
        "GRD301",
        module("", "w = torch.Tensor([[1.0, 2.0]])\nreturn F.conv2d(x, w.t().mm(w)GAP)"),
        ".type_as(x)",
        "",
    ),
    "a flag that is copied into a buffer": (
        "GRD301",
        module("", "GAP(torch.Tensor([True]))\nreturn x"),
        "self.ready.data.copy_",
        "x = x.matmul",
    ),
    "a constant that is assigned to a slice": (
        "GRD301",
        module("", "y = x.exp()\ny[GAP] = torch.FloatTensor([1] * len(x))\nreturn y"),
        "0, :2",
        "y > 1",
    ),
    "a table that scales in place": (
        "GRD301",
        module("", "t = torch.Tensor(2, 2).fill_(2).cuda()\nreturn x.exp().GAP(t)"),
        "mul_",
        "mm",
    ),
    "lengths that divide": (
        "GRD301",
        module("", "return x / torch.FloatTensor(GAP.tolist()).to(x.device)"),
        "x.argmax(1)",
        "x.sum(1)",
    ),
    "a plain number that is cast": (
        "GRD301",
        module("", "return x * torch.Tensor([GAP]).to(x)", "x, step"),
        "step",
        "x.norm().item()",
    ),
    "a tensor from unknown code, wrapped again": (
        "GRD301",
        module("", "return x @ torch.Tensor(unknown(GAP))"),
        "x",
        "x.detach().numpy()",
    ),
    "a rate that one caller leaves unused": (
        "GRD301",
        "def drop(x, training):\n    keep = torch.FloatTensor(np.ones(2) / 2)\n"
        "    return keep.bernoulli().to(x.device) GAP x if training else x\n"
        + module("", "return drop(x, True) + drop(x, False)"),
        "*",
        "@",
    ),
    "scores that only choose": (
        "GRD301",
        module("", "return torch.Tensor([e(x).item() for e in self.experts]).softmax(0).GAP()"),
        "argmax",
        "mean",
    ),
    "an observation that forward converts": (
        "GRD301",
        module("self.fc = nn.Linear(2, 2)", "return self.fc(torch.FloatTensor(GAP))")
        + "Net(1).forward(np.ones(2))",
        "x",
        "np.ones(2)",
    ),
    "constants that fill a float32 table": (
        "GRD301",
        module(
            "self.anchors = setting",
            "a = torch.FloatTensor(torch.FloatTensor([self.anchors]) / 2)\n"
            "box = torch.zeros_like(GAP)\nbox[box > 1] = a\nreturn x[box.argmax()]",
        ),
        "a",
        "x",
    ),
    "a score from another library": (
        "GRD301",
        module("", "return torch.FloatTensor([GAP])"),
        "roc_auc(x.numpy())",
        "x.numpy().mean()",
    ),
    "a number for the log": (
        "GRD301",
        module("", "self.log.append(m := torch.Tensor(x.tolist()).mean()GAP)\nreturn x * m"),
        ".item()",
        "",
    ),
    "a one-hot mask on the GPU": (
        "GRD301",
        module("", "hot = torch.FloatTensor(2, 2).zero_()GAP\nreturn x * hot"),
        ".cuda()",
        "",
    ),
    "scores that a setting weighs": (
        "GRD301",
        module("self.k = setting", "return (self.k * torch.Tensor(x.tolist())).GAP()"),
        "argmax",
        "sum",
    ),
    "a zero loss": (
        "GRD301",
        module("", "return x.exp(), torch.Tensor([0])GAP"),
        ".to(x.device)",
        "",
    ),
    "ones for a float32 mask": (
        "GRD301",
        module(
            "",
            "ones = torch.Tensor(2, 1).fill_(1).to(x.device)\n"
            "return x * GAP.scatter_(1, x.argmax(1), ones)",
        ),
        "torch.zeros(2, 2, dtype=torch.float32)",
        "torch.zeros_like(x)",
    ),
    "a number that is saved as a tensor": (
        "GRD301",
        "class Fn(Function):\n    @staticmethod\n    def forward(ctx, x, k):\n"
        "        ctx.save_for_backward(x, torch.FloatTensor([k]))\n        return x * k\n"
        "    @staticmethod\n    def backward(ctx, g):\n        x, k = ctx.saved_tensors\n"
        "        return g * kGAP, None",
        ".item()",
        "",
    ),
    "a default mask": (
        "GRD302",
        module(
            "",
            "if m is None:\n    m = torch.ones(2, 2)\nreturn torch.cat([m, m]) @ GAP",
            "x, m=None",
        ),
        "m",
        "x",
    ),
    "a mask that is summed up": (
        "GRD302",
        module("", "m = torch.ones(2, 2)\nm += x[:, None]\nreturn GAP"),
        "m > 0",
        "m",
    ),
    "a start value that a loop replaces": (
        "GRD302",
        module(
            "self.out = nn.Linear(2, 2)",
            "h = torch.zeros(2)\nfor block in self.blocks:\n    GAP = block(h)\nreturn self.out(h)",
        ),
        "h",
        "x",
    ),
    "weights from lengths": (
        "GRD302",
        module(
            "",
            "w = torch.zeros(2, 2)\nfor n in x:\n    w[0] = x.new(2).float() / GAP\nreturn w",
        ),
        "n",
        "n.exp()",
    ),
    "a mask of ones in place of values": (
        "GRD302",
        module("", "v, i = x.topk(2)\nreturn x * torch.zeros(3, 3).scatter_(1, i, vGAP)"),
        ".fill_(1)",
        "",
    ),
    "a fill value with a default": (
        "GRD302",
        module("", "out = torch.zeros(4)\nout[:2] = x\nreturn out", "xGAP"),
        "=None",
        "",
    ),
    "a 0-dim factor in the input's dtype": (
        "GRD302",
        module("", "s = torch.randn(3) * x.new_ones(GAP)\nreturn x * (torch.eye(3) @ s).sum()"),
        "()",
        "3",
    ),
    "the bounds of a range": (
        "GRD302",
        module(
            "",
            "d = torch.linspace(near, far, 4)\nd += torch.rand(4) * (GAP - near)\nreturn d",
            "x, near, far",
        ),
        "far",
        "x",
    ),
    "a sum with an operand that is cast on purpose": (
        "GRD302",
        module("self.fc = nn.Linear(2, 2)", "return self.fc(torch.ones(2) + GAP)"),
        "x.float()",
        "1",
    ),
    "a sum with what one caller passes": (
        "GRD302",
        module("self.fc = nn.Linear(2, 2)", "return self.fc(torch.ones(2) + GAP)")
        + "Net(1).forward(torch.randn(2))",
        "x",
        "x.argmax()",
    ),
    "a 0-dim decay in place": (
        "GRD302",
        module(
            "", "t = torch.zeros(2, 2, dtype=torch.float32)\nt *= torch.tensor(0.5)\nreturn x @ GAP"
        ),
        "t",
        "torch.eye(2)",
    ),
    "a library's own matmul": (
        "GRD302",
        module("", "return GAP.matmul(x, torch.eye(2))"),
        "kernels()",
        "torch",
    ),
    "noise with a learnt strength": (
        "GRD302",
        module("", "return x + torch.GAP(2, 2) * x.std()"),
        "randn",
        "ones",
    ),
    "a size among the keyword arguments": (
        "GRD302",
        module("", "w = torch.zeros(2, 2)\nw[0] = 1 / GAP\nreturn w", "x, **options"),
        "options.pop('size', len(x))",
        "x",
    ),
    "an optional parameter": (
        "GRD304",
        module("self.w = GAP(torch.ones(2)) if setting else None", "return x @ self.w"),
        "nn.Parameter",
        "",
    ),
    "an attribute that is moved on a second line": (
        "GRD304",
        module("self.w = torch.eye(2)\nself.w = self.w.cuda()", "return x GAP self.w"),
        "*",
        "@",
    ),
    "two attributes that are joined": (
        "GRD304",
        module(
            "self.a = torch.eye(2)\nself.fc = nn.Linear(2, 2)",
            "return self.fc(torch.cat([self.a, GAP]))",
        ),
        "x",
        "self.a.t()",
    ),
    "a filter that is kept in two forms": (
        "GRD304",
        module(
            "self.taps = torch.ones(2)\nself.bank = self.taps.repeat(2, 1)",
            "return x GAP self.bank",
        ),
        "*",
        "@",
    ),
    "a wrong annotation": (
        "GRD305",
        "def make(start: int = GAP):\n    return torch.tensor(start, requires_grad=True)",
        "0.5",
        "1",
    ),
    "a frozen module that is moved": (
        "GRD307",
        "def prepare(part: GAP):\n    part.requires_grad_(False)\n    part.to('cuda')",
        "UNet",
        "torch.Tensor",
    ),
    "a trained module that is moved": (
        "GRD307",
        "def prepare(part):\n    part.GAP\n    part.requires_grad_(True)\n    part.half()",
        "name",
        "unsqueeze(0)",
    ),
    "one of two modules, frozen and cast": (
        "GRD307",
        "part = GAP\npart.requires_grad_()\npart.double()",
        "load(a) if a else build()",
        "torch.ones(2) if a else torch.zeros(2)",
    ),
    "a module that was handed in, frozen and cast": (
        "GRD307",
        module("self.vae = GAP\nself.vae.requires_grad_(False)\nself.vae.half()", "return x"),
        "setting",
        "torch.ones(2)",
    ),
    "a cast that changes nothing": (
        "GRD307",
        "hot = torch.zeros(2, 2)\nhot.scatter_(1, labels, 1).GAP()",
        "float",
        "double",
    ),
    "random patches, not random pooling": (
        "GRD401",
        module("", "w = F.unfold(x, 2)\ni = torch.randint(0, 4, (3,))\nreturn w[GAP, i]"),
        ":",
        "torch.arange(3)",
    ),
    "a switch among the inputs": (
        "GRD402",
        module(
            "self.on = setting",
            "if many:\n    x, on = x\nelse:\n    on = None\n"
            "if GAP:\n    x = F.dropout(x)\nreturn x",
        ),
        "on",
        "self.on",
    ),
    "Tacotron's prenet": (
        "GRD402",
        "class GAP(nn.Module):\n    def forward(self, x):\n        return F.dropout(x)",
        "Prenet",
        "Postnet",
    ),
    "a rate that each caller of forward chooses": (
        "GRD402",
        module("self.keep = setting", "return F.dropout(x, 1 - GAP)", "x, keep")
        + "    def loss(self, x):\n        return self.forward(x, self.keep)",
        "keep",
        "self.keep",
    ),
    "attention beside a dropout layer": (
        "GRD403",
        module(
            "self.rate, self.fused, self.drop = rate, setting, nn.Dropout(rate)",
            "if GAP:\n    y = F.scaled_dot_product_attention(x, x, x, dropout_p=self.rate)\n"
            "else:\n    y = self.drop(x)\nreturn y",
        ),
        "self.training",
        "self.fused",
    ),
    "a new wrapper around an old layer": (
        "GRD404",
        module("self.fc = nn.Linear(2, 2)", "return nn.Sequential(GAP, nn.ReLU())(x)"),
        "self.fc",
        "nn.Linear(2, 2)",
    ),
    "layers with optimizers of their own": (
        "GRD405",
        module(
            "self.heads = [nn.Linear(2, 2) for _ in range(setting)]\n"
            "self.rest = [GAP for head in self.heads]",
            "return x",
        ),
        "torch.optim.SGD(head.parameters())",
        "0",
    ),
    "layers that a later method registers": (
        "GRD405",
        module("self.parts = [nn.Linear(2, 2) for _ in range(setting)]", "return x")
        + "    def attach(self):\n        for part in self.GAP.copy():\n"
        "            self.add_module(part.name, part)\n",
        "parts",
        "others",
    ),
    "a replay buffer": (
        "GRD501",
        "actor, critic = nn.Linear(2, 2), nn.Linear(2, 1)\n"
        "action = actor(state).data.numpy()\n"
        "(GAP(torch.FloatTensor(action))).sum().backward()",
        "critic",
        "critic(state) + ",
    ),
    "advantages as weights": (
        "GRD501",
        "net = nn.Linear(2, 1)\nvalues = torch.tensor([net(s) for s in states])\n"
        "(net(states) GAP values).sum().backward()",
        "*",
        "+",
    ),
    "a conversion after a type test": (
        "GRD501",
        module(
            "self.fc = nn.Linear(2, 2)",
            "y = self.fc(x)[0]\nif GAP:\n    y = torch.tensor(y)\nreturn y",
        ),
        "not torch.is_tensor(y)",
        "len(y)",
    ),
    "a fresh leaf to differentiate by": (
        "GRD501",
        "y = nn.Linear(1, 1)(x).sum()\n"
        "leaf = torch.tensor(y.item(), requires_grad=True)\nleafGAP.backward()",
        ".sin()",
        "",
    ),
    "an attack's fresh leaf": (
        "GRD501",
        "net = nn.Linear(2, 2)\n"
        "leaf = torch.tensor(net(x).detach().numpy()).float()\nleaf.requires_grad = True\n"
        "loss = net(leaf).sum()\nloss.backward()\nGAP",
        "step = leaf.grad.data.sign()",
        "print(leaf.grad, leaf.grad is None)",
    ),
    "a fresh leaf for an optimizer": (
        "GRD501",
        "net = nn.Linear(2, 2)\ncode = torch.tensor(net(x).detach().numpy(), requires_grad=True)\n"
        "torch.optim.SGD(GAP)\nnet(code).sum().backward()",
        "[code]",
        "net.parameters()",
    ),
    "a fresh leaf for autograd.grad": (
        "GRD501",
        "net = nn.Linear(2, 2)\ncode = torch.tensor(net(x).detach().numpy(), requires_grad=True)\n"
        "torch.autograd.grad(net(code).sum(), GAP)",
        "code",
        "net.weight",
    ),
    "an input that is renewed through NumPy": (
        "GRD501",
        "image = torch.ones(2, requires_grad=True)\n"
        "attack(torch.from_numpy(GAP.detach().numpy() - 0.1).requires_grad_())",
        "image",
        "nn.Linear(2, 2)(image)",
    ),
    "an array from a model that is frozen": (
        "GRD501",
        module(
            "self.net = setting", "y = self.net(x.exp())GAP\nreturn torch.tensor(y.numpy() / 2)"
        ),
        ".cpu()",
        ".detach().cpu()",
    ),
    "sizes that a layer returns beside its output": (
        "GRD501",
        module(
            "self.embed = setting",
            "y, (h, w) = self.embed(x.exp())\nreturn self.bias(torch.tensor([GAP, w])) + y",
        ),
        "h",
        "y.mean()",
    ),
    "weights for a matrix from unknown code": (
        "GRD501",
        "w = torch.from_numpy(nn.Linear(2, 2)(x).data.numpy())\n(w * GAP).sum().backward()",
        "kernels(x)[:2, :2]",
        "torch.ones(2)",
    ),
    "a weight that starts from another": (
        "GRD501",
        "old = nn.Linear(2, 2)\nnew = GAP(torch.tensor(old.weight.detach().numpy()))\n"
        "new.requires_grad_().sum().backward()",
        "nn.Parameter",
        "",
    ),
    "a parameter that is moved twice": (
        "GRD503",
        module("self.w = nn.Parameter(torch.ones(2)GAP).to(setting)", "return x @ self.w"),
        ".to(setting)",
        "",
    ),
    "a guard against a scale of zero": (
        "GRD602",
        "def f(x, scale=0.5):\n    return x.exp().clamp(max=GAP + 1e-9)",
        "scale * 2",
        "1",
    ),
    "a margin for float64, as a setting": (
        "GRD602",
        "class Ball:\n    def __init__(self, eps=GAP):\n        self.eps = eps\n"
        "    def angle(self, x):\n        return x.clamp(max=1 - self.eps).acos()",
        "1e-12",
        "1e-8",
    ),
    "a margin for float64, in a file that uses it": (
        "GRD602",
        "DTYPE = torch.GAP\ndef angle(x):\n    return x.clamp(max=1 - 1e-12).acos()",
        "float64",
        "float32",
    ),
    "a range between two settings": (
        "GRD602",
        "def f(x, low=1e-14, high=1):\n    return x.sigmoid() * (GAP - low)",
        "high",
        "1",
    ),
    "the probability of a sampled action": (
        "GRD605",
        "def loss(logits, action):\n    return logits.softmax(1)GAP.log()",
        ".gather(1, action)",
        "",
    ),
    "a log that only picks": (
        "GRD605",
        "def decode(logits):\n    score, index = logits.softmax(1).log().max(1)\n"
        "    return GAP + 1",
        "index",
        "score",
    ),
    "probabilities whose zeros are handled": (
        "GRD605",
        "def entropy(logits):\n    p = logits.softmax(1)\n"
        "    return torch.where(p > GAP, -p * p.log(), 0).sum()",
        "0",
        "limit",
    ),
    "a temperature from the settings": (
        "GRD605",
        "def loss(scores, config, tau=0.01):\n    return (scores / GAP).softmax(1).log().sum()",
        "config.tau",
        "tau",
    ),
}


@pytest.mark.parametrize("idiom", IDIOMS)
def test_idiom(workspace, idiom):
    code, program, correct, faulty = IDIOMS[idiom]
    workspace.write("correct.py", HEADER + program.replace("GAP", correct))
    workspace.write("faulty.py", HEADER + program.replace("GAP", faulty))
    assert [(each["path"], each["code"]) for each in workspace.json()] == [("faulty.py", code)]


def test_comments_of_a_removed_constructor_are_kept(workspace):
    path = workspace.write(
        "old.py",
        HEADER + "class Fn(Function):\n    def __init__(self, k):  # one\n        # two\n"
        "        self.k = k  # three\n\n    def forward(self, x):\n        return x * self.k\n\n"
        "    def backward(self, g):\n        return g * self.k\ny = Fn(2)(x)\n",
    )
    assert workspace.run("--fix").status == 0
    assert path.read_text().removeprefix(HEADER).splitlines()[1:7] == [
        "    @staticmethod",
        "    def forward(ctx, x, k):",
        "        # one",
        "        # two",
        "        # three",
        "        ctx.k = k",
    ]


def test_a_saved_tuple_that_is_doubled_is_still_unpacked(workspace):
    path = workspace.write(
        "square.py",
        HEADER + "class Fn(Function):\n    @staticmethod\n    def forward(ctx, x):\n"
        "        ctx.save_for_backward(x)\n        return x * x\n    @staticmethod\n"
        "    def backward(ctx, g):\n        x = ctx.saved_tensors\n        return 2 * x * g\n",
    )
    assert workspace.run("--fix").status == 0
    assert "(x,) = ctx.saved_tensors" in path.read_text()


def test_a_fix_does_not_take_its_dtype_from_a_list(workspace):
    forward = "x = batches[0].exp()\nreturn x @ torch.eye(2)"
    path = workspace.write("net.py", HEADER + module("", forward, "batches"))
    assert workspace.run("--fix", "--unsafe-fixes").status == 0
    assert "torch.eye(2, dtype=x.dtype, device=x.device)" in path.read_text()
