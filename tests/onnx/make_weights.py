"""Writes weights/: small models whose exports hide what trains, a batch, and PyTorch's losses.

Needs torch, onnx, onnxscript, onnxruntime, and ferry_export from python/. Each line of losses.txt
names a way of training a model, and has the losses of three full-batch steps of SGD in float64.
"""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ferry_export
import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

FOLDER = Path(__file__).parent / "weights"
ROWS = 6
OLDER = {
    "dynamo": False,
    "training": torch.onnx.TrainingMode.TRAINING,
    "do_constant_folding": False,
}
EXPORTS: dict[str, dict[str, Any]] = {
    "older": OLDER,
    "older_default": {"dynamo": False},
    "newer_default": {"verbose": False},
}


class Buffers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.register_buffer("mean", torch.randn(4))
        angles = torch.arange(3.0)[:, None] * torch.tensor([1, 0.1])
        self.register_buffer("pos_embed", torch.cat([angles.sin(), angles.cos()], 1))
        self.register_buffer("mask", torch.tensor([0, 0, -1e4]))
        self.layer = nn.Linear(4, 3)
        self.head = nn.Linear(9, 3)

    def forward(self, x: Tensor) -> Tensor:
        scores = self.layer((x - self.mean) * self.gain + self.pos_embed) + self.mask
        return self.head(scores.softmax(-1).flatten(1))


class Twins(nn.Module):
    """Its norms start equal, and its first bias is larger than a mask's numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.LayerNorm(4), nn.LayerNorm(4)
        self.layer, self.head = nn.Linear(4, 4), nn.Linear(12, 3)
        self.extra = nn.Linear(4, 1)
        nn.init.zeros_(self.layer.bias)
        nn.init.constant_(self.extra.bias, -20000)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.second(self.layer(self.first(x)).tanh())
        return self.head((hidden * (self.extra(x) / 20000)).flatten(1))


class Padding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(4, 4, padding_idx=1)
        self.head = nn.Linear(12, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.table(x).flatten(1))


class Copies(nn.Module):
    """Two layers that start equal, one that runs twice, and a table that is tied to the last."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(4, 4)
        self.first, self.shared = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second = copy.deepcopy(self.first)
        self.head = nn.Linear(4, 4, bias=False)
        self.head.weight = self.table.weight

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.table(x)
        for layer in (self.first, self.shared, self.second, self.shared):
            hidden = layer(hidden).tanh()
        return self.head(hidden).mean(1)


