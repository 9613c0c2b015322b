"""A very small network of each family that the ONNX importer is meant for."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

CLASSES = 3
TOKENS = 11
LENGTH = 5


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(12, 8),
        nn.LayerNorm(8),
        nn.GELU(),
        nn.Linear(8, 6),
        nn.PReLU(6),
        nn.Linear(6, CLASSES),
    )


def normalised_conv(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(normalised_conv(2, 4, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(normalised_conv(4, 6, 3, 2), nn.ReLU(), normalised_conv(6, 6, 3))
        # Without the pool, PyTorch 2.10's default export gives this and the block one folded bias.
        self.shortcut = nn.Sequential(nn.AvgPool2d(2), normalised_conv(4, 6, 1))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(6, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        x = torch.relu(self.block(x) + self.shortcut(x))
        logits: Tensor = self.head(self.pool(x).view(x.size(0), -1))
        return logits


class MobileNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(normalised_conv(2, 4, 3, 2), nn.Hardswish())
        self.expand = nn.Sequential(
            nn.Conv2d(4, 8, 1), nn.ReLU6(), normalised_conv(8, 8, 3, groups=8), nn.SiLU()
        )
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.project = nn.Conv2d(8, 4, 1)
        self.head = nn.Linear(4, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        wide = self.expand(x)
        logits: Tensor = self.head((x + self.project(wide * self.excite(wide))).mean((2, 3)))
        return logits


def sensor() -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(3, 4, 5, padding=2, padding_mode="reflect"),
        nn.GroupNorm(2, 4),
        nn.ELU(),
        nn.MaxPool1d(2),
        nn.ConstantPad1d((4, 0), 0.0),
        nn.Conv1d(4, 4, 3, dilation=2),
        nn.LeakyReLU(0.1),
        nn.Upsample(scale_factor=2, mode="linear"),
        nn.AvgPool1d(4),
        nn.Flatten(),
        nn.Linear(16, CLASSES),
    )


class Recurrent(nn.Module):
    def __init__(self, cell: nn.RNNBase) -> None:
        super().__init__()
        self.cell = cell
        self.head = nn.Linear(cell.hidden_size * (1 + cell.bidirectional), CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.cell(x)[0][:, -1])
        return logits


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, 8)
        self.summary = nn.Parameter(torch.randn(1, 1, 8))
        self.position = nn.Parameter(torch.randn(LENGTH + 1, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 12, 0.0, "gelu", batch_first=True)
        self.head = nn.Linear(8, CLASSES)

    def forward(self, tokens: Tensor) -> Tensor:
        x = torch.cat([self.embedding(tokens), self.summary.expand(tokens.size(0), -1, -1)], 1)
        mask = torch.full((LENGTH + 1, LENGTH + 1), -torch.inf, dtype=x.dtype).triu(1)
        logits: Tensor = self.head(self.layer(x + self.position, mask)[:, -1])
        return logits


@dataclass
class Family:
    make: Callable[[], nn.Module]
    row_shape: tuple[int, ...]
    tokens: bool = False

    def rows(self, count: int) -> Tensor:
        shape = (count, *self.row_shape)
        return torch.randint(TOKENS, shape) if self.tokens else torch.randn(shape)


FAMILIES = {
    "mlp": Family(mlp, (3, 4)),
    "resnet": Family(ResNet, (2, 8, 8)),
    "mobilenet": Family(MobileNet, (2, 8, 8)),
    "sensor": Family(sensor, (3, 16)),
    "gru": Family(lambda: Recurrent(nn.GRU(3, 4, 2, batch_first=True)), (LENGTH, 3)),
    "lstm": Family(
        lambda: Recurrent(nn.LSTM(3, 4, batch_first=True, bidirectional=True)), (LENGTH, 3)
    ),
    "transformer": Family(Transformer, (LENGTH,), tokens=True),
}
