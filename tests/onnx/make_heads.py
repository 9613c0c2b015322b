"""Writes heads/: models that get a new head or compute their own loss, with PyTorch's losses.

Needs torch, onnx, onnxscript, onnxruntime and safetensors. NAME.safetensors holds the weights that
a new head starts from, and losses.txt the losses of three steps of SGD from there, in float64.
"""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from make_families import strip
from onnxruntime import quantization
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

FOLDER = Path(__file__).parent / "heads"
ROWS, LENGTH, OLD, NEW, RATE = 6, 5, 7, 3, 0.2
Forward = Callable[..., Any]
LINES: list[str] = []


class Model(nn.Module):
    def __init__(self, function: Forward, **parts: Any) -> None:
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self, *inputs)


def export(name: str, model: nn.Module, inputs: dict[str, Tensor], **options: Any) -> Path:
    """With the older exporter and an open batch, unless the options say otherwise."""
    path = FOLDER / f"{name}.onnx"
    if not options.get("dynamo"):
        axes = {
            key: {0: "batch", 1: "length"} if key in {"ids", "attention_mask"} else {0: "batch"}
            for key in inputs
        }
        options = {"dynamo": False, "do_constant_folding": False, "dynamic_axes": axes, **options}
    rows = options.pop("rows", 2)
    examples = tuple(value[:rows] for value in inputs.values())
    torch.onnx.export(
        model.eval(), examples, path, input_names=list(inputs), external_data=False, **options
    )
    file = onnx.load(path)
    strip(file)
    onnx.save(file, path)
    return path


def record(name: str, model: nn.Module, loss_of: Forward, inputs: dict[str, Tensor]) -> None:
    model = copy.deepcopy(model).double()
    rows = [value.double() if value.is_floating_point() else value for value in inputs.values()]
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], RATE)
    losses = []
    for _ in range(4):
        loss = loss_of(model, *rows)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(f"{loss.item():.9g}")
    LINES.append(f"{name} {' '.join(losses)}")


def record_head(name: str, model: nn.Module, inputs: dict[str, Tensor], labels: Tensor) -> None:
    save_file(model.state_dict(), FOLDER / f"{name}.safetensors")
    record(name, model, lambda net, *rows: functional.cross_entropy(net(*rows), labels), inputs)


# ---- Heads to replace: each function builds the model for so many classes ----


def stem() -> nn.Module:
    return nn.Conv2d(2, 4, 3, padding=1)


def squeezed(classes: int) -> nn.Module:
    """As SqueezeNet."""
    return Model(
        lambda net, x: functional.adaptive_avg_pool2d(
            net.classifier(net.stem(x).tanh()).relu(), 1
        ).flatten(1),
        stem=stem(),
        classifier=nn.Conv2d(4, classes, 1),
    )


def viewed(classes: int) -> nn.Module:
    """A convolution's weight that serves a dense layer."""
    return Model(
        lambda net, x: functional.linear(
            net.stem(x).mean((2, 3)), net.head.weight.view(classes, 4), net.head.bias
        ),
        stem=stem(),
        head=nn.Conv2d(4, classes, 1),
    )


def slim(classes: int) -> nn.Module:
    """As converters write TensorFlow's and Paddle's: the weight turned, and the bias apart."""

    def forward(net: Any, x: Tensor) -> Tensor:
        pooled = net.stem(x).tanh().mean((2, 3), keepdim=True)
        scores = functional.conv2d(pooled, net.weight.permute(3, 2, 0, 1))
        return (scores + net.bias.view(1, classes, 1, 1)).view(x.size(0), classes)

    weight, bias = nn.Parameter(torch.randn(1, 1, 4, classes)), nn.Parameter(torch.randn(classes))
    return Model(forward, stem=stem(), weight=weight, bias=bias)


def flat(classes: int, *, stored_flat: bool) -> nn.Module:
    """No axis of the stored weight is the classes', so the new one is stored as it is read."""
    weight = nn.Parameter(torch.randn((4 * classes,) if stored_flat else (4, classes)))
    return Model(
        lambda net, x: net.stem(x).mean((2, 3)) @ net.weight.view(4, classes),
        stem=stem(),
        weight=weight,
    )


