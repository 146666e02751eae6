import torch as th


class RBF(th.nn.Module):
    def __init__(self, count):
        super().__init__()
        self.centres = th.nn.Parameter(th.randn(count))
        self.register_buffer("width", th.tensor(0.8))

    def forward(self, x):
        offset = x.unsqueeze(-1) - self.centres
        return th.exp(-((offset / self.width) ** 2))


def main():
    th.manual_seed(5)
    layer = RBF(3)
    x = th.randn(4, requires_grad=True)
    th.autograd.gradcheck(
        lambda t: layer(t).sum(-1), (x,)
    )  # expect: check=failed gradient=correct causes=precision


if __name__ == "__main__":
    main()
