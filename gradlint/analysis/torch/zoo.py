"""Building and calling the well-known models of other libraries."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gradlint.analysis.python import calls
from gradlint.analysis.python.truth import truth
from gradlint.analysis.syntax.bindings import imported_callee
from gradlint.analysis.torch import effects, layers, models, modules
from gradlint.analysis.torch.classes import is_outside_layer
from gradlint.analysis.torch.tables import zoo
from gradlint.analysis.torch.tables.zoo import Family
from gradlint.analysis.trace.arguments import Arguments
from gradlint.analysis.trace.data import RAW, Data
from gradlint.analysis.trace.names import Name, external
from gradlint.analysis.trace.values import FALSE, Const, Instance, Seq, Value, as_text

if TYPE_CHECKING:
    from gradlint.analysis.torch.machine import TorchMachine

_FAMILY = "<family>"
# They replace the layers that follow the mode.
_OTHER_LAYERS = {"norm_layer", "dropout", "config"}


def create(m: TorchMachine, name: Name, arguments: Arguments) -> Value | None:
    if name.parent == "torchvision.models":
        return _of_family(m, name, arguments, _match(zoo.TORCHVISION, name.last))
    if name.root == "timm" and name.last == "create_model":
        chosen = (as_text(arguments.get(0, "model_name")) or "").partition(".")[0]
        return _of_family(m, name, arguments, _match(zoo.TIMM, chosen))
    if name.root == "transformers" and name.last == "from_pretrained":
        return _pretrained(m, external(name.parent), arguments)
    normalises = layers.gives_probabilities(arguments.keywords.get("activation"))
    is_known = is_outside_layer(name) or (normalises and _is_activated_last(name))
    return layers.create(m, name, arguments) if is_known else None


def _is_activated_last(name: Name) -> bool:
    is_dgl = re.fullmatch(r"dgl\.nn(\.pytorch)?(\.conv)?", name.parent)
    return bool(is_dgl) and name.last in zoo.ACTIVATED_LAST


def final_activation(layer: Instance) -> Value | None:
    """Return the function that a library's layer was given to apply to its result."""
    if type(layer.cls) is not Name or not _is_activated_last(layer.cls) or layer.assigned:
        return None
    later = layer.arguments.keyword(zoo.ACTIVATED_LAST[layer.cls.last])
    is_last = later is None or truth(later) is False
    return layer.arguments.keywords.get("activation") if is_last else None


def _match(families: dict[str, Family], name: str) -> Family | None:
    return next((each for pattern, each in families.items() if re.fullmatch(pattern, name)), None)


def _of_family(
    m: TorchMachine, name: Name, arguments: Arguments, family: Family | None
) -> Instance | None:
    if family is None:
        return None
    model = layers.create(m, name, arguments)
    if not arguments.open_keywords and _OTHER_LAYERS.isdisjoint(arguments.keywords):
        model.store[_FAMILY] = Const(family)
    return model


def _pretrained(m: TorchMachine, cls: Name, arguments: Arguments) -> Instance | None:
    if not re.fullmatch(zoo.PRETRAINED, cls.last):
        return None
    is_usual = not any("drop" in keyword for keyword in arguments.keywords)
    checkpoint = as_text(arguments.get(0, "pretrained_model_name_or_path")) or ""
    drops = is_usual and (
        re.fullmatch(zoo.PRETRAINED_WITH_DROPOUT, cls.last)
        or re.fullmatch(zoo.CHECKPOINTS_WITH_DROPOUT, checkpoint)
    )
    model = _of_family(m, cls, arguments, Family(zoo.DROPOUT if drops else ""))
    assert model is not None
    m.emit(effects.MODE, model, arguments.site, FALSE)
    return model


def _family_of(model: Instance) -> Family | None:
    stored = model.store.get(_FAMILY)
    return stored.value if type(stored) is Const and type(stored.value) is Family else None


def follows_mode(model: Instance) -> str:
    """Return what the model's own layers hold that depends on the mode, if that is known."""
    family = _family_of(model)
    if family is None:
        return ""
    keeps_its_head = family.head not in model.store and modules.REFITTED not in model.methods
    return family.follows_mode or (zoo.DROPOUT if family.head_drops and keeps_its_head else "")


def call(m: TorchMachine, model: Instance, arguments: Arguments) -> Value:
    """A head that the project has put in is called on the body's result."""
    result = models.output(m, arguments, model)
    if (activation := final_activation(model)) and layers.gives_probabilities(activation):
        return calls.call(m, activation, Arguments(model.site, [result]))
    family = _family_of(model)
    head = model.store.get(family.head) if family else None
    # Where the head is `fc`, it is a linear layer.
    if family and family.head == "fc" and head is None and not (model.escaped or model.assigned):
        result.range, result.range_origin = RAW, result
    # SqueezeNet goes on to flatten what its head gives.
    is_last = type(model.cls) is Name and not model.cls.last.startswith("squeezenet")
    if type(head) is not Instance or not is_last:
        return result
    return calls.call(m, head, Arguments(arguments.site, [result]))


def is_part(value: Data) -> bool:
    """Whether it is a submodule of one of these models, such as a ResNet's `layer1`."""
    if value.op != "attribute" or value.layer is None or _family_of(value.layer) is None:
        return False
    return type(value.detail) is tuple and value.detail[0] in zoo.PARTS


def is_accelerator(value: Value) -> bool:
    return type(value) is Data and imported_callee(value.site) == "accelerate.Accelerator"


def prepare(m: TorchMachine, arguments: Arguments) -> Value:
    """A model comes back moved and wrapped. Optimizers and loaders come back as accelerate's."""
    results: list[Value] = []
    for given in arguments.positional:
        wrapped = calls.opaque_call(m, arguments.replace([given], {}))
        results.append(given if type(given) is Instance and given.is_module else wrapped)
    return results[0] if len(results) == 1 else Seq("tuple", tuple(results))
