"""Writes families/: each network from both of PyTorch's exporters, a batch, and PyTorch's losses.

Needs torch, onnx and onnxscript. The losses are of full-batch momentum steps in float64: one row
in training mode, and one in evaluation mode. The dynamo exporter is given the latter, because that
of PyTorch 2.10 fails on batch norm in training mode.
"""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from networks import CLASSES, FAMILIES
from torch import Tensor, nn

ROWS = 5
STEPS = 6
LEARNING_RATE = 0.05

# Each export's batch differs from ROWS. The first leaves it open; the others fix it.
SCRIPT: dict[str, Any] = {
    "dynamo": False,
    "training": torch.onnx.TrainingMode.TRAINING,
    "do_constant_folding": False,
}
EXPORTS: dict[str, tuple[int, dict[str, Any]]] = {
    "script": (2, {**SCRIPT, "dynamic_axes": {"x": {0: "batch"}, "y": {0: "batch"}}}),
    "single": (1, {**SCRIPT, "opset_version": 14}),
    "dynamo": (2, {"optimize": False, "verbose": False}),
    "default": (1, {"verbose": False}),
}


def losses_of(network: nn.Module, x: Tensor, labels: Tensor) -> list[float]:
    network = copy.deepcopy(network).double()
    optimizer = torch.optim.SGD(network.parameters(), LEARNING_RATE, momentum=0.9)
    losses = []
    for _ in range(STEPS):
        loss = nn.functional.cross_entropy(
            network(x.double() if x.is_floating_point() else x), labels
        )
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return losses


def strip(model: onnx.ModelProto) -> None:
    """Drops the stack traces and inferred shapes, which are most of a file."""
    graph = model.graph
    del graph.value_info[:]
    bodies = [node for function in model.functions for node in function.node]
    for part in [
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.initializer,
        *model.functions,
        *bodies,
    ]:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")


def export(network: nn.Module, example: Tensor, path: Path, options: dict[str, Any]) -> None:
    torch.onnx.export(
        copy.deepcopy(network),
        (example,),
        path,
        input_names=["x"],
        output_names=["y"],
        external_data=False,
        **options,
    )
    model = onnx.load(path)
    strip(model)
    onnx.save(model, path)


def main() -> None:
    folder = Path(__file__).parent / "families"
    folder.mkdir(exist_ok=True)
    for name, family in FAMILIES.items():
        torch.manual_seed(0)
        network = family.make()
        with torch.no_grad():  # Exporters merge initializers that are equal.
            for parameter in network.parameters():
                parameter += 0.05 * torch.randn_like(parameter)
            for name_of_buffer, buffer in network.named_buffers():
                if "running" in name_of_buffer:
                    buffer += 0.2 * torch.rand_like(buffer)
        x, labels = family.rows(ROWS), torch.randint(CLASSES, (ROWS,))
        np.save(folder / f"{name}.x.npy", x.numpy())
        np.save(folder / f"{name}.labels.npy", labels.numpy())
        losses = [losses_of(network.train(training), x, labels) for training in (True, False)]
        np.save(folder / f"{name}.losses.npy", np.array(losses))
        for kind, (rows, options) in EXPORTS.items():
            export(
                network.train("training" in options),
                x[:rows],
                folder / f"{name}.{kind}.onnx",
                options,
            )


if __name__ == "__main__":
    main()