def write_replaced(images: dict[str, Tensor], labels: Tensor) -> None:
    makers: dict[str, Callable[[int], nn.Module]] = {
        "squeezed": squeezed,
        "viewed": viewed,
        "slim": slim,
        "flat": lambda classes: flat(classes, stored_flat=classes == OLD),
    }
    for name, make in makers.items():
        export(name, make(OLD), images)
        record_head(name, make(NEW), images, labels)
    export("squeezed.newer", squeezed(OLD), images, dynamo=True, verbose=False)

    class Rows(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self) -> None:
            self.left = [{"x": images["x"].numpy()}]

        def get_next(self) -> Any:
            return self.left.pop() if self.left else None

    for name, form in ("qdq", "QDQ"), ("qop", "QOperator"):
        quantization.quantize_static(
            FOLDER / "squeezed.onnx",
            FOLDER / f"squeezed.{name}.onnx",
            Rows(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
        )


# ---- Encoders ----


def encode(net: Any, ids: Tensor, mask: Tensor) -> Tensor:
    x = net.table(ids)
    scores = net.query(x) @ x.transpose(1, 2) + (mask[:, None] - 1) * 1e4
    x = x + scores.softmax(-1) @ x
    result: Tensor = net.norm(x + net.down(functional.gelu(net.up(x))))
    return result


def with_head(encoder: Any, pool: Forward, width: int) -> nn.Module:
    return Model(
        lambda net, *rows: net.classifier(pool(encoder.function(net, *rows), *rows)),
        **dict(encoder.named_children()),
        classifier=nn.Linear(width, NEW),
    )


def write_encoders(images: dict[str, Tensor], text: dict[str, Tensor], labels: Tensor) -> None:
    layers = {"query": nn.Linear(4, 4), "up": nn.Linear(4, 6), "down": nn.Linear(6, 4)}
    encoder = Model(encode, table=nn.Embedding(9, 4), norm=nn.LayerNorm(4), **layers)
    export("encoder", encoder, text, opset_version=11, output_names=["states"])
    export("encoder.newer", encoder, text, opset_version=18, output_names=["states"])
    export("doubtful", encoder, {"ids": text["ids"], "padding_mask": text["attention_mask"]})

    def masked_mean(states: Tensor, _: Tensor, mask: Tensor) -> Tensor:
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    record_head("encoder", with_head(encoder, masked_mean, 4), text, labels)
    others: dict[str, tuple[Forward, Forward, nn.Module]] = {
        "maps": (
            lambda net, x: net.stem(x) + net.last(net.stem(x).tanh()),
            lambda maps, _: maps.mean((2, 3)),
            nn.Conv2d(4, 4, 1),
        ),
        "features": (
            lambda net, x: functional.relu6(net.last(net.stem(x))).mean((2, 3)),
            lambda features, _: features,
            nn.Conv2d(4, 4, 1),
        ),
        "hidden": (
            lambda net, x: net.last(net.stem(x).mean((2, 3))).tanh(),
            lambda features, _: features,
            nn.Linear(4, 4),
        ),
    }
    for name, (forward, pool, last) in others.items():
        model = Model(forward, stem=stem(), last=last)
        export(name, model, images)
        record_head(name, with_head(model, pool, 4), images, labels)
    normed = nn.Sequential(nn.Flatten(), nn.Linear(32, 4), nn.BatchNorm1d(4), nn.Softmax(1))
    export("probabilities", normed, images)


# ---- Losses of their own ----


def two_tasks(net: Any, x: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    features = net.stem(x).tanh().flatten(1)
    scores, guess = net.classes(features), net.number(features)[:, 0]
    first = functional.cross_entropy(scores, labels, reduction="none").mean()
    second = (guess - target).square().sum() / 8
    return scores, guess, first + 0.5 * second + 0.1 * net.number.weight.square().sum()


def contrast(net: Any, x: Tensor) -> Tensor:
    """Each row is told from the others of its batch."""
    codes = net.code(net.stem(x).tanh().flatten(1))
    scores = codes[:, :2] @ codes[:, 2:].T
    result: Tensor = (scores.logsumexp(1) - (codes[:, :2] * codes[:, 2:]).sum(1)).mean()
    return result


def write_losses(images: dict[str, Tensor], labels: Tensor, target: Tensor) -> None:
    trunk = nn.Sequential(nn.Conv2d(2, 24, 3, padding=1), nn.Conv2d(24, 4, 3, padding=1))
    model = Model(two_tasks, stem=trunk, classes=nn.Linear(64, NEW), number=nn.Linear(64, 1))
    inputs = {**images, "labels": labels, "target": target}
    export("tasks", model, inputs, output_names=["scores", "guess", "total"])
    record("tasks", model, lambda net, *rows: net(*rows)[2], inputs)
    model.get_submodule("stem").requires_grad_(requires_grad=False)
    record("tasks_frozen", model, lambda net, *rows: net(*rows)[2], inputs)
    model = Model(contrast, stem=stem(), code=nn.Linear(64, 4))
    export("contrast", model, images)
    export("contrast.single", model, images, rows=1, dynamic_axes=None)
    record("contrast", model, lambda net, x: net(x), images)
    model = Model(
        lambda net, x, y: functional.cross_entropy(net.classes(x.flatten(1)), y),
        classes=nn.Linear(32, NEW),
    )
    export("classify", model, {**images, "y": labels})
    record("classify", model, lambda net, *rows: net(*rows), {**images, "y": labels})


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    torch.manual_seed(0)
    images = {"x": torch.randn(ROWS, 2, 4, 4)}
    mask = (torch.arange(LENGTH) < torch.tensor([[5], [2], [3], [1], [4], [3]])).long()
    text = {"ids": torch.randint(1, 9, (ROWS, LENGTH)) * mask, "attention_mask": mask}
    labels, target = torch.arange(ROWS) % NEW, torch.randn(ROWS)
    for name, value in {**images, **text, "labels": labels, "target": target}.items():
        np.save(FOLDER / f"{name}.npy", value.numpy())
    write_replaced(images, labels)
    write_encoders(images, text, labels)
    write_losses(images, labels, target)
    (FOLDER / "losses.txt").write_text("\n".join(LINES) + "\n")


if __name__ == "__main__":
    main()
