import torch
import torch.nn.functional as F
from torch.autograd import gradgradcheck


def make_router(experts, temperature):
    def route(logits):
        choice = F.gumbel_softmax(logits, tau=temperature)  # culprit
        return choice @ experts

    return route


torch.manual_seed(23)
experts = torch.randn(3, 2, dtype=torch.float64)
logits = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
gradgradcheck(
    make_router(experts, 1.0), (logits,)
)  # expect: check=failed gradient=correct causes=random
