"""The built-in models in PyTorch, with the parameter names that models/ uses."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class Divnet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1 = nn.Linear(32, 128)
        self.fc2 = nn.Linear(128, 2)

    def forward(self, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
        return torch.softmax(self.fc2(self.fc1(a * b / (c * d).detach())), -1)


class Mlp(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths)]
        for number, layer in enumerate(self.layers, 1):
            self.add_module(f"fc{number}", layer)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = layer(x).relu_()
        logits: Tensor = self.layers[-1](x)
        return logits


class SeparableBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.depthwise_norm = nn.BatchNorm2d(channels)
        self.pointwise = nn.Conv2d(channels, channels, 1)
        self.pointwise_norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.relu_(self.depthwise_norm(self.depthwise(x)))
        return torch.relu_(self.pointwise_norm(self.pointwise(x)))


class Dscnn(nn.Module):
    def __init__(self, channels: int = 64, blocks: int = 4, classes: int = 12) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, channels, (10, 4), stride=2, padding=(5, 1))
        self.norm = nn.BatchNorm2d(channels)
        self.blocks = nn.Sequential(*(SeparableBlock(channels) for _ in range(blocks)))
        self.head = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.blocks(torch.relu_(self.norm(self.conv(x))))
        logits: Tensor = self.head(features.mean((2, 3)))
        return logits


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.conv1 = nn.Conv2d(inputs, channels, 3, stride, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(channels)
        if stride != 1:
            self.shortcut = nn.Conv2d(inputs, channels, 1, stride, bias=False)
            self.shortcut_norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm2(self.conv2(torch.relu_(self.norm1(self.conv1(x)))))
        y += x if self.stride == 1 else self.shortcut_norm(self.shortcut(x))
        return torch.relu_(y)


class Resnet(nn.Module):
    def __init__(self, width: int = 16, classes: int = 10) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, width, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.blocks = nn.Sequential(
            ResidualBlock(width, width, 1),
            ResidualBlock(width, 2 * width, 2),
            ResidualBlock(2 * width, 4 * width, 2),
        )
        self.head = nn.Linear(4 * width, classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.blocks(torch.relu_(self.norm(self.conv(x))))
        logits: Tensor = self.head(features.mean((2, 3)))
        return logits


class Resnet18(nn.Module):
    """The published architecture. Ferry has no such model built in, and imports it."""

    def __init__(self, classes: int = 1000) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.norm = nn.BatchNorm2d(64)
        widths = pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))
        self.blocks = nn.Sequential(*(ResidualBlock(a, b, b // a) for a, b in widths))
        self.head = nn.Linear(512, classes)
        # The exporter would make one tensor of any that are equal.
        for tensor in self.state_dict().values():
            if tensor.dim() == 1:
                tensor += torch.rand_like(tensor) / 100

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(torch.relu_(self.norm(self.conv(x))), 3, stride=2, padding=1)
        logits: Tensor = self.head(self.blocks(x).mean((2, 3)))
        return logits


class Primes(Mlp):
    def __init__(self, width: int = 211, hidden: int = 101, classes: int = 7) -> None:
        super().__init__(29 * 11 * 7, width, hidden, classes)
        self.conv1 = nn.Conv2d(3, 13, 5)
        self.conv2 = nn.Conv2d(13, 29, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(torch.relu_(self.conv1(x)), 3, stride=2)
        return super().forward(torch.relu_(self.conv2(x)).flatten(1))


class NormalizedBlock(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return functional.gelu(self.norm(self.dense(x)))


class Online(nn.Module):
    def __init__(self, inputs: int = 256, width: int = 512, classes: int = 10) -> None:
        super().__init__()
        self.blocks = nn.Sequential(NormalizedBlock(inputs, width), NormalizedBlock(width, width))
        self.head = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(x))
        return logits


def rotate(x: Tensor, turns: Tensor) -> Tensor:
    """The rotary embedding of x [batch, length, heads, width], as [batch, heads, length, width]."""
    pairs = torch.view_as_complex(torch.unflatten(x, -1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(3).transpose(1, 2)


class LlamaBlock(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.RMSNorm(width, eps=1e-5)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, width, bias=False)
        self.feed_forward_norm = nn.RMSNorm(width, eps=1e-5)
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, turns: Tensor) -> Tensor:
        normal = self.attention_norm(x)
        query, key, value = (
            layer(normal).unflatten(-1, (self.heads, -1))
            for layer in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(
            rotate(query, turns), rotate(key, turns), value.transpose(1, 2), is_causal=True
        )
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        normal = self.feed_forward_norm(x)
        result: Tensor = x + self.down(functional.silu(self.gate(normal)) * self.up(normal))
        return result


class Llama(nn.Module):
    def __init__(
        self,
        vocabulary: int = 256,
        width: int = 128,
        blocks: int = 2,
        heads: int = 4,
        length: int = 64,
        hidden: int = 384,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.blocks = nn.ModuleList(LlamaBlock(width, heads, hidden) for _ in range(blocks))
        self.norm = nn.RMSNorm(width, eps=1e-5)
        head_width = width // heads
        speeds = 10000.0 ** (-torch.arange(0, head_width, 2) / head_width)
        angles = torch.outer(torch.arange(length), speeds)
        self.turns = torch.polar(torch.ones_like(angles), angles).unsqueeze(1)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, self.turns)
        return functional.linear(self.norm(x), self.embedding.weight)


@dataclass(frozen=True)
class Workload:
    """A model with one batch, and the optimizer that `ferry bench` gives it."""

    model: nn.Module
    inputs: dict[str, Tensor]
    labels: Tensor
    optimizer: str


def classes(count: int, *shape: int) -> Tensor:
    return torch.randint(count, shape)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "divnet": lambda: Workload(
        Divnet(), {name: 1 + torch.rand(32, 32) for name in "abcd"}, classes(2, 32), "momentum"
    ),
    "mlp": lambda: Workload(
        Mlp(784, 256, 128, 10), {"x": torch.rand(64, 784)}, classes(10, 64), "adam"
    ),
    "wide": lambda: Workload(
        Mlp(1024, 1024, 1024, 1024, 10), {"x": torch.rand(256, 1024)}, classes(10, 256), "adam"
    ),
    "dscnn": lambda: Workload(
        Dscnn(), {"x": torch.rand(32, 1, 49, 10)}, classes(12, 32), "momentum"
    ),
    "llama": lambda: Workload(
        Llama(), {"tokens": classes(256, 8, 64)}, classes(256, 8, 64), "adamw"
    ),
    "resnet": lambda: Workload(
        Resnet(), {"x": torch.rand(32, 3, 32, 32)}, classes(10, 32), "momentum"
    ),
    "resnet18": lambda: Workload(
        Resnet18(), {"x": torch.rand(32, 3, 224, 224)}, classes(1000, 32), "momentum"
    ),
    "primes": lambda: Workload(Primes(), {"x": torch.rand(37, 3, 31, 23)}, classes(7, 37), "adam"),
    "online": lambda: Workload(Online(), {"x": 2 * torch.rand(1, 256) - 1}, classes(10, 1), "sgd"),
}
