"""Times Ferry on a GPU beside PyTorch on CUDA, as compare.py does on the CPU.

A step feeds the batch from the host and fetches the loss. Neither side uses TF32. This has not yet
been run on a GPU.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from compare import MODELS, Figures, check_losses, print_row, run, run_ferry, usable_cores
from timing import Job


def run_torch(job: Job, device: str) -> Figures:
    script = Path(__file__).with_name("torch_gpu_peer.py")
    arguments = [script, job.model, job.threads, job.seconds, job.folder, device]
    return run([sys.executable, *map(str, arguments)], job.threads)


def measure(arguments: argparse.Namespace, job: Job) -> tuple[float, float]:
    """The median over the rounds of Ferry's step time, and of PyTorch's."""
    flags = ["--strict", "--seconds", job.seconds]
    ours, theirs = [], []
    for _ in range(arguments.rounds):
        peer = run_torch(job, arguments.torch_device)
        check_losses(arguments.ferry, job, {"PyTorch": peer}, arguments.device)
        timed = run_ferry(arguments.ferry, "bench", job, *flags, devices=arguments.device)
        ours.append(timed["step_us"])
        theirs.append(peer["step_us"])
    return statistics.median(ours), statistics.median(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ferry", default="build/ferry", help="the command to time")
    parser.add_argument("--device", default="cuda", help="Ferry's")
    parser.add_argument("--torch-device", default="cuda")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seconds", type=float, default=2.0, help="of steps in each turn")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.seconds) <= 0:
        parser.error("--seconds and --rounds must be positive")
    print_row(["model", "Ferry us", "PyTorch us", "PyTorch/Ferry"])
    print_row(["-" * 12 + ":"] * 4)
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            job = Job(model, len(usable_cores()), arguments.seconds, Path(folder))
            ours, theirs = measure(arguments, job)
        print_row([model, f"{ours:,.1f}", f"{theirs:,.1f}", f"{theirs / ours:.2f}"])
    print(
        f"\nMedian whole steps, Ferry on {arguments.device} and PyTorch on "
        f"{arguments.torch_device}. Both computed the same first losses."
    )


if __name__ == "__main__":
    main()
