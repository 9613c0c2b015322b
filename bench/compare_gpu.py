"""Times Ferry on a GPU beside PyTorch on CUDA, as peers.py does on the CPU.

A step feeds the batch from the host and fetches the loss. Neither side uses TF32. This has not yet
been run on a GPU.
"""

import argparse
import tempfile
from pathlib import Path

from contestants import MODELS, Ferry, Schedule, save_workloads, usable_cores
from peers import hold_contest, torch_commands
from tables import figure, print_table, progress


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ferry", type=Path, default="build/ferry", help="the command to time")
    parser.add_argument("--device", default="cuda", help="Ferry's")
    parser.add_argument("--torch-device", default="cuda")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seconds", type=float, default=2.0, help="of steps in each turn")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if min(given.rounds, given.seconds) <= 0:
        parser.error("--seconds and --rounds must be positive")
    cores = usable_cores()
    schedule = Schedule(given.seconds, given.rounds)
    rows = []
    with tempfile.TemporaryDirectory() as root:
        for model in save_workloads(Path(root), list(dict.fromkeys(given.models))):
            progress(model)
            ferry = Ferry(given.ferry, model, cores, ["--devices", given.device, "--strict"])
            commands = torch_commands("PyTorch", model, len(cores), "--device", given.torch_device)
            contest = hold_contest(ferry, commands, Path(root, model), schedule)
            ours, theirs = contest.ferry.step_us, contest.peers["PyTorch"].step_us
            rows.append([f"`{model}`", figure(ours), figure(theirs), f"{theirs / ours:.2f}"])
    print_table(
        f"Median microseconds for a step, Ferry on {given.device} and PyTorch on "
        f"{given.torch_device}. Both computed the same first losses.",
        ["model", "Ferry", "PyTorch", "PyTorch / Ferry"],
        rows,
    )


if __name__ == "__main__":
    main()
