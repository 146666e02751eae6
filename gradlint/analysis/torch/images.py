"""The shape of a sample of torchvision's datasets, after its transforms."""

from __future__ import annotations

from gradlint.analysis.syntax.bindings import callee_name
from gradlint.analysis.torch.shapes import Sizes
from gradlint.analysis.torch.tables.words import words
from gradlint.analysis.trace.data import Data
from gradlint.analysis.trace.values import Seq, Value, as_int

_DATASETS: dict[str, Sizes] = {
    **dict.fromkeys(words("MNIST FashionMNIST KMNIST EMNIST"), (1, 28, 28)),
    **dict.fromkeys(words("CIFAR10 CIFAR100 SVHN"), (3, 32, 32)),
    "STL10": (3, 96, 96),
    "ImageFolder": (3, None, None),
}
_KEEPING_THE_SHAPE = words(
    """ToTensor Normalize RandomHorizontalFlip RandomVerticalFlip ColorJitter RandomAffine
    RandomErasing RandomGrayscale AutoAugment RandAugment"""
)
_SETTING_THE_SIZE = words("Resize CenterCrop RandomCrop RandomResizedCrop")


def called(value: Value | None) -> str:
    """Return the full name of the function or class, not followed, that gave a value."""
    return callee_name(value.site) if type(value) is Data and value.op == "call" else ""


def shape_of_sample(dataset: Data) -> Sizes | None:
    """Return the shape of the image, if the label is a plain number."""
    package, _, name = called(dataset).rpartition(".")
    arguments = dataset.arguments
    if not package.startswith("torchvision.datasets") or not arguments.complete:
        return None
    if arguments.keywords.keys() & {"target_transform", "loader"}:
        return None
    transform = arguments.get(1, "transform") if name == "ImageFolder" else None
    steps = _steps(transform or arguments.keywords.get("transform"))
    shape = _DATASETS.get(name) if "ToTensor" in map(_name, steps) else None
    for step in steps:
        shape = shape and _transformed(shape, step)
    return shape


def _name(transform: Value | None) -> str:
    package, _, name = called(transform).rpartition(".")
    return name if package.startswith("torchvision.transforms") else ""


def _steps(transform: Value | None) -> list[Value | None]:
    is_a_list = type(transform) is Data and _name(transform) == "Compose"
    parts = transform.argument(0, "transforms") if type(transform) is Data and is_a_list else None
    return list(parts.items) if type(parts) is Seq and parts.exact else [transform]


def _transformed(shape: Sizes, transform: Value | None) -> Sizes | None:
    name = _name(transform)
    if name in _KEEPING_THE_SHAPE:
        return shape
    if name not in _SETTING_THE_SIZE or type(transform) is not Data:
        return None
    size = transform.argument(0, "size")
    if type(size) is Seq and size.exact and len(size.items) == 2:
        return [shape[0], *map(as_int, size.items)]
    # One number resizes the shorter side, and the other keeps its proportion.
    is_square = name != "Resize" or shape[1] == shape[2] is not None
    return [shape[0], *[as_int(size) if is_square else None] * 2]
