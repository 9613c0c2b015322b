"""Ferry beside PyTorch, and beside JAX and ggml where they are installed."""

import importlib.util
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from contestants import (
    FAMILIES,
    IMAGE_FAMILIES,
    Ferry,
    Process,
    Schedule,
    Server,
    Turn,
    batch_flags,
    save_workloads,
    script,
    serving,
)
from tables import figure, mebibytes, print_table, progress
from timing import FAMILY_RATE

# How many times faster than the fastest peer Ferry aims to be. For the others, it is 1.
TARGETS = {"divnet": 5, "mlp": 1.7, "wide": 1.1, "dscnn": 2, "llama": 1.7}
TARGETS |= dict.fromkeys(FAMILIES, 1.3)
FAMILIES_TARGET = 2  # of their geometric mean
TAKE_IMAGES = {"dscnn", "resnet", "resnet18", "primes", *IMAGE_FAMILIES}

Variant = tuple[str, str]  # a contestant, and one way to run it
Commands = dict[Variant, list[object]]


@dataclass(frozen=True)
class Result:
    """Each figure is the best among a contestant's variants."""

    step_us: float
    peak_memory: int
    first_loss_seconds: float
    version: str = ""


@dataclass(frozen=True)
class Contest:
    model: str
    threads: int
    ferry: Result
    ready_seconds: float
    peers: dict[str, Result]


def torch_commands(name: str, model: str, threads: int, *flags: object) -> Commands:
    command = [*script("torch_peer.py"), model, threads, *flags]
    commands = {(name, "channels first"): command}
    if model in TAKE_IMAGES:
        commands[name, "channels last"] = [*command, "--channels-last"]
    return commands


def peer_commands(build: Path, folder: Path, threads: int, torch_compile: bool) -> Commands:
    model = folder.name
    commands = torch_commands("PyTorch", model, threads)
    if torch_compile:
        commands |= torch_commands("torch.compile", model, threads, "--compile")
    if importlib.util.find_spec("jax") and model not in FAMILIES:
        commands["JAX", "jitted"] = [*script("jax_peer.py"), model, folder]
    ggml, dense = build / "bench/ggml_peer", folder / "ggml.bin"
    if ggml.exists() and dense.exists():
        for backend in ("cpu", "blas"):
            commands["ggml", backend] = [ggml, dense, threads, backend]
    return commands


def contenders(variants: dict[Variant, Server], seconds: float) -> dict[Variant, Server]:
    """Leaves out any that one short turn shows to be far behind another."""
    if len(variants) == 1:
        return variants
    times = {variant: server(seconds) for variant, server in variants.items()}
    return {key: variants[key] for key, time in times.items() if time < 2 * min(times.values())}


def hold_contest(ferry: Ferry, commands: Commands, folder: Path, schedule: Schedule) -> Contest:
    with serving(commands, ferry.cores) as servers:
        ferry.check_losses(folder, servers)
        families: dict[str, dict[Variant, Server]] = {}
        for variant, server in servers.items():
            families.setdefault(variant[0], {})[variant] = server
        turns: dict[Variant, Turn] = {("Ferry", ""): ferry}
        for variants in families.values():
            turns |= contenders(variants, schedule.seconds / 4)
        times = schedule.take_turns(turns)
        peers = {
            name: Result(
                min(times[variant] for variant in variants if variant in times),
                min(server.peak_memory() for server in variants.values()),
                min(server.first_loss_seconds for server in variants.values()),
                next(iter(variants.values())).facts["version"],
            )
            for name, variants in families.items()
        }
    ready, first_loss = (
        statistics.median(ferry.training_seconds(steps) for _ in range(min(schedule.rounds, 3)))
        for steps in (0, 1)
    )
    ours = Result(times["Ferry", ""], ferry.figures["peak_memory"], first_loss)
    return Contest(folder.name, len(ferry.cores), ours, ready, peers)


def ferry_on(build: Path, folder: Path, cores: list[int]) -> Ferry:
    flags: list[object] = ["--devices", "cpu", "--threads", len(cores)]
    if folder.name not in FAMILIES:
        return Ferry(build / "ferry", folder.name, cores, flags)
    flags += ["--lr", FAMILY_RATE, *batch_flags(folder)]
    return Ferry(build / "ferry", str(folder / "model.onnx"), cores, flags)


