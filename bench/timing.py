"""The Python side of the exchange that contestants.py describes."""

import json
import statistics
import sys
import time
from collections.abc import Callable

CHECKED_STEPS = 3
LEAST_STEPS = 3
# Of the exported models. At Adam's usual rate they learn their one batch by heart in two steps, and
# the loss that is left is mostly rounding.
FAMILY_RATE = 1e-5

Step = Callable[[], float]
"""One whole training step, which returns its loss once the update is complete."""


def time_steps(step: Step, seconds: float, least: int = LEAST_STEPS) -> tuple[float, float]:
    """The median and the mean, in microseconds."""
    durations: list[float] = []
    last = time.perf_counter()
    end = last + seconds
    while last < end or len(durations) < least:
        step()
        now = time.perf_counter()
        durations.append(now - last)
        last = now
    return 1e6 * statistics.median(durations), 1e6 * statistics.fmean(durations)


def serve(step: Step, version: str) -> None:
    """Answers until standard input ends."""
    losses = [step()]
    facts = {"version": version, "first_loss_at": time.monotonic()}
    losses += [step() for _ in range(1, CHECKED_STEPS)]
    print(json.dumps({**facts, "losses": losses}), flush=True)
    for line in sys.stdin:
        time_steps(step, float(line) / 10, 1)
        print(json.dumps(time_steps(step, float(line))), flush=True)
