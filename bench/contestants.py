"""Running the programs that are timed, one at a time and in turns.

A peer starts slowly, so it is started once and then answers requests. Its first line is a JSON
object with its first `losses`, and `first_loss_at` in seconds of CLOCK_MONOTONIC. For each line
that it reads, it runs steps for that many seconds, and prints their median and mean in
microseconds, as a JSON list.
"""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from timing import CHECKED_STEPS

MODELS = ["divnet", "mlp", "wide", "dscnn", "llama", "resnet", "primes", "online"]
IMAGE_FAMILIES = ["vit", "resnet-18", "mobilenet", "convnext", "efficientnet", "unet"]
FAMILIES = [*IMAGE_FAMILIES, "bert", "hf-llama", "lstm", "conv1d"]
LOSS_TOLERANCE = 1e-3
# The first two pin OpenBLAS to kernels that may not be this processor's best.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "CUSTOM_DEVICE_BLACK_LIST", "FERRY_SYNC")

Figures = dict[str, Any]
Turn = Callable[[float], float]
"""Runs for about so many seconds, and returns the microseconds of a step."""
Name = TypeVar("Name")


def usable_cores() -> list[int]:
    """One processor of each core that this process may use."""
    cores: dict[str, int] = {}
    for processor in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(processor), processor)
    return list(cores.values())


def script(name: str) -> list[object]:
    return [sys.executable, Path(__file__).with_name(name)]


class Process:
    """A command that is confined to some cores, since JAX has no other way to be told of them."""

    def __init__(self, command: list[object], cores: list[int]) -> None:
        self.words = [str(word) for word in command]
        self.errors = tempfile.TemporaryFile("w+")
        environment = {name: value for name, value in os.environ.items() if name not in UNSET}
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cores)
        self.began = time.monotonic()
        self.child = subprocess.Popen(
            self.words,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            text=True,
        )
        os.sched_setaffinity(0, allowed)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()

    def fail(self) -> None:
        status = self.child.wait()
        self.errors.seek(0)
        sys.exit(f"{' '.join(self.words)} ended with status {status}:\n{self.errors.read()}")

    def ask(self, request: object = None) -> Any:
        """Its next line of JSON."""
        assert self.child.stdin and self.child.stdout
        if request is not None:
            with suppress(BrokenPipeError):
                print(request, file=self.child.stdin, flush=True)
        line = self.child.stdout.readline()
        if not line:
            self.fail()
        return json.loads(line)

    def finish(self) -> Any:
        """All that it prints, as JSON."""
        output, _ = self.child.communicate()
        if self.child.returncode != 0:
            self.fail()
        return json.loads(output)


class Server:
    """A process that answers requests. It is stopped between them, so its threads cannot spin."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.facts: Figures = process.ask()
        self.first_loss_seconds: float = self.facts["first_loss_at"] - process.began
        process.child.send_signal(signal.SIGSTOP)

    def time_steps(self, seconds: float) -> tuple[float, float]:
        self.process.child.send_signal(signal.SIGCONT)
        median, mean = self.process.ask(seconds)
        self.process.child.send_signal(signal.SIGSTOP)
        return median, mean

    def __call__(self, seconds: float) -> float:
        return self.time_steps(seconds)[0]

    def peak_memory(self) -> int:
        lines = Path(f"/proc/{self.process.child.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))


@contextmanager
def serving(
    commands: Mapping[Name, list[object]], cores: list[int], together: bool = False
) -> Iterator[dict[Name, Server]]:
    """Starting `together` is quicker, but makes their times to the first loss meaningless."""
    with ExitStack() as stack:
        processes = (stack.enter_context(Process(command, cores)) for command in commands.values())
        servers = map(Server, list(processes) if together else processes)
        yield dict(zip(commands, servers, strict=True))


def batch_flags(folder: Path) -> list[object]:
    flags: list[object] = ["--labels", folder / "labels.npy", "--no-shuffle"]
    for path in folder.glob("input-*.npy"):
        flags += ["--data", f"{path.stem.removeprefix('input-')}={path}"]
    return flags


@dataclass
class Ferry:
    """The command on one model. A call is a turn of `ferry bench`, and leaves its figures."""

    path: Path
    model: str
    cores: list[int]
    flags: list[object]
    figures: Figures = field(default_factory=dict)

    def start(self, verb: str, *flags: object) -> Process:
        return Process([self.path, verb, self.model, "--json", *self.flags, *flags], self.cores)

    def __call__(self, seconds: float) -> float:
        self.figures = self.start("bench", "--seconds", seconds).finish()
        return float(self.figures["step_us"])

    def training_seconds(self, steps: int) -> float:
        """From the start of the process to its end."""
        process = self.start("train", "--steps", steps)
        process.finish()
        return time.monotonic() - process.began

    def check_losses(
        self, folder: Path, peers: Mapping[Name, Server], tolerance: float = LOSS_TOLERANCE
    ) -> None:
        """A ratio means something only if all compute the same steps from the same weights."""
        weights = folder / "weights.safetensors"
        flags = ["--weights", weights, *batch_flags(folder)] if weights.exists() else []
        ours = self.start("train", "--steps", CHECKED_STEPS, *flags).finish()["losses"]
        for name, peer in peers.items():
            theirs = peer.facts["losses"]
            pairs = zip(ours, theirs, strict=True)
            if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs):
                sys.exit(f"{self.model}: Ferry's losses are {ours}, but those of {name} {theirs}")


@dataclass(frozen=True)
class Schedule:
    seconds: float  # of steps in each turn
    rounds: int

    def take_turns(
        self, turns: Mapping[Name, Turn], choose: Callable[[list[float]], float] = min
    ) -> dict[Name, float]:
        """Each one's best round. A shared host has slow spells as short as a turn, so the median
        round would be a slow one for some and a fast one for others."""
        rounds = [
            {name: turn(self.seconds) for name, turn in turns.items()} for _ in range(self.rounds)
        ]
        return {name: choose([times[name] for times in rounds]) for name in turns}


def save_workloads(folder: Path, models: list[str]) -> dict[str, int]:
    """Fills a folder for each model, and returns the floating-point operations of its step."""
    operations: dict[str, int] = Process(
        [*script("workloads.py"), folder, *models], usable_cores()
    ).finish()
    return operations
