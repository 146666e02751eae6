"""Values through Python's constructs, and Unknown where they cannot be followed."""

import pytest

F32, F64 = "float32", "float64"

CASES = {
    "branches that agree": ("x = torch.ones(1) if flag else torch.zeros(2)\nshow(x)", F32),
    "branches that disagree": ("x = torch.ones(1)\nif flag:\n  x = x.double()\nshow(x)", None),
    "a branch that constants decide": (
        "x = torch.ones(1)\nif 2 > 1:\n  x = x.double()\nshow(x)",
        F64,
    ),
    "a branch that raises": (
        "x = torch.ones(1).double()\nif flag:\n  x = 0\n  raise E\nshow(x)",
        F64,
    ),
    "a change in place on one path": (
        "x = torch.ones(1)\ny = x\nif flag:\n  y.data = y.data.double()\nshow(x)",
        None,
    ),
    "a value that a loop hands on": (
        "x = y = torch.ones(1)\nfor _ in items:\n  y = x\n  x = x.double()\nshow(y)",
        None,
    ),
    "a break before the cast": (
        "x = torch.ones(1)\nfor _ in (1, 2):\n  if flag:\n    break\n  x = x.double()\nshow(x)",
        None,
    ),
    "a handler": ("x = torch.ones(1)\ntry:\n  f()\nexcept E:\n  x = x.double()\nshow(x)", None),
    "a match": ("x = torch.ones(1)\nmatch y:\n  case [x]:\n    pass\nshow(x)", None),
    "an early return": (
        "def f(x):\n  if flag:\n    return x\n  return x.double()\nshow(f(torch.ones(1)))",
        None,
    ),
    "a closure": ("def f(d):\n  return lambda: torch.ones(1, dtype=d)\nshow(f(float)())", F64),
    "a global that a call rebinds": (
        "x = torch.ones(1)\ndef f():\n  global x\n  x = x.double()\nf()\nshow(x)",
        F64,
    ),
    "keywords from a dict": ("o = {'dtype': torch.double}\nshow(torch.ones(1, **o))", F64),
    "unknown keywords": ("show(torch.ones(1, **options))", None),
    "a dict that unknown code gets": ("o = {}\nfill(o)\nshow(torch.ones(1, **o))", None),
    "a list that unknown code gets": ("xs = [torch.ones(1)]\ncast(xs)\nshow(xs[0])", None),
    "a move to an unknown target": ("show(torch.ones(1).to(target))", None),
    "a move to a device": ("d = 'cuda' if flag else 'cpu'\nshow(torch.ones(1).to(d))", F32),
    "an unknown decorator": ("@wrap\ndef f():\n  return torch.ones(1)\nshow(f())", None),
    "a name that is tidied": (
        "k = ' Double'.strip().lower()\nshow(torch.ones(1, dtype=float if k == 'double' else int))",
        F64,
    ),
    "a prefix": ("show(torch.ones(1, dtype=float if 'fp64'.startswith('fp') else int))", F64),
    "a missing argument": ("def f(a, *, b):\n  return torch.ones(1)\nshow(f(1))", None),
    "a surplus argument": ("def f(a):\n  return torch.ones(1)\nshow(f(1, 2))", None),
    "a wrong keyword": ("def f(a=1):\n  return torch.ones(1)\nshow(f(b=1))", None),
    "a constructor that refuses": (
        "class A:\n  def __init__(self, a): pass\n  def f(self): return torch.ones(1)\n"
        "show(A().f())",
        None,
    ),
    "a shadowed torch": ("torch = other\nshow(torch.ones(1))", None),
    "a star import": ("from torch import *\nshow(ones(1, dtype=float64))", F64),
    "a default dtype": ("torch.set_default_dtype(torch.double)\nshow(torch.ones(1))", F64),
    "a default dtype set elsewhere": (
        "def f():\n  torch.set_default_dtype(torch.double)\nshow(torch.ones(1))",
        None,
    ),
    "a diamond of classes": (
        "class A:\n  d = torch.half\nclass B(A): pass\nclass C(A):\n  d = torch.double\n"
        "class D(B, C): pass\nshow(torch.ones(1, dtype=D().d))",
        F64,
    ),
    "a dataclass and a property": (
        "from dataclasses import dataclass\n@dataclass\nclass P:\n  d: type\n  @property\n"
        "  def x(self):\n    return torch.ones(1, dtype=self.d)\nshow(P(float).x)",
        F64,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_dtype(program, case):
    text, dtype = CASES[case]
    assert program.dtypes(text) == [dtype]


MAKE = "def make():\n  return torch.ones(1).double()"


@pytest.mark.parametrize(
    "use",
    [
        "from pack.inner import make\nshow(make())",
        "import pack.inner\nshow(pack.inner.make())",
        "from pack import inner as i\nshow(i.make())",
        "from pack import make\nshow(make())",
        "from pack import *\nshow(make())",
    ],
)
def test_other_files(program, use):
    files = {"pack__dir____init__": "from .inner import *", "pack__dir__inner": MAKE}
    assert program.dtypes(use, **files) == [F64]


def test_imports_are_found_under_src(program):
    assert program.dtypes("from lib import make\nshow(make())", src__dir__lib=MAKE) == [F64]


def test_a_conftest_that_sets_the_default_dtype_makes_it_unknown(program):
    conftest = "torch.set_default_dtype(torch.double)"
    assert program.dtypes("show(torch.ones(1))", conftest=conftest) == [None]


def test_a_tensor_of_another_file_may_have_been_changed(program):
    assert program.dtypes("from data import x\nshow(x)", data="x = torch.ones(1)") == [None]


def test_only_what_is_used_is_read(program):
    facts = program.facts("import used, unused\nused.make()", used=MAKE, unused=MAKE)
    read = {name.rpartition("/")[2] for name in facts.project.reader.digests}
    assert read == {"main.py", "used.py"}


DOUBLING = "\n".join(f"a{n + 1} = [a{n}, a{n}]" for n in range(60))
FANNING = "\n".join(
    f"def f{n}(x):\n  return " + " + ".join([f"f{n + 1}(x)"] * 9) for n in range(30)
)
NESTED_LOOPS = "".join(f"{' ' * n}for i{n} in (1, 2, 3):\n" for n in range(19)) + " " * 19 + "f(i0)"
ENDLESS = {
    "recursion": "def f(x):\n  return f(x) + g(x)\ndef g(x):\n  return f(x)\nf(1)",
    "calls that fan out": f"{FANNING}\nf0(torch.ones(1))",
    "calls that fan out, in a gradcheck": f"{FANNING}\ntorch.autograd.gradcheck(f0, x)",
    "a huge power": "x = 9 ** 9 ** 9\ny = 1 << 10 ** 20\nz = 10 ** 400 * 1.0",
    "huge repeats": "x = [0] * 10 ** 12\ny = 'a' * 10 ** 12\nz = list(range(10 ** 15))",
    "squares": "x = 7\n" + "x = x * x\n" * 60,
    "a list in itself": "x = []\nx.append(x)\ntorch.tensor(x)\nf(x)\ny = x if c else [x]",
    "lists that double": f"a0 = [torch.ones(1)]\n{DOUBLING}\ntorch.cat(a60)\nf(a60)",
    "tuples that grow": "x = (1,)\n" + "x = (*x, *x) + x\n" * 60,
    "nested loops": NESTED_LOOPS,
    "a cycle of imports": "from other import a\nb = a\na()",
    "a cycle of stars": "from other import *\nmissing()",
    "a cycle of bases": "from other import B\nclass A(B): pass\nA().f()",
    "a module in itself": "m = nn.Sequential()\nm.append(m)\nm.append(m)\nm.double()(x)",
    "a module that builds itself": (
        "class M(nn.Module):\n  def __init__(self):\n    self.a = [M(), M()]\n    self.b = M()\n"
        "  def forward(self, x):\n    return M()(self.b(x))\ntorch.autograd.gradcheck(M(), x)"
    ),
    "a factory of Functions": (
        "def make():\n  class Fn(torch.autograd.Function):\n    @staticmethod\n"
        "    def forward(ctx, x):\n      return make().apply(x)\n  return Fn\nmake().apply(x)"
    ),
    "a callable that calls itself": "class B:\n  __call__ = None\nB.__call__ = B()\nB()()",
}


@pytest.mark.parametrize("case", ENDLESS)
def test_work_is_bounded(program, case):
    other = "from main import *\nfrom main import A, b as a\nclass B(A): pass"
    facts = program.facts(f"{ENDLESS[case]}\nshow(torch.ones(1))", other=other)
    assert any(facts.ops(["ones"]))
    assert len(facts.operations) < 200_000
