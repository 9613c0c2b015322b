"""What every peer's process shares: its arguments, the timing loop, and the report."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CHECKED_STEPS = 3
LEAST_STEPS = 5

Step = Callable[[], float]
"""One whole training step, which returns its loss once the update is complete."""


@dataclass(frozen=True)
class Job:
    model: str
    threads: int
    seconds: float
    folder: Path  # holds weights.safetensors, labels.npy and an input-NAME.npy for each input

    @staticmethod
    def from_command_line() -> "Job":
        model, threads, seconds, folder = sys.argv[1:]
        return Job(model, int(threads), float(seconds), Path(folder))


def median_microseconds(step: Step, seconds: float) -> float:
    durations: list[float] = []
    last = time.perf_counter()
    end = last + seconds
    while last < end or len(durations) < LEAST_STEPS:
        step()
        now = time.perf_counter()
        durations.append(now - last)
        last = now
    return statistics.median(durations) * 1e6


def peak_memory() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))


def report(job: Job, version: str, variants: list[Step]) -> None:
    """Prints the fastest variant's figures, under the keys that Ferry uses."""
    results = []
    for step in variants:
        losses = [step() for _ in range(CHECKED_STEPS)]
        median_microseconds(step, job.seconds / 10)
        results.append((median_microseconds(step, job.seconds), losses))
    step_us, losses = min(results)
    figures = {"step_us": step_us, "losses": losses, "peak_memory": peak_memory()}
    print(json.dumps({**figures, "version": version}))
