"""Times the tutorial's job: a new last layer for MobileNetV2, trained on a folder of JPEG files.

    python bench/photos.py [--build DIR] [--images N] [--epochs N]

Ferry's time is that of its whole command. PyTorch's leaves out its start, its imports and loading
the model. Each then classifies a test folder once. It needs timm and onnxscript.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import timm
import torch
from photo_folder import NAMES, write_photos
from tables import figure, print_table, progress
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

MODEL = "mobilenetv2_100.ra_in1k"
BATCH = 32
RATE = 0.001

Batches = Iterable[tuple[Tensor, Tensor]]


def export(path: Path) -> None:
    """As the tutorial does."""
    sys.path.insert(0, str(Path(__file__).parent.parent / "python"))
    import ferry_export

    model = timm.create_model(MODEL, pretrained=True).eval()
    ferry_export.save(model, torch.zeros(1, 3, 224, 224), path)


def run_ferry(folder: Path, options: argparse.Namespace) -> tuple[float, float]:
    command = [options.build / "ferry", "train", folder.parent / "mobilenet.onnx", "--json"]
    command += ["--data", folder / "train", "--test-data", folder / "test", "--devices", "cpu"]
    command += ["--train", "classifier.*", "--output", folder / "tuned.onnx", "--lr", RATE]
    command += ["--batch", BATCH, "--epochs", options.epochs, "--threads", options.threads]
    start = time.perf_counter()
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, json.loads(done.stdout)["accuracy"]


def train_and_test(
    network: Callable[[Tensor], Tensor],
    head: nn.Module,
    epochs: Iterable[Batches],
    test: Batches,
) -> float:
    optimizer = torch.optim.Adam(head.parameters(), RATE)
    for batches in epochs:
        for inputs, labels in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs), labels).backward()
            optimizer.step()
    with torch.no_grad():
        right = [network(inputs).argmax(1) == labels for inputs, labels in test]
    return float(torch.cat(right).float().mean())


def usual_loop(model: Any, training: Batches, test: Batches, epochs: int) -> float:
    """The frozen part runs in every epoch, with no gradients and with its statistics fixed."""
    return train_and_test(model, model.classifier, [training] * epochs, test)


def cached_loop(model: Any, training: Batches, test: Batches, epochs: int) -> float:
    model.to(memory_format=torch.channels_last)

    def features(batches: Batches) -> Iterator[tuple[Tensor, Tensor]]:
        for images, labels in batches:
            maps = model.forward_features(images.to(memory_format=torch.channels_last))
            yield model.forward_head(maps, pre_logits=True), labels

    rows, labels = (torch.cat(parts) for parts in zip(*features(training), strict=True))
    orders = (torch.randperm(len(rows)).split(BATCH) for _ in range(epochs))
    shuffled = ([(rows[batch], labels[batch]) for batch in order] for order in orders)
    return train_and_test(model.classifier, model.classifier, shuffled, features(test))


def run_pytorch(
    loop: Callable[[Any, Batches, Batches, int], float], folder: Path, options: argparse.Namespace
) -> tuple[float, float]:
    torch.manual_seed(0)
    model: Any = timm.create_model(MODEL, pretrained=True).eval().requires_grad_(False)
    model.classifier = nn.Linear(model.classifier.in_features, len(NAMES))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    torch.optim.Adam(model.classifier.parameters())  # whose first use imports for seconds
    start = time.perf_counter()
    training, test = (
        DataLoader(
            ImageFolder(folder / part, transform, allow_empty=True),
            BATCH,
            shuffle=part == "train",
            num_workers=options.threads,
            persistent_workers=True,
        )
        for part in ("train", "test")
    )
    accuracy = loop(model, training, test, options.epochs)
    return time.perf_counter() - start, accuracy


def prepare(options: argparse.Namespace) -> Path:
    """The model and the photos stay in the build, for the next run."""
    folder: Path = options.build / "bench/photos" / f"{options.images}-{options.test_images}"
    if not (folder / "complete").exists():
        for name in NAMES:
            for part in ("train", "test"):
                (folder / part / name).mkdir(parents=True, exist_ok=True)
        write_photos(folder / "train", options.images)
        write_photos(folder / "test", options.test_images, part="t10k")
        (folder / "complete").touch()
    if not (folder.parent / "mobilenet.onnx").exists():
        export(folder.parent / "mobilenet.onnx")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description="Times training on photos, beside PyTorch.")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--images", type=int, default=1000, help="to train on; at least 24")
    parser.add_argument("--test-images", type=int, default=200)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--skip", action="append", choices=["usual", "cached"], default=[])
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    folder = prepare(options)

    progress("Ferry")
    own, accuracy = run_ferry(folder, options)
    rows = [["Ferry", figure(own), "", "", f"{accuracy:.1%}"]]
    for key, name, loop, target in (
        ("cached", "PyTorch, with features cached by hand", cached_loop, 1.3),
        ("usual", "PyTorch's usual loop", usual_loop, 8),
    ):
        if key not in options.skip:
            progress(name)
            seconds, accuracy = run_pytorch(loop, folder, options)
            verdict = f"{target}{'' if seconds >= target * own else ', missed'}"
            rows.append([name, figure(seconds), figure(seconds / own), verdict, f"{accuracy:.1%}"])
    print_table(
        f"{options.images:,} JPEG files for {options.epochs} epochs, and a test of "
        f"{options.test_images:,}, on {options.threads} threads; PyTorch {torch.__version__}.",
        ["", "seconds", "as a multiple of Ferry's", "target", "test accuracy"],
        rows,
    )


if __name__ == "__main__":
    main()
