"""Writes the fixtures of tests/test_recipes.sh: a small model, its rows, and PyTorch's losses.

Run it from the project's root. A case's losses are those of twelve steps, and then of all rows.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn, optim
from transformers import get_scheduler

FOLDER = Path("tests/data/recipes")
ROWS, BATCH, STEPS, WARMUP = 22, 8, 12, 5


def make_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))


def train(
    data: tuple[Tensor, Tensor],
    algorithm: Callable[..., optim.Optimizer],
    groups: dict[str, dict[str, float]] | None = None,
    schedule: str = "constant",
    clip: float = torch.inf,
    criterion: nn.Module | None = None,
) -> list[float]:
    model = make_model().double()
    x, y = data[0].double(), data[1]
    criterion = criterion or nn.CrossEntropyLoss()
    optimizer = algorithm(
        [{"params": [p], **(groups or {}).get(name, {})} for name, p in model.named_parameters()]
    )
    rates = get_scheduler(schedule, optimizer, WARMUP, STEPS)
    losses = []
    for rows, labels in (STEPS * list(zip(x.split(BATCH), y.split(BATCH), strict=True)))[:STEPS]:
        loss = criterion(model(rows), labels)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        rates.step()
        losses.append(loss.item())
    return [*losses, criterion(model(x), y).item()]


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    model = make_model()
    x = torch.randn(ROWS, 6)
    torch.onnx.export(
        model, (x,), FOLDER / "model.onnx", input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False
    )
    hard = (x[:, 0] > 0).long() + (x[:, 1] > 0.5).long()
    hard[[3, 20]] = -100
    soft = torch.randn(ROWS, 3).softmax(1)
    for name, array in [("x", x), ("hard", hard), ("soft", soft)]:
        np.save(FOLDER / f"{name}.npy", array.numpy())
    classes, shares = (x, hard), (x, soft.double())
    sgd, adam = partial(optim.SGD, lr=0.5), partial(optim.Adam, lr=0.05)
    weights = torch.tensor([0.5, 0, 3]).double()
    counts = hard[hard >= 0].bincount().double()
    entropy = nn.CrossEntropyLoss
    plain = "--optimizer sgd --lr 0.5"
    cases = [
        (
            "--lr 0.05 --schedule constant --warmup 5",
            "hard",
            train(classes, adam, schedule="constant_with_warmup"),
        ),
        (f"{plain} --schedule linear --warmup 5", "hard", train(classes, sgd, schedule="linear")),
        (f"{plain} --clip 0.2", "hard", train(classes, sgd, clip=0.2)),
        (
            "--optimizer sgd --lr 0.1 --momentum 0.7 --nesterov --weight-decay 0.1",
            "hard",
            train(classes, partial(sgd, lr=0.1, momentum=0.7, nesterov=True, weight_decay=0.1)),
        ),
        (
            "--lr 0.05 --beta1 0.5 --beta2 0.8 --epsilon 0.01",
            "hard",
            train(classes, partial(adam, betas=(0.5, 0.8), eps=0.01)),
        ),
        (
            "--optimizer rmsprop --beta2 0.9 --epsilon 0.001",
            "hard",
            train(classes, partial(optim.RMSprop, alpha=0.9, eps=0.001)),
        ),
        (
            "--optimizer adamw --schedule cosine --warmup 5 --clip 0.3 --lr 0.05 --lr 0.*=0.01"
            " --lr 0.bias,2.bias=0.1 --weight-decay 0.5 --weight-decay *.bias=0",
            "hard",
            train(
                classes,
                partial(optim.AdamW, lr=0.05, weight_decay=0.5),
                {"0.weight": {"lr": 0.01}}
                | {name: {"lr": 0.1, "weight_decay": 0} for name in ["0.bias", "2.bias"]},
                "cosine",
                0.3,
            ),
        ),
    ]
    for flags, criterion in [
        ("--label-smoothing 0.2", entropy(label_smoothing=0.2)),
        ("--class-weights 0.5,0,3", entropy(weights)),
        ("--class-weights 0.5,0,3 --label-smoothing 0.2", entropy(weights, label_smoothing=0.2)),
    ]:
        cases.append((plain, f"hard {flags}", train(classes, sgd, criterion=criterion)))
        cases.append((plain, f"soft {flags}", train(shares, sgd, criterion=criterion)))
    for name, data, each in [("hard", classes, counts), ("soft", shares, shares[1].sum(0))]:
        losses = train(data, sgd, criterion=entropy(each.sum() / (3 * each)))
        cases.append((plain, f"{name} --class-weights balanced", losses))
    (FOLDER / "cases.txt").write_text(
        "".join(
            f"{optimizer};{loss};{json.dumps([round(each, 7) for each in losses])}\n"
            for optimizer, loss, losses in cases
        )
    )


if __name__ == "__main__":
    main()
