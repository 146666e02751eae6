import torch


def distances(points):
    delta = points[:, None, :] - points[None, :, :]
    squared = (delta * delta).sum(-1)
    dist = squared.sqrt()  # culprit
    return dist.sum(dim=1)


torch.manual_seed(26)
points = torch.randn(3, 2, dtype=torch.float64, requires_grad=True)
torch.autograd.gradcheck(
    distances, (points,)
)  # expect: check=failed gradient=any causes=non-finite
