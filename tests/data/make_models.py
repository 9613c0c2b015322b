"""Writes the fixtures of tests/test_models.c: small models, their data, and PyTorch's losses.

Run it from the project's root, as `PYTHONPATH=bench python tests/data/make_models.py`. The losses
are computed in float64, from weights and data that float32 holds exactly.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from models import Dscnn, Llama, Resnet

FOLDER = Path("tests/data")
STEPS = 10
BATCH = 4
ROWS = 7  # so that every second batch is short


def write_case(name: str, model: nn.Module, x: Tensor, y: Tensor) -> None:
    weights = {key: value for key, value in model.state_dict().items() if value.is_floating_point()}
    save_file(weights, FOLDER / f"{name}.safetensors")
    np.save(FOLDER / f"{name}_x.npy", x.numpy())
    np.save(FOLDER / f"{name}_y.npy", y.numpy())

    model.double()
    x = x.double() if x.is_floating_point() else x
    optimizer = (
        torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)
        if isinstance(model, Llama)
        else torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.1)
    )
    batches = list(zip(x.split(BATCH), y.split(BATCH), strict=True))
    losses = []
    for step in range(STEPS):
        rows, labels = batches[step % len(batches)]
        loss = nn.functional.cross_entropy(model(rows).flatten(0, -2), labels.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    # Last comes the loss over all rows in evaluation mode, which depends on running statistics.
    losses.append(nn.functional.cross_entropy(model.eval()(x).flatten(0, -2), y.flatten()).item())
    np.save(FOLDER / f"{name}_losses.npy", np.array(losses))


def main() -> None:
    torch.manual_seed(0)
    tokens = torch.randint(24, (ROWS, 9))
    llama = Llama(vocabulary=24, width=16, blocks=2, heads=2, length=8, hidden=24)
    write_case("llama", llama, tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous())
    dscnn = Dscnn(channels=6, blocks=2, classes=5)
    write_case("dscnn", dscnn, torch.randn(ROWS, 1, 49, 10), torch.randint(5, (ROWS,)))
    resnet = Resnet(width=3, classes=5)
    write_case("resnet", resnet, torch.randn(ROWS, 3, 10, 10), torch.randint(5, (ROWS,)))


if __name__ == "__main__":
    main()
