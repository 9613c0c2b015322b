"""Checks published models against their usual runtimes, and reports time and memory.

usage: published.py FERRY FASHION_MNIST_FOLDER WORKING_FOLDER

It imports nothing large itself, since a child's peak memory starts at its parent's.
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
BATCH = 32
LEARNING_RATE = 0.001
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)
# The first steps amplify rounding: PyTorch's own f32 and f64 losses part by the third.
ACCURACY_SPREAD = 0.03
LEAST_QUANTISED_ACCURACY = 0.75
PEERS = Path(__file__).resolve().with_name("published_peers.py")


@dataclass
class Outcome:
    result: dict[str, Any]
    seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s {self.mebibytes:5.0f} MiB"


def measure(*command: str) -> Outcome:
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {' '.join(command)}")
    return Outcome(json.loads(output or "{}"), time.perf_counter() - began, usage.ru_maxrss / 1024)


def peer(job: str, *arguments: str) -> Outcome:
    return measure(sys.executable, "-W", "ignore", str(PEERS), job, *arguments)


def require(condition: bool, complaint: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {complaint}")


def check_text(ferry: str) -> None:
    if not Path("minilm.onnx").exists():
        peer("prepare_text")
    inputs = [word for name in TEXT_INPUTS for word in ("--input", f"{name}={name}.npy")]
    ours = measure(
        ferry, "run", "minilm.onnx", *inputs, "--output-dir", ".", "--devices", "cpu", "--json"
    )
    theirs = peer("run_text")
    difference = peer("compare_text").result
    print("all-MiniLM-L6-v2, 8 rows of 128 tokens, whole processes")
    print(f"  Ferry         {ours}\n  ONNX Runtime  {theirs}")
    print(
        f"  largest difference {difference['error']:.1e},",
        f"in outputs of up to {difference['largest']:.1f}",
    )
    require(
        difference["error"] <= 1e-5 * difference["largest"],
        "the outputs differ from ONNX Runtime's",
    )


def check_images(ferry: str, data: str) -> None:
    if not Path("resnet.onnx").exists():
        peer("prepare_images", data)
    flags = f"""train resnet.onnx --classes 10 --data train-x.npy --labels train-y.npy
        --no-shuffle --json
        --mean {",".join(map(str, MEAN))} --std {",".join(map(str, DEVIATION))}
        --optimizer adam --lr {LEARNING_RATE} --batch {BATCH}""".split()
    measure(ferry, *flags, "--devices", "cpu", "--steps", "0", "--output", "start.safetensors")
    flags += ["--test-data", "t10k-x.npy", "--test-labels", "t10k-y.npy", "--output", "tuned.onnx"]
    theirs = peer("train_images")
    runs = {
        "Ferry, cpu": measure(ferry, *flags, "--devices", "cpu"),
        "Ferry, simulated NPU, adam barred": measure(
            ferry, *flags, "--devices", "simnpu,cpu", "--black-list", "adam"
        ),
    }
    saved = peer("test_saved", "t10k").result["accuracy"]
    print("resnet18.a1_in1k on Fashion-MNIST, one epoch and a test, whole processes")
    for name, run in {"PyTorch": theirs, **runs}.items():
        losses = " ".join(f"{loss:.6f}" for loss in run.result["losses"][:3])
        print(f"  {name:38}{run}  accuracy {run.result['accuracy']:.3f}  first losses {losses}")
    print(f"  PyTorch without its start: {theirs.result['seconds']:.2f} s")
    print(f"  the saved model in ONNX Runtime: accuracy {saved:.3f}")
    for name, run in runs.items():
        first, expected = run.result["losses"][0], theirs.result["losses"][0]
        require(
            abs(first - expected) <= 2e-5 * expected, f"{name}: the first loss is not PyTorch's"
        )
        require(
            run.result["accuracy"] >= theirs.result["accuracy"] - ACCURACY_SPREAD,
            f"{name}: less accurate than PyTorch",
        )
    require(abs(saved - run.result["accuracy"]) <= 0.002, "the saved model has another accuracy")


def check_quantised(ferry: str, data: str) -> None:
    if not Path("large-t10k-y.npy").exists():
        peer("prepare_quantised", data)
    print("mobilenetv2_100.ra_in1k in int8, with a new head trained on Fashion-MNIST")
    for form in ("qdq", "qop"):
        flags = f"""train mobilenetv2-{form}.onnx --classes 10 --devices cpu --json
            --data large-train-x.npy --labels large-train-y.npy --epochs 10 --batch {BATCH}
            --test-data large-t10k-x.npy --test-labels large-t10k-y.npy --output tuned.onnx
            --mean {",".join(map(str, MEAN))} --std {",".join(map(str, DEVIATION))}""".split()
        run = measure(ferry, *flags)
        ours, plain = run.result["accuracy"], peer("test_saved", "large-t10k").result["accuracy"]
        saved = peer("test_saved", "large-t10k", "exact").result["accuracy"]
        sizes = [Path(name).stat().st_size for name in (f"mobilenetv2-{form}.onnx", "tuned.onnx")]
        print(f"  {form} {run}  accuracy {ours:.3f}; saved in {sizes[1]} bytes of {sizes[0]}")
        print(f"      ONNX Runtime: {saved:.3f} with exact sums, {plain:.3f} by default")
        require(ours >= LEAST_QUANTISED_ACCURACY, f"{form}: the head has not learnt")
        require(abs(saved - ours) <= 0.01, f"{form}: the saved model has another accuracy")
        require(sizes[1] < sizes[0], f"{form}: the saved model is no longer quantised")


def main() -> None:
    ferry, data, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    check_text(str(ferry))
    check_images(str(ferry), str(data))
    check_quantised(str(ferry), str(data))


if __name__ == "__main__":
    main()
