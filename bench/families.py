"""Published architectures, which Ferry takes as ONNX files. None has dropout, so that all
contestants compute the same losses."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from models import Workload, classes

ADAM = "fine-tuning"  # at timing.FAMILY_RATE


def double_convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Unet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128), labels: int = 4) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(double_convolution, (3, *widths), widths))
        self.up = nn.ModuleList(
            double_convolution(narrow + wide, narrow)
            for narrow, wide in zip(widths[-2::-1], widths[::-1], strict=False)
        )
        self.head = nn.Conv2d(widths[0], labels, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(block(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for block in self.up:
            x = functional.interpolate(x, scale_factor=2, mode="bilinear")
            x = block(torch.cat([skips.pop(), x], 1))
        logits: Tensor = self.head(x)
        return logits


class Lstm(nn.Module):
    def __init__(self, inputs: int = 40, width: int = 128, labels: int = 12) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, width, num_layers=2, batch_first=True)
        self.head = nn.Linear(width, labels)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.lstm(x)[0][:, -1])
        return logits


def signal_net() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in [(6, 32), (32, 64), (64, 64)]:
        layers += [nn.Conv1d(inputs, outputs, 5, padding=2), nn.BatchNorm1d(outputs)]
        layers += [nn.ReLU(inplace=True), nn.MaxPool1d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 6))


class Logits(nn.Module):
    """One of Hugging Face's models, with its logits as the only result."""

    def __init__(self, kind: str, **settings: Any) -> None:
        super().__init__()
        model = getattr(import_module("transformers"), kind)
        self.model = model(model.config_class(**settings))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids=input_ids, attention_mask=attention_mask).logits
        return logits


def sentences(rows: int, length: int, vocabulary: int) -> dict[str, Tensor]:
    """The first is whole, and each later one has a little more padding."""
    mask = torch.arange(length) < length - 3 * torch.arange(rows)[:, None]
    return {"input_ids": classes(vocabulary, rows, length) * mask, "attention_mask": mask.long()}


def bert() -> Workload:
    model = Logits(
        "BertForSequenceClassification",
        hidden_size=256,
        num_hidden_layers=4,
        num_attention_heads=4,
        intermediate_size=1024,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    return Workload(model, sentences(8, 128, 30522), classes(2, 8), ADAM)


def llama() -> Workload:
    model = Logits(
        "LlamaForCausalLM",
        vocab_size=4096,
        hidden_size=256,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=4,
        intermediate_size=688,
        use_cache=False,
    )
    return Workload(model, sentences(4, 128, 4096), classes(4096, 4, 128), ADAM)


def on_images(library: str, name: str, side: int, **settings: Any) -> Callable[[], Workload]:
    def make() -> Workload:
        module = import_module(library)
        create = module.create_model if library == "timm" else module.models.get_model
        model = create(name, num_classes=10, **settings)
        return Workload(model, {"x": torch.randn(8, 3, side, side)}, classes(10, 8), ADAM)

    return make


FAMILIES: dict[str, Callable[[], Workload]] = {
    "vit": on_images("timm", "vit_tiny_patch16_224", 128, img_size=128),
    "bert": bert,
    "hf-llama": llama,
    "resnet-18": on_images("torchvision", "resnet18", 128),
    "mobilenet": on_images("torchvision", "mobilenet_v2", 160, dropout=0),
    "convnext": on_images("timm", "convnext_atto", 128),
    "efficientnet": on_images("timm", "efficientnet_b0", 128),
    "unet": lambda: Workload(Unet(), {"x": torch.randn(4, 3, 96, 96)}, classes(4, 4, 96, 96), ADAM),
    "lstm": lambda: Workload(Lstm(), {"x": torch.randn(32, 64, 40)}, classes(12, 32), ADAM),
    "conv1d": lambda: Workload(
        signal_net(), {"input": torch.randn(32, 6, 128)}, classes(6, 32), ADAM
    ),
}
