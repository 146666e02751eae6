import torch
from torch.autograd import gradcheck

STEP = 1e-14


def log_partition(energies):
    return torch.logsumexp(-energies, dim=1)


torch.manual_seed(45)
energies = torch.randn(2, 4, dtype=torch.float64, requires_grad=True)
gradcheck(
    log_partition, (energies,), eps=STEP
)  # expect: check=failed gradient=correct causes=step-size
