"""Times Ferry on a GPU beside PyTorch on CUDA, as peers.py does on the CPU.

A step feeds the batch from the host and fetches the loss. Both sides compute in f32. By default
PyTorch convolves in TF32, so the models with convolutions are timed that way too.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from contestants import (
    MODELS,
    Ferry,
    Schedule,
    Server,
    Turn,
    save_workloads,
    serving,
    usable_cores,
)
from peers import TAKE_IMAGES, torch_commands
from tables import figure, print_table, progress

# How many times as fast as PyTorch eager Ferry aims to be, in f32.
TARGETS = {"divnet": 3, "mlp": 3, "dscnn": 3, "llama": 3, "wide": 1, "resnet18": 1}
TF32_TOLERANCE = 1e-2  # it keeps 10 bits of each factor
PEERS = {"eager": [], "compiled": ["--compile"]}

Span = tuple[float, float]


@dataclass(frozen=True)
class Peer:
    model: str
    name: str
    tf32: bool
    layout: str


def peer_commands(models: list[str], names: list[str], device: str) -> dict[Peer, list[object]]:
    commands = {}
    for model in models:
        for name in names:
            for tf32 in (False, True)[: 1 + (model in TAKE_IMAGES)]:
                flags = ["--device", device, *PEERS[name], *["--tf32"] * tf32]
                for (_, layout), command in torch_commands(name, model, 1, *flags).items():
                    commands[Peer(model, name, tf32, layout)] = command
    return commands


def ferry_on(path: Path, folder: Path, device: str, *flags: object) -> Ferry:
    ferry = Ferry(path, folder.name, usable_cores(), ["--devices", device, "--strict", *flags])
    if (folder / "model.onnx").exists():
        flags = (*ferry.flags, "--optimizer", "momentum")
        return replace(ferry, model=str(folder / "model.onnx"), flags=list(flags))
    return ferry


def contest(
    path: Path, folder: Path, devices: list[str], peers: dict[Peer, Server], schedule: Schedule
) -> list[list[str]]:
    """The rows of one model. A peer counts in the faster of its layouts."""
    exact = {peer: server for peer, server in peers.items() if not peer.tf32}
    ferries = {(device, False): ferry_on(path, folder, device) for device in devices}
    for ferry in ferries.values():
        ferry.check_losses(folder, exact)
    if exact != peers and "cuda" in devices:
        ferries["cuda", True] = ferry_on(path, folder, "cuda", "--device-option", "cuda.tf32=1")
        ferries["cuda", True].check_losses(folder, peers, TF32_TOLERANCE)
    turns: dict[object, Turn] = dict([*ferries.items(), *peers.items()])
    times = schedule.take_turns(turns)

    def row(label: str, ours_tf32: bool, theirs_tf32: bool) -> list[str]:
        ours = [times.get((device, ours_tf32)) for device in devices]
        cells = [f"`{folder.name}`", label, *(figure(time) if time else "" for time in ours)]
        for name in dict.fromkeys(peer.name for peer in peers):
            best = min(times[p] for p in peers if (p.name, p.tf32) == (name, theirs_tf32))
            cells.append(f"{figure(best)} ({best / min(filter(None, ours)):.2f})")
        return [*cells, "" if theirs_tf32 else str(TARGETS.get(folder.name, ""))]

    rows = [row("f32", False, False)]
    if exact != peers:
        rows.append(row("each side's default", False, True))
    if ("cuda", True) in ferries:
        rows.append(row("TF32", True, True))
    return rows


def joined(spans: list[Span]) -> list[Span]:
    """The times that any of them covers."""
    union: list[Span] = []
    for start, end in sorted(spans):
        if union and start <= union[-1][1]:
            union[-1] = union[-1][0], max(union[-1][1], end)
        else:
            union.append((start, end))
    return union


def link_row(ferry: Ferry, trace: Path, seconds: float) -> list[str]:
    """From the traced steps: how long the link is busy, and for how much of that a kernel runs."""
    figures = ferry.start("bench", "--seconds", seconds, "--trace", trace).finish()
    spans: dict[bool, list[Span]] = {False: [], True: []}
    for event in json.loads(trace.read_text()):
        if event["ph"] == "X":
            spans[event["args"]["bytes"] > 0].append((event["ts"], event["ts"] + event["dur"]))
    copies, kernels = joined(spans[True]), joined(spans[False])
    busy = sum(end - start for start, end in copies)
    hidden = sum(max(0, min(a[1], b[1]) - max(a[0], b[0])) for a in copies for b in kernels)
    link = sum(op["us"] for op in figures["time_by_op"] if op["op"] in ("upload", "download"))
    cells = [figure(figures["step_us"]), f"{figures['bytes_per_step']['internal']:,}", figure(link)]
    return [*cells, f"{hidden / busy:.0%}" if busy else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ferry", type=Path, default="build/ferry", help="the command to time")
    parser.add_argument("--devices", nargs="+", default=["cuda"], help="Ferry's")
    parser.add_argument("--torch-device", default="cuda")
    parser.add_argument("--models", nargs="+", choices=[*MODELS, "resnet18"], default=[*TARGETS])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=[*PEERS])
    parser.add_argument("--seconds", type=float, default=0.5, help="of steps in each turn")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if min(given.rounds, given.seconds) <= 0:
        parser.error("--seconds and --rounds must be positive")
    schedule = Schedule(given.seconds, given.rounds)
    models, names = list(dict.fromkeys(given.models)), list(dict.fromkeys(given.peers))
    commands = peer_commands(models, names, given.torch_device)
    rows, links = [], []
    with tempfile.TemporaryDirectory() as root:
        save_workloads(Path(root), models)
        with serving(commands, usable_cores(), together=True) as servers:
            version = next(iter(servers.values())).facts["version"]
            for model in models:
                progress(model)
                peers = {peer: server for peer, server in servers.items() if peer.model == model}
                rows += contest(given.ferry, Path(root, model), given.devices, peers, schedule)
        progress("")
        print_table(
            f"Median microseconds for a step, in the best of {given.rounds} turns. In brackets, "
            f"PyTorch {version} as a multiple of Ferry. All computed the same first losses.",
            ["model", "precision", *(f"`{name}`" for name in given.devices), *names, "target"],
            rows,
        )
        for device in given.devices:
            barred = ferry_on(given.ferry, Path(root, "wide"), device, "--black-list", "adam")
            cells = link_row(barred, Path(root, "trace.json"), given.seconds)
            links.append([f"`{device}`", *cells])
    print_table(
        "`wide` with `adam` barred. Times are microseconds in a step.",
        ["device", "step", "internal bytes", "copies", "link time hidden behind kernels"],
        links,
    )


if __name__ == "__main__":
    main()