def measure_peak(build: Path, cores: list[int]) -> float:
    processes = [Process([build / "bench/peak"], [core]) for core in cores]
    return float(sum(process.finish() for process in processes))


def print_speed(
    contests: list[Contest], names: list[str], operations: dict[str, int], peaks: dict[int, float]
) -> None:
    rows = []
    leads: dict[int, list[float]] = {}
    for contest in contests:
        ours = contest.ferry.step_us
        times = {name: peer.step_us for name, peer in contest.peers.items()}
        cells = [
            f"{figure(times[name])} ({times[name] / ours:.1f})" if name in times else ""
            for name in names
        ]
        lead, target = round(min(times.values()) / ours, 2), TARGETS.get(contest.model, 1)
        if contest.model in FAMILIES:
            leads.setdefault(contest.threads, []).append(lead)
        share = operations[contest.model] / peaks[contest.threads] / (ours / 1e6)
        rows.append(
            [f"`{contest.model}`", str(contest.threads), figure(ours), *cells]
            + [f"{lead:.2f}", f"{target}{'' if lead >= target else ', missed'}", f"{share:.0%}"]
        )
    for threads, each in leads.items():
        lead = round(statistics.geometric_mean(each), 2)
        rows.append(
            ["families' geometric mean", str(threads), "", *("" for _ in names), f"{lead:.2f}"]
            + [f"{FAMILIES_TARGET}{'' if lead >= FAMILIES_TARGET else ', missed'}", ""]
        )
    rates = ", ".join(f"{figure(peak / 1e9)} GFLOP/s on {count}" for count, peak in peaks.items())
    print_table(
        "Median microseconds for a step, and in brackets as a multiple of Ferry's.\n"
        f"The FMA peak, by the number of cores: {rates}.",
        ["model", "threads", "Ferry", *names, "fastest peer / Ferry", "target", "share of peak"],
        rows,
    )


def print_footprint(contests: list[Contest], names: list[str]) -> None:
    threads = max(contest.threads for contest in contests)
    memory, start = [], []
    for contest in (contest for contest in contests if contest.threads == threads):
        results = [contest.ferry, *map(contest.peers.get, names)]
        memory.append(
            [f"`{contest.model}`"]
            + [mebibytes(result.peak_memory) if result else "" for result in results]
        )
        start.append(
            [f"`{contest.model}`", figure(1e3 * contest.ready_seconds)]
            + [figure(1e3 * result.first_loss_seconds) if result else "" for result in results]
        )
    print_table(f"Peak resident MiB. Threads: {threads}.", ["model", "Ferry", *names], memory)
    print_table(
        f"Milliseconds from the start of the process to the first loss. Threads: {threads}.",
        ["model", "Ferry, to the step's start", "Ferry", *names],
        start,
    )


def compare(
    build: Path, models: list[str], teams: list[list[int]], schedule: Schedule, torch_compile: bool
) -> None:
    """`teams` holds the cores for each number of threads."""
    exporting = ["timm", "transformers", "onnxscript"] if set(models) & set(FAMILIES) else []
    for module in ("torch", "numpy", "safetensors", *exporting):
        if not importlib.util.find_spec(module):
            sys.exit(f"{sys.executable} lacks {module}; install it")
    contests = []
    peaks = {len(cores): 0.0 for cores in teams}
    root = build / "bench/workloads"
    operations = save_workloads(root, models)
    for model in models:
        for cores in teams:
            threads, folder = len(cores), root / model
            progress(f"{model}, threads: {threads}")
            peaks[threads] = max(peaks[threads], measure_peak(build, cores))
            commands = peer_commands(build, folder, threads, torch_compile)
            contests.append(
                hold_contest(ferry_on(build, folder, cores), commands, folder, schedule)
            )
    progress("")
    versions = {name: peer.version for contest in contests for name, peer in contest.peers.items()}
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    print(f"Peers: {listed}. All computed Ferry's first losses.\n")
    print_speed(contests, list(versions), operations, peaks)
    print_footprint(contests, list(versions))
