"""Times Ferry beside PyTorch, and beside JAX where it is installed, and prints the ratios.

Each contestant runs alone, in a process of its own, on the same cores. They take turns over several
rounds, so that a slow spell of the machine falls on all of them.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from timing import CHECKED_STEPS, Job

MODELS = ["divnet", "mlp", "wide", "dscnn", "llama", "resnet", "primes", "online"]
PEERS = {"PyTorch": "torch", "JAX": "jax"}  # the first saves the weights and batch for the rest
LOSS_TOLERANCE = 1e-3
# These pin OpenBLAS to kernels that may not be this processor's best.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "CUSTOM_DEVICE_BLACK_LIST")

Figures = dict[str, Any]


def usable_cores() -> list[int]:
    """One processor of each core that this process may use."""
    cores: dict[str, int] = {}
    for processor in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(processor), processor)
    return list(cores.values())


def run(command: list[str], threads: int) -> Figures:
    cores = usable_cores()[:threads]
    result = subprocess.run(
        command,
        env={name: value for name, value in os.environ.items() if name not in UNSET},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),  # JAX has no other way to be told
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr}")
    figures: Figures = json.loads(result.stdout)
    return figures


def run_peer(peer: str, job: Job) -> Figures:
    script = Path(__file__).with_name(f"{PEERS[peer]}_peer.py")
    arguments = [script, job.model, job.threads, job.seconds, job.folder]
    return run([sys.executable, *map(str, arguments)], job.threads)


def run_ferry(ferry: str, verb: str, job: Job, *flags: object, devices: str = "cpu") -> Figures:
    arguments = [verb, job.model, "--devices", devices, "--threads", job.threads, "--json", *flags]
    return run([ferry, *map(str, arguments)], job.threads)


def check_losses(ferry: str, job: Job, peers: dict[str, Figures], devices: str = "cpu") -> None:
    """A ratio means something only if all compute the same steps from the same weights."""
    flags: list[object] = ["--weights", job.folder / "weights.safetensors", "--no-shuffle"]
    flags += ["--labels", job.folder / "labels.npy", "--steps", CHECKED_STEPS]
    for path in job.folder.glob("input-*.npy"):
        flags += ["--data", f"{path.stem.removeprefix('input-')}={path}"]
    losses = run_ferry(ferry, "train", job, *flags, devices=devices)["losses"]
    for peer, figures in peers.items():
        pairs = zip(losses, figures["losses"], strict=True)
        if not all(math.isclose(ours, theirs, rel_tol=LOSS_TOLERANCE) for ours, theirs in pairs):
            sys.exit(f"{job.model}: Ferry's losses are {losses}, but {peer}'s {figures['losses']}")


def measure(ferry: str, peers: list[str], job: Job, rounds: int) -> dict[str, Figures]:
    """Each contestant's last figures, with the median of its rounds as the step time."""
    turns = []
    for _ in range(rounds):
        turn = {peer: run_peer(peer, job) for peer in peers}
        check_losses(ferry, job, turn)
        turns.append({"Ferry": run_ferry(ferry, "bench", job, "--seconds", job.seconds), **turn})
    return {
        name: {**figures, "step_us": statistics.median(turn[name]["step_us"] for turn in turns)}
        for name, figures in turns[-1].items()
    }


def print_row(cells: list[str]) -> None:
    print("| " + " | ".join(f"{cell:>13}" for cell in cells) + " |", flush=True)


def print_heading(peers: list[str]) -> None:
    cells = ["model", "threads", "Ferry us"]
    for peer in peers:
        cells += [f"{peer} us", f"{peer}/Ferry"]
    cells += ["Ferry MiB", "compile ms"]
    print_row(cells)
    print_row(["-" * 12 + ":"] * len(cells))


def print_result(job: Job, peers: list[str], results: dict[str, Figures]) -> None:
    ferry = results["Ferry"]
    cells = [job.model, str(job.threads), f"{ferry['step_us']:,.1f}"]
    for peer in peers:
        step = results[peer]["step_us"]
        cells += [f"{step:,.1f}", f"{step / ferry['step_us']:.2f}"]
    print_row([*cells, f"{ferry['peak_memory'] / 2**20:.1f}", f"{ferry['compile_ms']:.1f}"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ferry", default="build/ferry", help="the command to time")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2][: len(usable_cores())])
    parser.add_argument("--seconds", type=float, default=1.0, help="of steps in each turn")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if min(*arguments.threads, arguments.rounds, arguments.seconds) <= 0:
        parser.error("--threads, --seconds and --rounds must be positive")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    for module in ("torch", "numpy", "safetensors"):
        if not importlib.util.find_spec(module):
            sys.exit(f"{sys.executable} lacks {module}; install torch, numpy and safetensors")
    peers = [peer for peer, module in PEERS.items() if importlib.util.find_spec(module)]
    print_heading(peers)
    for model in arguments.models:
        for threads in arguments.threads:
            with tempfile.TemporaryDirectory() as folder:
                job = Job(model, threads, arguments.seconds, Path(folder))
                results = measure(arguments.ferry, peers, job, arguments.rounds)
            print_result(job, peers, results)
    versions = [
        f"{peer} {results[peer]['version']}" if peer in peers else f"{peer} is not installed"
        for peer in PEERS
    ]
    print(f"\nMedian whole steps. {'; '.join(versions)}. All computed the same first losses.")


if __name__ == "__main__":
    main()
