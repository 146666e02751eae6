import torch


def make_objective(design, target, strength):
    def objective(weights):
        fit = (design @ weights - target).pow(2).mean()
        penalty = weights.pow(2).sum().item()  # culprit
        return fit + strength * penalty

    return objective


torch.manual_seed(31)
design = torch.randn(5, 3, dtype=torch.float64)
target = torch.randn(5, dtype=torch.float64)
weights = torch.randn(3, dtype=torch.float64, requires_grad=True)
torch.autograd.gradcheck(
    make_objective(design, target, 0.5), weights
)  # expect: check=failed gradient=wrong causes=graph-cut
