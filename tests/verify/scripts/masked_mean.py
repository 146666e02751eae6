import torch
from torch.autograd import gradcheck


def masked_mean(tokens, mask):
    total = (tokens * mask).sum(dim=1)
    count = mask.sum(dim=1)
    mean = total / count  # culprit
    return torch.tanh(mean)


torch.manual_seed(28)
tokens = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
lengths = torch.tensor([4, 0, 2])
mask = torch.arange(4) < lengths[:, None]
ok = gradcheck(
    masked_mean, (tokens, mask), raise_exception=False
)  # expect: check=failed gradient=any causes=non-finite
print(ok)
