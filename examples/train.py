"""Trains without an error, and has three common faults. Run `gradlint examples/` to see them."""

import torch
import torch.nn.functional as F
from model import Classifier


def train_one_epoch(model, batches, optimizer):
    total = 0
    for x, labels in batches:
        loss = F.cross_entropy(model(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        total += loss.item()
    print(f"loss {total / len(batches):.3f}")


@torch.no_grad()
def accuracy(model, x, labels):
    model.eval()
    return (model(x).argmax(dim=1) == labels).float().mean().item()


def main():
    torch.manual_seed(0)
    x = torch.randn(640, 8)
    labels = x[:, :3].argmax(dim=1)
    batches = list(zip(x[:512].split(32), labels[:512].split(32), strict=True))
    model = Classifier(8, 3)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(5):
        train_one_epoch(model, batches, optimizer)
        print(f"accuracy {accuracy(model, x[512:], labels[512:]):.2f}")


if __name__ == "__main__":
    main()
