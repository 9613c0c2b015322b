"""Exports a PyTorch model to ONNX, with all that Ferry needs to train it as PyTorch would."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ._marks import mark
from ._preparation import describe_images
from ._tracing import TRANSLATIONS, ExportError, tracing

__all__ = ["ExportError", "save"]

_LARGEST_FILE = 2**31 - 2**27  # protobuf's limit, less room for the graph


def save(
    model: nn.Module,
    example_inputs: Tensor | Sequence[Any] | Mapping[str, Any],
    path: str | os.PathLike[str],
) -> None:
    """Writes `model` to `path`, and leaves the model as it was.

    `example_inputs` is a tensor, the arguments of `forward` in order, or its arguments by name. The
    first axis of each tensor is the batch, which the file leaves open.

    The file keeps which parameters require a gradient, where `detach` and `no_grad` stop one, and
    which dropout and batch-norm modules are in training mode. Other runtimes compute from it what
    the model does in evaluation mode. A model that Ferry could not train as PyTorch does raises
    ExportError. For one of timm's models, the file also says how images are prepared.
    """
    args, kwargs, shapes = _with_open_batch(example_inputs)
    with torch.inference_mode(False), torch.enable_grad(), tracing(model):
        traced = torch.export.export(model, args, kwargs, dynamic_shapes=shapes, strict=False)
    # The optimiser would merge equal parameters, and fold small ones into constants.
    program = torch.onnx.export(
        traced, custom_translation_table=TRANSLATIONS, optimize=False, verbose=False
    )
    assert program is not None and program.exported_program is not None
    signature = program.exported_program.graph_signature
    written = [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]
    if written:
        raise ExportError(
            f"the model writes to '{written[0]}' in its forward pass, which an ONNX file cannot "
            "do; call eval() on that module if the tensor may stay as it is"
        )
    file = program.model_proto
    mark(file, model)
    describe_images(file, model)
    _write(file, Path(path))


def _with_open_batch(
    example_inputs: Tensor | Sequence[Any] | Mapping[str, Any],
) -> tuple[tuple[Any, ...], dict[str, Any], torch.export.ShapesCollection]:
    if isinstance(example_inputs, Tensor):
        example_inputs = (example_inputs,)
    given = (
        ((), dict(example_inputs))
        if isinstance(example_inputs, Mapping)
        else (tuple(example_inputs), {})
    )
    lengths = [len(x) for x in pytree.tree_leaves(given) if isinstance(x, Tensor) and x.ndim > 0]
    if not lengths or lengths[0] == 0:
        raise ExportError("the example inputs need a tensor with a batch of rows on its first axis")
    shapes = torch.export.ShapesCollection()

    def prepare(x: Tensor) -> Tensor:
        if x.ndim == 0 or len(x) != lengths[0]:
            return x.detach().clone()
        # PyTorch takes a length of 1 to be fixed.
        rows = torch.cat([x.detach()] * (2 if len(x) == 1 else 1))
        shapes[rows] = {0: torch.export.Dim.DYNAMIC}
        return rows

    args, kwargs = pytree.tree_map_only(Tensor, prepare, given)
    return args, kwargs, shapes


def _write(file: onnx.ModelProto, path: Path) -> None:
    """Replaces an older file only with a whole one."""
    size = sum(len(tensor.raw_data) for tensor in file.graph.initializer)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ferry-export-") as folder:
        onnx.save_model(
            file,
            Path(folder, path.name),
            format="protobuf",
            save_as_external_data=size > _LARGEST_FILE,
            location=f"{path.name}.data",
        )
        for part in sorted(Path(folder).iterdir(), reverse=True):
            part.replace(path.with_name(part.name))
