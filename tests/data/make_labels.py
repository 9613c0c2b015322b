"""Writes the fixtures of tests/test_labels.c: labels of each kind, and PyTorch's results.

Run it from the project's root. The model multiplies each row by gains that start at 1. A case's
results are the losses of four steps, and then the loss and the accuracy over all rows.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

FOLDER = Path("tests/data/labels")
ROWS = 7
BATCH = 4


def write_case(name: str, logits: Tensor, axis: int, labels: Tensor, stored: Tensor) -> None:
    """PyTorch is given `labels`, and Ferry `stored`."""
    soft = labels.is_floating_point()
    labels = labels.movedim(axis, 1).double() if soft else labels
    logits = logits.movedim(axis, 1).double()
    gains = torch.ones_like(logits[0], requires_grad=True)
    optimizer = torch.optim.SGD([gains], lr=2)
    results = []
    for rows, wanted in 2 * list(zip(logits.split(BATCH), labels.split(BATCH), strict=True)):
        loss = cross_entropy(rows * gains, wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        results.append(loss.item())
    classes = labels.argmax(1) if soft else labels
    right = ((logits * gains).argmax(1) == classes)[classes != -100]
    results += [cross_entropy(logits * gains, labels).item(), right.double().mean().item()]
    np.save(FOLDER / f"{name}.npy", stored.contiguous().numpy())
    np.save(FOLDER / f"{name}_results.npy", np.array(results))


def write_model(name: str, producer: str, last_op: str) -> None:
    """A dense layer that starts as the identity, and then one op."""
    shape: list[str | int] = ["rows", 6, 6]
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "weight"], ["logits"]),
            helper.make_node(last_op, ["logits"], ["y"]),
        ],
        name,
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(np.eye(6, dtype="f4"), "weight")],
    )
    opsets = [helper.make_opsetid("", 17)]
    model = helper.make_model(graph, producer_name=producer, opset_imports=opsets, ir_version=8)
    onnx.save(model, FOLDER / f"{name}.onnx")


def main() -> None:
    write_model("sigmoid", "pytorch", "Sigmoid")
    write_model("keras", "tf2onnx", "Softmax")
    write_model("softmax", "pytorch", "Softmax")
    torch.manual_seed(0)
    x = torch.randn(ROWS, 36)
    np.save(FOLDER / "x.npy", x.numpy())
    plain = torch.tensor([0, 35, 7, 9, 2, 30, 11])
    write_case("from_one", x, 1, plain, plain + 1)
    write_case("trailing_ones", x, 1, plain, plain)
    write_case("one_hot", x, 1, plain, one_hot(plain).to(torch.uint8))
    tokens = torch.randint(4, (ROWS, 9))
    tokens[torch.rand(ROWS, 9) < 0.4] = -100
    tokens[1] = -100
    write_case("ignored", x.view(ROWS, 9, 4), 2, tokens, tokens)
    masks = torch.randint(3, (ROWS, 4, 3))
    masks[0, :3] = -100
    from_one = torch.where(masks < 0, masks, masks + 1)
    write_case("channels_first", x.view(ROWS, 3, 4, 3), 1, masks, from_one.to(torch.int8))
    square = torch.randint(6, (ROWS, 6))
    write_case("square", x.view(ROWS, 6, 6), 1, square, square)
    for name, axis in [("soft_first", 1), ("soft_last", 2)]:
        soft = torch.randn(ROWS, 6, 6).softmax(axis)
        write_case(name, x.view(ROWS, 6, 6), axis, soft, soft)


if __name__ == "__main__":
    main()
