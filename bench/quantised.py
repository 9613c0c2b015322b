"""Times the forward pass of quantised models in Ferry and in ONNX Runtime, on the same files."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
import quantised_models
from contestants import Process, Schedule, script, serving, usable_cores
from run import describe_machine
from tables import figure, print_table, progress

MODELS = [name for name in quantised_models.RECIPES if not name.endswith("-f32")]
TOKENS = 128
WORDS = (1000, 30000)  # the ids of MiniLM's ordinary words
# A value that falls beside a tie may round either way, and a deep network magnifies that.
MOST_DIFFERENCE = 0.1


def parse_arguments() -> argparse.Namespace:
    cores = len(usable_cores())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build", help="the build's folder")
    parser.add_argument("--files", type=Path, help="where the models are kept; else in the build")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2][:cores])
    parser.add_argument("--seconds", type=float, default=0.1, help="of passes in each turn")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if min(*arguments.batches, *arguments.threads, arguments.rounds, arguments.seconds) <= 0:
        parser.error("--batches, --threads, --seconds and --rounds must be positive")
    if max(arguments.threads) > cores:
        parser.error(f"--threads is at most the number of usable cores, {cores}")
    return arguments


def save_inputs(model: str, batch: int, folder: Path) -> tuple[int, ...]:
    """Returns the shape that they all have."""
    inputs: dict[str, Any]
    if model.startswith("minilm"):
        ids = numpy.random.default_rng(0).integers(*WORDS, (batch, TOKENS), numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    else:
        inputs = {"image": quantised_models.pictures(batch)}
    for name, array in inputs.items():
        array.tofile(folder / f"{name}.bin")
    return tuple(array.shape)


def difference(folder: Path, name: str) -> float:
    """The length of a result's difference from ONNX Runtime's exact one, over that one's length."""
    result, exact = (numpy.fromfile(folder / f"{at}.bin", numpy.float32) for at in (name, "exact"))
    return float(numpy.linalg.norm(result - exact) / numpy.linalg.norm(exact))


def hold_contest(
    build: Path, path: Path, batch: int, cores: list[int], schedule: Schedule
) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        words = [path, len(cores), folder, *save_inputs(path.stem, batch, folder)]
        peer = [*script("ort_peer.py"), *words]
        with Process([*peer, "--exact"], cores) as exact:
            exact.ask()
        commands = {"ferry": [build / "bench/inference", *words], "default": peer}
        with serving(commands, cores) as servers:
            differences = [difference(folder, contestant) for contestant in commands]
            if not differences[0] <= MOST_DIFFERENCE:
                sys.exit(f"{path}: Ferry's result is {differences[0]:.1%} from ONNX Runtime's")
            ours, theirs = schedule.take_turns(servers).values()
    times = [figure(ours / 1000), figure(theirs / 1000), f"{theirs / ours:.2f}"]
    shares = [f"{share:.1%}" for share in differences]
    return [f"`{path.stem}`", str(batch), str(len(cores)), *times, *shares]


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    schedule = Schedule(arguments.seconds, arguments.rounds)
    rows = []
    for model in arguments.models:
        path = quantised_models.make(arguments.files or arguments.build / "models", model)
        for batch in arguments.batches:
            for threads in arguments.threads:
                progress(f"{model}, batch {batch}, threads {threads}")
                cores = usable_cores()[:threads]
                rows.append(hold_contest(arguments.build, path, batch, cores, schedule))
    print(f"{describe_machine()}\n")
    print_table(
        "Median milliseconds for a forward pass, and each result's difference from the exact one.",
        ["model", "batch", "threads", "Ferry", "ONNX Runtime", "ONNX Runtime / Ferry"]
        + ["Ferry's difference", "ONNX Runtime's"],
        rows,
    )


if __name__ == "__main__":
    main()
