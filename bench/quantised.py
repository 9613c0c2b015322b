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
# A float beside a tie may round either way, and a deep network magnifies that: ONNX Runtime's own
# results for MiniLM differ by 12% with and without its optimisations. So Ferry's result is held to
# be about as near the unquantised model's as ONNX Runtime's exact one is.
MOST_ERROR_RATIO = 1.05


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


def difference(folder: Path, name: str, other: str = "exact") -> float:
    """The length of the difference of two results, over that of ONNX Runtime's exact one."""
    first, second, exact = (
        numpy.fromfile(folder / f"{at}.bin", numpy.float32) for at in (name, other, "exact")
    )
    return float(numpy.linalg.norm(first - second) / numpy.linalg.norm(exact))


def hold_contest(
    build: Path, path: Path, batch: int, teams: list[list[int]], schedule: Schedule
) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        words = [folder, *save_inputs(path.stem, batch, folder)]
        peer = script("ort_peer.py")
        unquantised = quantised_models.make(path.parent, f"{path.stem.split('-')[0]}-f32")
        for model, result in ((path, "exact"), (unquantised, "f32")):
            flags = ["--exact", "--result", result]
            Process([*peer, model, len(teams[-1]), *words, *flags], teams[-1]).finish()
        row = [f"`{path.stem}`", str(batch)]
        for cores in teams:
            progress(f"{path.stem}, batch {batch}, threads {len(cores)}")
            arguments = [path, len(cores), *words]
            commands = {"ferry": [build / "bench/inference", *arguments], "ort": peer + arguments}
            with serving(commands, cores) as servers:
                shares = [difference(folder, result) for result in ("ferry", "default", "f32")]
                error = difference(folder, "ferry", "f32")
                if not (shares[0] <= shares[2] and error <= MOST_ERROR_RATIO * shares[2]):
                    sys.exit(f"{path}: Ferry's result is {shares[0]:.1%} from ONNX Runtime's")
                ours, theirs = schedule.take_turns(servers).values()
            row += [f"{figure(ours / 1000)} ({theirs / ours:.2f})"]
    return row + [f"{share:.1%}" for share in shares]


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    schedule = Schedule(arguments.seconds, arguments.rounds)
    teams = [usable_cores()[:threads] for threads in sorted(set(arguments.threads))]
    rows = []
    for model in arguments.models:
        path = quantised_models.make(arguments.files or arguments.build / "models", model)
        for batch in arguments.batches:
            rows.append(hold_contest(arguments.build, path, batch, teams, schedule))
    print(f"{describe_machine()}\n")
    print_table(
        "Ferry's median milliseconds for a forward pass, and in brackets ONNX Runtime's as a\n"
        "multiple of them. Then how far each result is from ONNX Runtime's exact one.",
        ["model", "batch", *(f"threads: {len(cores)}" for cores in teams)]
        + ["Ferry", "ONNX Runtime", "unquantised"],
        rows,
    )


if __name__ == "__main__":
    main()
