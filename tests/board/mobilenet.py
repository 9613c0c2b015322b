"""A board's job: fine-tunes the end of MobileNetV2 within 48 MiB of resident memory.

    mobilenet.py FERRY FOLDER

Exports the model and its data into FOLDER, unless they are there. Then trains with a budget and
without one, and compares the losses.
"""

import json
import subprocess
import sys
from pathlib import Path

MOST_BYTES = 48 << 20
BUDGET = "process=48M"
TOLERANCE = 1e-4
ROWS = 80  # two batches and a short one
CLASSES = 10
SIDE = 224


def export(folder: Path) -> None:
    """Writes torchvision's architecture with random weights, and byte images with labels."""
    import numpy as np
    import torch
    import torchvision

    torch.manual_seed(0)
    labels = torch.arange(ROWS) % CLASSES
    colours = torch.randint(0, 128, (CLASSES, 1, 1, 3))
    images = (colours[labels] + torch.randint(0, 128, (ROWS, SIDE, SIDE, 3))).to(torch.uint8)
    np.save(folder / "images.npy", images.numpy())
    np.save(folder / "labels.npy", labels.numpy())

    # With the initial statistics the signal dies out, and no loss would depend on an image.
    model = torchvision.models.mobilenet_v2()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    sample = images[:CLASSES].permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        model(sample)
    # Evaluation mode freezes batch norm, which the exporter folds into the convolutions.
    torch.onnx.export(
        model.eval(),
        (sample[:1],),
        folder / "mobilenet_v2.onnx",
        dynamo=False,
        input_names=["images"],
        dynamic_axes={"images": {0: "batch"}},
    )


def train(ferry: str, folder: Path, *flags: str) -> tuple[list[float], int]:
    """Gives the losses, and the peak resident bytes of the process."""
    peak = folder / "peak"
    # A child of Python would start from Python's own peak, so GNU time comes between.
    command = ["time", "--format=%M", f"--output={peak}", ferry, "train"]
    command += [str(folder / "mobilenet_v2.onnx"), "--layout", "nhwc", "--devices", "cpu"]
    command += ["--data", str(folder / "images.npy"), "--labels", str(folder / "labels.npy")]
    command += ["--train-from", "/features/features.13/Add_output_0", "--classes", str(CLASSES)]
    command += ["--optimizer", "momentum", "--lr", "0.0001", "--batch", "32", "--epochs", "2"]
    command += ["--output", str(folder / "tuned.onnx")]
    command += ["--checkpoint", str(folder / "run.safetensors"), "--overwrite"]
    result = subprocess.run([*command, "--json", *flags], check=True, stdout=subprocess.PIPE)
    return json.loads(result.stdout)["losses"], int(peak.read_text()) * 1024


def main() -> None:
    """Fails if the job takes too much memory, or if its losses are not the unsplit ones."""
    ferry, folder = sys.argv[1], Path(sys.argv[2])
    if not (folder / "mobilenet_v2.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        export(folder)
    losses, peak = train(ferry, folder, "--memory", BUDGET)
    expected, whole_peak = train(ferry, folder)
    gap = max(abs(got / want - 1) for got, want in zip(losses, expected, strict=True))
    print(f"peak resident bytes: {peak:,} with --memory {BUDGET}, {whole_peak:,} without")
    print(f"losses: {losses[0]:.4f} to {losses[-1]:.4f}, within {gap:.1e} of the unsplit ones")
    if peak >= MOST_BYTES or not gap <= TOLERANCE:
        sys.exit(f"the limits are {MOST_BYTES:,} bytes and {TOLERANCE}")


if __name__ == "__main__":
    main()