class Detached(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.target = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(3)
        self.head = nn.Linear(12, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.head((self.norm(self.frozen(x)) + self.target(x).detach()).flatten(1))


class OneBias(nn.Module):
    """An LSTM like Keras's."""

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.LSTM(4, 3, batch_first=True)
        nn.init.zeros_(self.cell.bias_hh_l0).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        return self.cell(x)[0][:, -1]


class Fresh(nn.Module):
    """Biases of zeros, norms that start equal, one with no scale, and a layer that runs twice."""

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.back = nn.Conv1d(3, 4, 1), nn.ConvTranspose1d(4, 6, 1, groups=2)
        self.first, self.second = nn.GroupNorm(2, 4), nn.GroupNorm(2, 4)
        self.plain, self.norm = nn.LayerNorm(24, elementwise_affine=False), nn.LayerNorm(24)
        self.again, self.head = nn.Linear(24, 24), nn.Linear(24, 3)
        for layer in (self.conv, self.back, self.again, self.head):
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.second(self.first(self.conv(x).tanh()).tanh())
        hidden = self.norm(self.plain(self.back(hidden).flatten(1)).tanh())
        return self.head(self.again(self.again(hidden).tanh()))


class Blocks(nn.Module):
    """PyTorch makes an encoder's layers as copies of one."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(4, 2, 4, 0, batch_first=True), 2
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.encoder(x).sum(1)[:, :3]


class Fixed(nn.Module):
    """Buffers in the places of weights and of a bias, and two parameters of rank 0."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("links", torch.rand(3, 3))
        self.register_buffer("projection", torch.randn(4, 2))
        self.register_buffer("prior", torch.randn(3))
        self.heat, self.gain = nn.Parameter(torch.tensor(-0.5)), nn.Parameter(torch.tensor(1.0))
        self.head = nn.Linear(6, 3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        hidden = (self.links @ (x * self.gain) @ self.projection).flatten(1)
        return (self.head(hidden) + self.prior) * self.heat.exp()


class Distances(nn.Module):
    """PyTorch 2.10 exports neither cdist nor the sum of an integer and a parameter."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(4))

    def forward(self, x: Tensor) -> Tensor:
        points = x * (1 + self.weight)
        return (torch.cdist(points, points) - torch.cdist(points, x / 2, p=1) / 2).mean(1)


def normed() -> nn.Module:
    layers = [nn.Conv1d(3, 2, 1), nn.BatchNorm1d(2), nn.BatchNorm1d(2, affine=False)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 3))


def dense() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(12, 4), nn.Tanh(), nn.Linear(4, 3))


def losses_of(model: nn.Module, x: Tensor, labels: Tensor, rate: float) -> str:
    model = copy.deepcopy(model).double()
    optimizer = torch.optim.SGD(model.parameters(), rate)
    losses = []
    for _ in range(3):
        logits = model(x.double() if x.is_floating_point() else x)
        loss = nn.functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(f"{loss.item():.9g}")
    return " ".join(losses)


def move_to_constants(file: onnx.ModelProto) -> None:
    """As paddle2onnx writes weights."""
    for tensor in file.graph.initializer:
        file.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
        )
    del file.graph.initializer[:]


def save_with_external_data(source: str, name: str) -> None:
    """The data's file has a name that --output would take."""
    data = FOLDER / f"{name}.safetensors"
    data.unlink(missing_ok=True)  # onnx would append to it
    onnx.save(
        onnx.load(FOLDER / f"{source}.onnx"),
        FOLDER / f"{name}.onnx",
        save_as_external_data=True,
        location=data.name,
        size_threshold=0,
        convert_attribute=True,
    )


def sign_as_tf2onnx(file: onnx.ModelProto) -> None:
    file.producer_name = "tf2onnx"


def optimise(name: str) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(FOLDER / f"{name}.optimised.onnx")
    onnxruntime.InferenceSession(FOLDER / f"{name}.older_default.onnx", options)


def export(
    name: str, model: nn.Module, x: Tensor, kind: str, edit: Callable[..., None] | None = None
) -> None:
    path = FOLDER / f"{name}.{kind}.onnx"
    if kind == "ferry":
        ferry_export.save(model, x, path)
    else:
        twin = copy.deepcopy(model)
        torch.onnx.export(twin, (x,), path, external_data=False, **EXPORTS[kind])
        model.load_state_dict(twin.state_dict())  # tracing moves the running statistics
    file = onnx.load(path)
    for node in file.graph.node:
        node.ClearField("doc_string")
        kept = {
            n.key: n.value
            for n in node.metadata_props
            if n.key.endswith(("fx_node", "ing", "detach"))
        }
        onnx.helper.set_metadata_props(node, kept)
    if edit:
        edit(file)
    onnx.save(file, path)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    torch.manual_seed(0)
    x, tokens = torch.randn(ROWS, 3, 4).bfloat16().float(), torch.randint(4, (ROWS, 3))
    labels = torch.arange(ROWS) % 3
    for name, rows in {"x": x, "tokens": tokens, "labels": labels}.items():
        np.save(FOLDER / f"{name}.npy", rows.numpy())
    lines = []

    def record(name: str, model: nn.Module, rows: Tensor = x, rate: float = 0.5) -> None:
        lines.append(f"{name} {losses_of(model, rows, labels, rate)}\n")

    models = {"buffers": Buffers(), "twins": Twins(), "padding": Padding(), "copies": Copies()}
    for name, model in models.items():
        rows = tokens if hasattr(model, "table") else x
        for kind in EXPORTS:
            export(name, model, rows, kind)
        record(name, model, rows)
        if isinstance(model, Padding):
            model.table.padding_idx = None
            record("no_padding", model, rows)

    model = Detached()
    export("detached", model, x, "ferry")
    record("detached", model)

    model = normed()
    export("normed", model, x, "older")
    record("normed", model)
    model[:2].requires_grad_(False).eval()
    record("normed_from_2", model)
    model[2].eval()
    record("normed_from_3", model)

    model = dense()
    export("constants", model, x, "older", move_to_constants)
    record("constants", model)
    save_with_external_data("constants.older", "outside")
    model[1].requires_grad_(False)
    record("constants_from_2", model)

    # At this rate, most updates are less than half a step of the stored type.
    for name, half in {"f16": torch.float16, "bf16": torch.bfloat16}.items():
        model = dense().to(half)
        export(name, model, x.to(half), "older")
        record(name, model, rate=0.002)

    model = OneBias()
    export("one_bias", model, x, "older", sign_as_tf2onnx)
    record("one_bias", model)
    export("merged", Twins(), x, "older_default", sign_as_tf2onnx)

    for name, model in {"fresh": Fresh(), "blocks": Blocks(), "fixed": Fixed()}.items():
        export(name, model, x, "older_default")
        export(name, model, x, "newer_default")
        optimise(name)
        record(name, model)
    model = Distances()
    export("distances", model, x, "ferry")
    record("distances", model)
    (FOLDER / "losses.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
