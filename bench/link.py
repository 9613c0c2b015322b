"""How much of a link's time hides behind a device's work, from the timeline of `ferry bench`."""

import json
import statistics
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from contestants import Ferry
from tables import figure

HEADING = ["step", "copies", "the device waits", "hidden"]


@dataclass(frozen=True)
class Steps:
    """Microseconds in each steady step of a timeline."""

    copies: list[float]  # the sum over both directions
    waits: list[float]  # in which the device runs no kernel

    @staticmethod
    def read(trace: Path) -> "Steps":
        events = json.loads(trace.read_text())
        names = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
        spans = [event for event in events if event["ph"] == "X"]
        copies = [span for span in spans if span["args"]["bytes"]]
        kernels = [
            span
            for span in spans
            if names[span["tid"]].endswith(" compute") and names[span["tid"]] != "cpu compute"
        ]
        # The first step starts with empty queues, so it is left out.
        starts = [span["ts"] for span in kernels if span["name"] == kernels[0]["name"]][1:]

        def time_in(chosen: list[dict[str, float]], start: float, end: float) -> float:
            return sum(
                max(0, min(end, span["ts"] + span["dur"]) - max(start, span["ts"]))
                for span in chosen
            )

        steps = list(pairwise(starts))
        return Steps(
            [time_in(copies, start, end) for start, end in steps],
            [max(0, end - start - time_in(kernels, start, end)) for start, end in steps],
        )


def measure(ferry: Ferry, seconds: float, rounds: int) -> list[str]:
    """The cells under HEADING. The step is the best round's, and the others are medians."""
    times, copies, waits = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        for _ in range(rounds):
            figures = ferry.start("bench", "--seconds", seconds, "--trace", trace).finish()
            steps = Steps.read(trace)
            times.append(figures["step_us"])
            copies += steps.copies
            waits += steps.waits
    link, exposed = statistics.median(copies), statistics.median(waits)
    hidden = f"{max(0, 1 - exposed / link):.0%}" if link else ""
    return [figure(min(times)), figure(link), f"{exposed:,.0f}", hidden]
