"""What Ferry's own machinery costs: fallback, links, launches, copies, size and shared cores."""

import statistics
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import link
from contestants import Ferry, Process, Schedule, Server, Turn, serving
from tables import figure, mebibytes, print_table
from timing import time_steps

FALLBACK_BOUND = 1.5
LINKS = ["1G", "800M"]  # bytes a second, each way
SCALED_MODELS = ["wide", "dscnn", "llama"]
CROWDED_MODELS = ["mlp", "dscnn", "llama"]


def fallback(build: Path, cores: list[int], schedule: Schedule) -> None:
    flags: list[object] = ["--devices", "simnpu,cpu", "--no-fusion"]
    whole = Ferry(build / "ferry", "mlp", cores, flags)
    barred = Ferry(build / "ferry", "mlp", cores, [*flags, "--black-list", "adam"])
    size = barred.start("plan").finish()["bytes_per_step"]["internal"]
    source, target = memoryview(b"\1" * size), memoryview(bytearray(size))

    def copy() -> float:
        target[:] = source
        return 0

    turns: dict[str, Turn] = {
        "barred": barred,
        "unbarred": whole,
        "memcpy": lambda seconds: time_steps(copy, seconds)[0],
    }
    times = schedule.take_turns(turns)
    ratio = times["barred"] / (times["unbarred"] + times["memcpy"])
    bound = f"{FALLBACK_BOUND}{'' if ratio <= FALLBACK_BOUND else ', missed'}"
    print_table(
        "Median microseconds on the simulated NPU, with a free link and no fusion.",
        ["model", "`adam` barred", "unbarred", f"`memcpy` of {size:,} bytes"]
        + ["barred / sum of the others", "bound"],
        [["`mlp`", *map(figure, times.values()), f"{ratio:.2f}", bound]],
    )


def hiding(build: Path, cores: list[int], schedule: Schedule) -> None:
    flags: list[object] = ["--devices", "simnpu,cpu", "--black-list", "adam"]
    flags += ["--device-option", "simnpu.schedule=eager"]
    rounds = min(schedule.rounds, 3)
    rows = []
    for team in {len(team): team for team in (cores[:1], cores)}.values():
        free = Ferry(build / "ferry", "wide", team, flags)
        least = min(free(schedule.seconds) for _ in range(rounds))
        for speed in LINKS:
            slow = replace(free, flags=[*flags, "--device-option", f"simnpu.bandwidth={speed}"])
            cells = link.measure(slow, schedule.seconds, rounds)
            rows.append([speed, str(len(team)), *cells, figure(least)])
    print_table(
        "Microseconds in a step of `wide` on the simulated NPU, with `adam` barred.",
        ["link", "threads", *link.HEADING, "step with a free link"],
        rows,
    )


def executor(build: Path, cores: list[int], schedule: Schedule) -> None:
    chain = build / "bench/chain"
    commands: dict[str, list[object]] = {
        "idle": [chain, "idle", ""],
        "crossing": [chain, "idle,idle2", "idle:abs"],
        "cpu": [chain, "cpu", ""],
    }
    with serving(commands, cores) as servers:
        times = schedule.take_turns(servers)
    launch = {name: times[name] / servers[name].facts["launches"] for name in ("idle", "cpu")}
    crossing = servers["crossing"].facts
    copy = (times["crossing"] - launch["idle"] * crossing["launches"]) / crossing["copies"]
    print_table(
        "The executor's own cost.",
        ["for each", "nanoseconds"],
        [
            ["launch, on a device that does nothing", figure(1e3 * launch["idle"])],
            ["copy to or from it, with its events and waits", figure(1e3 * copy)],
            ["launch on the CPU, with its kernel on one number", figure(1e3 * launch["cpu"])],
        ],
    )


def growth(build: Path, cores: list[int], schedule: Schedule) -> None:
    factors = {"plain": (1, 1), "batch": (10, 1), "depth": (1, 10)}
    rows = []
    for model in SCALED_MODELS:
        commands = {
            name: [build / "bench/scaled", model, len(cores), *pair]
            for name, pair in factors.items()
        }
        with serving(commands, cores) as servers:
            # The larger models' least number of steps takes far longer than a turn.
            times = replace(schedule, rounds=min(schedule.rounds, 3)).take_turns(servers)
        sizes = {name: server.facts["planned"] for name, server in servers.items()}
        row = [f"`{model}`", mebibytes(sizes["plain"])]
        for name in ("batch", "depth"):
            row += [f"{times[name] / times['plain']:.1f}", f"{sizes[name] / sizes['plain']:.1f}"]
        rows.append(row)
    print_table(
        "Step time and planned memory at ten times the size, as multiples of the plain model's.",
        ["model", "plain MiB", "batch: time", "batch: memory", "depth: time", "depth: memory"],
        rows,
    )


def mean_step(server: Server, busy_cores: list[int], seconds: float) -> float:
    """A median would hide the steps that wait for a thread which has lost its core."""
    with ExitStack() as stack:
        for core in busy_cores:
            spin = "print(0, flush=True)\nwhile True: pass"
            stack.enter_context(Process([sys.executable, "-c", spin], [core])).ask()
        return server.time_steps(seconds)[1]


def crowding(build: Path, cores: list[int], schedule: Schedule) -> None:
    count = len(cores)
    cases = {
        "alone": (count, []),
        "twice the threads": (2 * count, []),
        "eight times the threads": (8 * count, []),
        "one core busy": (count, cores[:1]),
        "every core busy": (count, cores),
    }
    rows = []
    for model in CROWDED_MODELS:
        commands = {
            threads: [build / "bench/scaled", model, threads, 1, 1] for threads, _ in cases.values()
        }
        with serving(commands, cores) as servers:
            turns = {
                name: partial(mean_step, servers[threads], busy_cores)
                for name, (threads, busy_cores) in cases.items()
            }
            # Here the best round would be the scheduler's luckiest.
            alone, *others = schedule.take_turns(turns, statistics.median).values()
        rows.append([f"`{model}`", *(f"{time / alone:.2f}" for time in others)])
    fair = [count / (count - len(busy) / 2) for _, busy in list(cases.values())[1:]]
    print_table(
        f"Mean step time, as a multiple of that with a core for each thread. Cores: {count}.",
        ["model", *list(cases)[1:]],
        [*rows, ["in proportion", *(f"{factor:.2f}" for factor in fair)]],
    )
