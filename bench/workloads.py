"""Saves each model's weights and batch, so that all contestants start alike.

usage: workloads.py FOLDER MODEL...

A model whose folder is there already is not saved again.
It prints the floating-point operations in a training step of each, as a JSON object.
"""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy
import torch
from adapted_llama import ADAPTED, AdaptedLlama
from families import FAMILIES
from safetensors.torch import save_file
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from models import WORKLOADS, Mlp, Resnet18, Workload


def seeded(model: str) -> Workload:
    """The same in every process."""
    torch.manual_seed(0)
    return (WORKLOADS | FAMILIES | ADAPTED)[model]()


class OperationCounter(TorchFunctionMode):
    """Counts products alone: each once, and once more for each operand that has a gradient."""

    operations = 0

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in (functional.linear, functional.conv1d, functional.conv2d):
            x, weight = args[:2]
            self.operations += 2 * result.numel() * weight[0].numel() * (2 + x.requires_grad)
        elif function is functional.scaled_dot_product_attention:
            self.operations += 2 * result.numel() * args[1].shape[-2] * 2 * 3
        elif function is torch.lstm:
            steps = args[0].shape[0] * args[0].shape[1]
            matrices = [weight.numel() for weight in args[2] if weight.dim() == 2]
            self.operations += 2 * steps * (3 * sum(matrices) - matrices[0])
        return result


def count_operations(workload: Workload) -> int:
    counter = OperationCounter()
    with counter:
        workload.model(*workload.inputs.values())
    return counter.operations


def save_for_ggml(model: Mlp, workload: Workload, path: Path) -> None:
    """In the form that ggml_peer.c describes."""
    x = workload.inputs["x"]
    widths = [x.shape[1], *(layer.out_features for layer in model.layers)]
    labels = functional.one_hot(workload.labels, widths[-1]).float()
    tensors = [torch.tensor([len(x), len(model.layers), *widths]), *model.parameters(), x, labels]
    path.write_bytes(b"".join(tensor.detach().numpy().tobytes() for tensor in tensors))


def export(workload: Workload, path: Path) -> None:
    """As the manual tells users to."""
    sys.path.append(str(Path(__file__).parents[1] / "python"))
    with redirect_stdout(sys.stderr):
        import_module("ferry_export").save(workload.model, list(workload.inputs.values()), path)


def save(workload: Workload, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if folder.name in FAMILIES:
        export(workload, folder / "model.onnx")
    elif isinstance(workload.model, AdaptedLlama):
        workload.model.save(workload.inputs["tokens"], folder)
    else:
        state = workload.model.state_dict()
        weights = {name: value for name, value in state.items() if value.is_floating_point()}
        save_file(weights, folder / "weights.safetensors")
    numpy.save(folder / "labels.npy", workload.labels.numpy())
    for name, values in workload.inputs.items():
        numpy.save(folder / f"input-{name}.npy", values.numpy())
    if type(workload.model) is Mlp:
        save_for_ggml(workload.model, workload, folder / "ggml.bin")
    if type(workload.model) is Resnet18:
        torch.onnx.export(
            workload.model,
            tuple(workload.inputs.values()),
            folder / "model.onnx",
            input_names=list(workload.inputs),
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
            dynamo=False,
        )


def main() -> None:
    folder, *models = sys.argv[1:]
    operations = {}
    for model in models:
        workload = seeded(model)
        if not Path(folder, model, "labels.npy").exists():
            save(workload, Path(folder, model))
        operations[model] = count_operations(workload)
    print(json.dumps(operations))


if __name__ == "__main__":
    main()
