"""Times Ferry on a GPU beside PyTorch on CUDA, as peers.py does on the CPU.

A step feeds the batch from the host and fetches the loss. Both sides compute in f32. By default
PyTorch convolves in TF32, so the models with convolutions are timed that way too. The LoRA job is
also timed in bf16. The model `link` is `wide` with its optimizer barred, and needs no PyTorch.
"""

import argparse
import signal
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import link
from contestants import (
    LOSS_TOLERANCE,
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
TARGETS = {"divnet": 3, "mlp": 3, "dscnn": 3, "llama": 3, "wide": 1, "resnet18": 1, "lora": 1}
LORA_JOBS = ["lora", "small-lora"]
PEERS = {"eager": [], "compiled": ["--compile"]}


@dataclass(frozen=True)
class Precision:
    name: str
    ours: tuple[str, ...] = ()  # flags
    theirs: tuple[str, ...] = ()
    tolerance: float = 1e-2  # of the first losses


F32 = Precision("f32", tolerance=LOSS_TOLERANCE)
TF32 = Precision("TF32", ("--device-option", "cuda.tf32=1"), ("--tf32",))
BF16 = Precision("bf16", ("--precision", "bf16"), ("--bf16",))


@dataclass(frozen=True)
class Peer:
    model: str
    name: str
    precision: Precision
    layout: str


def precisions_of(model: str) -> list[Precision]:
    return [F32, *[TF32] * (model in TAKE_IMAGES), *[BF16] * (model in LORA_JOBS)]


def peer_commands(models: list[str], names: list[str], device: str) -> dict[Peer, list[object]]:
    commands = {}
    for model in models:
        for name in names:
            for precision in precisions_of(model):
                flags = ["--device", device, *PEERS[name], *precision.theirs]
                for (_, layout), command in torch_commands(name, model, 1, *flags).items():
                    commands[Peer(model, name, precision, layout)] = command
    return commands


def ferry_on(path: Path, folder: Path, device: str, *flags: object) -> Ferry:
    ferry = Ferry(path, folder.name, usable_cores(), ["--devices", device, "--strict", *flags])
    if folder.name in LORA_JOBS:
        job = ["--data", folder / "rows.jsonl", "--weights", folder / "adapter", "--batch", 2]
        job += ["--optimizer", "adamw", "--lr", 0.001]
        return replace(ferry, model=str(folder / "model"), flags=[*ferry.flags, *job])
    if (folder / "model.onnx").exists():
        flags = (*ferry.flags, "--optimizer", "momentum")
        return replace(ferry, model=str(folder / "model.onnx"), flags=list(flags))
    return ferry


def contest(
    path: Path, folder: Path, devices: list[str], peers: dict[Peer, Server], schedule: Schedule
) -> list[list[str]]:
    """The rows of one model. A peer counts in the faster of its layouts."""
    ferries = {
        (device, precision): ferry_on(path, folder, device, *precision.ours)
        for precision in precisions_of(folder.name)
        for device in devices
        if precision != TF32 or device == "cuda"
    }
    for (_, precision), ferry in ferries.items():
        alike = {peer: server for peer, server in peers.items() if peer.precision == precision}
        ferry.check_losses(folder, alike, precision.tolerance)
    turns: dict[object, Turn] = dict([*ferries.items(), *peers.items()])
    times = schedule.take_turns(turns)

    def row(label: str, our_precision: Precision, precision: Precision) -> list[str]:
        ours = [times.get((device, our_precision)) for device in devices]
        cells = [f"`{folder.name}`", label, *(figure(time) if time else "" for time in ours)]
        for name in dict.fromkeys(peer.name for peer in peers):
            best = min(times[p] for p in peers if (p.name, p.precision) == (name, precision))
            cells.append(f"{figure(best)} ({best / min(filter(None, ours)):.2f})")
        return [*cells, str(TARGETS.get(folder.name, "")) if precision == F32 else ""]

    rows = [row(own.name, own, own) for own in dict.fromkeys(key[1] for key in ferries)]
    if TF32 in precisions_of(folder.name):
        rows.append(row("each side's default", F32, TF32))
    return rows


def compare(given: argparse.Namespace, models: list[str], faults: list[str]) -> None:
    """It goes on after a model that fails, and prints what it has if it is stopped."""
    names = list(dict.fromkeys(given.peers))
    commands = peer_commands(models, names, given.torch_device)
    schedule = Schedule(given.seconds, given.rounds)
    rows = []
    with tempfile.TemporaryDirectory() as root:
        save_workloads(Path(root), models)
        with serving(commands, usable_cores(), together=True) as servers:
            try:
                for model in models:
                    progress(model)
                    peers = {key: server for key, server in servers.items() if key.model == model}
                    folder = Path(root, model)
                    try:
                        rows += contest(given.ferry, folder, given.devices, peers, schedule)
                    except SystemExit as failure:
                        faults.append(str(failure))
            finally:
                progress("")
                version = next(iter(servers.values())).facts["version"]
                print_table(
                    f"Median microseconds for a step, in the best of {given.rounds} turns. In "
                    f"brackets, PyTorch {version} as a multiple of Ferry. In each row, all "
                    "computed the same first losses.",
                    ["model", "precision", *(f"`{at}`" for at in given.devices), *names, "target"],
                    rows,
                )


def time_links(given: argparse.Namespace, faults: list[str]) -> None:
    rows = []
    for device in given.devices:
        barred = ferry_on(given.ferry, Path("wide"), device, "--black-list", "adam")
        try:
            rows.append([f"`{device}`", *link.measure(barred, given.seconds, given.rounds)])
        except SystemExit as failure:
            faults.append(str(failure))
    caption = "Microseconds in a step of `wide`, with `adam` barred."
    print_table(caption, ["device", *link.HEADING], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ferry", type=Path, default="build/ferry", help="the command to time")
    parser.add_argument("--devices", nargs="+", default=["cuda"], help="Ferry's")
    parser.add_argument("--torch-device", default="cuda")
    choices = [*MODELS, "resnet18", *LORA_JOBS, "link"]
    parser.add_argument("--models", nargs="+", choices=choices, default=[*TARGETS, "link"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=[*PEERS])
    parser.add_argument("--seconds", type=float, default=0.5, help="of steps in each turn")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if min(given.rounds, given.seconds) <= 0:
        parser.error("--seconds and --rounds must be positive")
    # The contestants are ended on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    faults: list[str] = []
    try:
        if "link" in given.models:
            time_links(given, faults)
        if models := [model for model in dict.fromkeys(given.models) if model != "link"]:
            compare(given, models, faults)
    except KeyboardInterrupt:
        faults.append("It was stopped before its end.")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
