"""The call raises as given, and runs once its modules are float64."""

import torch

from gradlint.verify.lab.probe import Probe
from gradlint.verify.lab.sites import site_of
from gradlint.verify.lab.tensors import dtype_name, is_continuous, is_narrow, tensors_in
from gradlint.verify.result import Cause


def explain(given: Probe, double: Probe) -> list[Cause]:
    if given.error is None or double.error is not None:
        return []
    inputs = [t for t in tensors_in(given.subject.inputs) if is_continuous(t)]
    given.activate()
    passed = {t.dtype for t in inputs}
    wide = any(not is_narrow(dtype) for dtype in passed)
    odd = [
        held.tensor
        for key, held in given.sandbox.held.items()
        if key in double.survey.read
        and is_continuous(held.tensor)
        and is_narrow(held.tensor.dtype) == wide
    ]
    if not odd:
        return []
    name = given.sandbox.name_of(odd[0])
    remedy = "call .double() on the module as well as on the inputs"
    if name is None or not _is_registered(given, odd[0]):
        remedy = "make that tensor float64 too; Module.double() reaches only parameters and buffers"
    others = f" and {len(odd) - 1} more" if len(odd) > 1 else ""
    message = (
        f"{'float64' if wide else dtype_name(inputs[0].dtype)} input met "
        f"{f'`{name}`' if name else 'a tensor'}{others} in {dtype_name(odd[0].dtype)}; "
        "the call runs once all are float64"
    )
    return [site_of(given.error).cause("module-dtype", message, remedy)]


def _is_registered(probe: Probe, tensor: torch.Tensor) -> bool:
    return any(
        tensor is value
        for module in probe.sandbox.modules
        for value in (*module._parameters.values(), *module._buffers.values())
    )
