"""Measures Ferry on the CPU, and prints the tables of docs/performance.md."""

import argparse
import signal
import sys
from pathlib import Path

import costs
import peers
from contestants import FAMILIES, MODELS, Schedule, usable_cores
from tables import progress

COSTS = {
    "fallback": costs.fallback,
    "link": costs.hiding,
    "executor": costs.executor,
    "growth": costs.growth,
    "crowding": costs.crowding,
}


def parse_arguments() -> argparse.Namespace:
    cores = len(usable_cores())
    sections = ["peers", *COSTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build", help="the build's folder")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    models = [*FAMILIES, *MODELS]
    parser.add_argument("--models", nargs="+", choices=models, default=models, help="for peers")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2][:cores])
    parser.add_argument("--seconds", type=float, default=0.25, help="of steps in each turn")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--torch-compile", action="store_true", help="add it to the peers (slow)")
    arguments = parser.parse_args()
    if min(*arguments.threads, arguments.rounds, arguments.seconds) <= 0:
        parser.error("--threads, --seconds and --rounds must be positive")
    if max(arguments.threads) > cores:
        parser.error(f"--threads is at most the number of usable cores, {cores}")
    if not (arguments.build / "bench/peak").exists():
        parser.error(f"{arguments.build} lacks the programs that `make bench-programs` builds")
    return arguments


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (at.partition(":") for at in lines)}
    name = fields.get("model name", "unnamed")
    family = f", family {fields['cpu family']}" if "cpu family" in fields else ""
    return f"Processor: {name}{family}. Usable cores: {len(usable_cores())}."


def main() -> None:
    arguments = parse_arguments()
    # The contestants are ended on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    schedule = Schedule(arguments.seconds, arguments.rounds)
    teams = [usable_cores()[:threads] for threads in sorted(set(arguments.threads))]
    print(f"{describe_machine()}\n", flush=True)
    if "peers" in arguments.only:
        models = list(dict.fromkeys(arguments.models))
        peers.compare(arguments.build, models, teams, schedule, arguments.torch_compile)
    for name, measure in COSTS.items():
        if name in arguments.only:
            progress(name)
            measure(arguments.build, teams[-1], schedule)


if __name__ == "__main__":
    main()
