"""The peers' side of published.py: `published_peers.py JOB DATA_FOLDER`, in the working folder.

Each job imports only what it uses, because its time and memory are measured.
"""

import gzip
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from published import BATCH, DEVIATION, LEARNING_RATE, MEAN, TEXT_INPUTS

TRAIN_ROWS = 2048
TEST_ROWS = 1024
RESNET = "resnet18.a1_in1k"


def prepare_text() -> None:
    from huggingface_hub import hf_hub_download

    Path("minilm.onnx").symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    random = np.random.default_rng(0)
    mask = (np.arange(128) < random.integers(8, 129, (8, 1))).astype(np.int64)
    tokens = random.integers(1000, 30000, mask.shape) * mask
    for name, array in zip(TEXT_INPUTS, (tokens, mask, np.zeros_like(mask)), strict=True):
        np.save(name, array)


def run_text() -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession("minilm.onnx")
    np.save(
        "expected.npy", session.run(None, {name: np.load(f"{name}.npy") for name in TEXT_INPUTS})[0]
    )


def compare_text() -> None:
    found, expected = np.load("0.npy"), np.load("expected.npy")
    error = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
    print(json.dumps({"error": float(error), "largest": float(np.abs(expected).max())}))


def save_images(prefix: str, repeats: int, border: int) -> None:
    """Each pixel is repeated along both axes, and for each colour."""
    for part, rows in (("train", TRAIN_ROWS), ("t10k", TEST_ROWS)):
        images = gzip.decompress(Path(sys.argv[2], f"{part}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress(Path(sys.argv[2], f"{part}-labels-idx1-ubyte.gz").read_bytes())
        x = np.frombuffer(images, np.uint8, rows * 784, 16).reshape(rows, 1, 28, 28)
        x = x.repeat(3, 1).repeat(repeats, 2).repeat(repeats, 3)
        np.save(f"{prefix}{part}-x", np.pad(x, ((0, 0), (0, 0), (border,) * 2, (border,) * 2)))
        np.save(f"{prefix}{part}-y", np.frombuffer(labels, np.uint8, rows, 8))


def prepare_quantised() -> None:
    """Has ONNX Runtime quantise the network, and writes the images at 224 by 224."""
    script = Path(__file__).resolve().parents[2] / "bench/quantised_models.py"
    names = ["mobilenetv2-qdq", "mobilenetv2-qop"]
    subprocess.run([sys.executable, script, ".", *names], check=True, stdout=subprocess.DEVNULL)
    save_images("large-", 8, 0)


def prepare_images() -> None:
    """Exports the network, and writes the images at 64 by 64."""
    import timm
    import torch

    save_images("", 2, 4)
    torch.onnx.export(
        timm.create_model(RESNET, pretrained=True),
        (torch.from_numpy(scaled("train")),),
        "resnet.onnx",
        input_names=["x"],
        dynamo=False,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
    )


def scaled(part: str, start: int = 0) -> np.typing.NDArray[np.float32]:
    """One batch, prepared as --mean and --std do."""
    pixels = np.load(f"{part}-x.npy", mmap_mode="r")[start : start + BATCH] / 255
    return np.asarray(
        (pixels - np.reshape(MEAN, (3, 1, 1))) / np.reshape(DEVIATION, (3, 1, 1)), np.float32
    )


def train_images() -> None:
    """Starts from Ferry's initial weights, so that both have the same new last layer."""
    import timm
    import torch
    from safetensors.torch import load_file

    network = timm.create_model(RESNET, num_classes=10)
    network.load_state_dict(load_file("start.safetensors"))
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    labels = torch.from_numpy(np.load("train-y.npy")).long()
    losses = []
    began = time.perf_counter()
    for start in range(0, TRAIN_ROWS, BATCH):
        logits = network(torch.from_numpy(scaled("train", start)))
        loss = torch.nn.functional.cross_entropy(logits, labels[start : start + BATCH])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    network.eval()
    with torch.no_grad():
        tested = [
            network(torch.from_numpy(scaled("t10k", start))) for start in range(0, TEST_ROWS, BATCH)
        ]
    accuracy = float((torch.cat(tested).argmax(1).numpy() == np.load("t10k-y.npy")).mean())
    print(
        json.dumps({"losses": losses, "accuracy": accuracy, "seconds": time.perf_counter() - began})
    )


def test_saved() -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Without it, sums of u8 by i8 saturate on an x86 processor that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", str(int("exact" in sys.argv)))
    session = onnxruntime.InferenceSession("tuned.onnx", options)
    name, part = session.get_inputs()[0].name, sys.argv[2]
    tested = [
        session.run(None, {name: scaled(part, start)})[0] for start in range(0, TEST_ROWS, BATCH)
    ]
    correct = np.concatenate(tested).argmax(1) == np.load(f"{part}-y.npy")
    print(json.dumps({"accuracy": float(correct.mean())}))


if __name__ == "__main__":
    jobs = (
        prepare_text,
        run_text,
        compare_text,
        prepare_images,
        prepare_quantised,
        train_images,
        test_saved,
    )
    {job.__name__: job for job in jobs}[sys.argv[1]]()
