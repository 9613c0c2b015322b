"""Times LoRA on a language model beside PEFT: rank 8 on every dense layer, and rows of 256 tokens.

    python bench/lora.py [--build DIR] [--model FOLDER] [--only ROW...]

Each row of the table is a process of its own, on the same adapter and tokens, with AdamW. Its peak
resident size and its time to the first step are taken from outside. Its speed is that of its median
step. Its first losses must be those that PEFT gave in f32 when the files were made, which the first
run does. It needs peft and gguf, and the files take 3.5 GB.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tables import figure, mebibytes, print_table, progress

PEER = Path(__file__).with_name("lora_peer.py")
RATE = 1e-4
TOLERANCE = 2e-4
MOST_START_SECONDS = 2


@dataclass
class Job:
    title: str
    model: str = "model"
    batch: int = 2
    memory: int = 0  # Ferry's limit, in MiB
    target: float = 0  # as a multiple of PEFT's speed
    peer: tuple[str, ...] = ()  # the settings of a job that is PEFT's
    steps: int = 6


JOBS = {
    "peft-1": Job("PEFT, batch 1", batch=1, peer=("f32",)),
    "peft-2": Job("PEFT", peer=("f32",), steps=4),
    "peft-4": Job("PEFT, batch 4", batch=4, peer=("f32",), steps=3),
    "peft-compiled": Job("PEFT, with each block compiled", peer=("f32", "compiled"), steps=4),
    "peft-bf16": Job("PEFT, in bf16", peer=("bf16",), steps=4),
    "700M": Job("Ferry, in 700M", memory=700, target=1.7),
    "128M": Job("Ferry, in 128M", memory=128, target=1.2),
    "unlimited": Job("Ferry, with no limit"),
    "q8_0": Job("Ferry, Q8_0, in 700M", "Q8_0.gguf", memory=700),
    "q4_0": Job("Ferry, Q4_0, in 700M", "Q4_0.gguf", memory=700),
    "large": Job("Ferry, ten times the size, in 512M", "large", batch=1, memory=512, steps=3),
}


@dataclass
class Result:
    speed: float  # in tokens a second
    peak: int  # in bytes
    start: float  # in seconds
    losses: list[float]
    version: str = ""


def run(*words: object) -> tuple[str, int, float]:
    """Gives a command's output, its peak resident size, and the seconds to its first line."""
    with tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        command = [str(word) for word in words]
        child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        assert child.stdout
        output = child.stdout.readline()
        seconds = time.perf_counter() - began
        output += child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        if child.returncode:
            raise RuntimeError(errors.read().strip())
    return output, usage.ru_maxrss * 1024, seconds


def adapter_of(job: Job, folder: Path) -> Path:
    return folder / ("large-adapter" if job.model == "large" else "adapter")


def run_ferry(job: Job, folder: Path, options: argparse.Namespace) -> Result:
    """A run of no steps ends just where the first would begin."""
    command = [options.build / "ferry", "train", folder / job.model, "--json", "--devices", "cpu"]
    command += ["--data", folder / "rows.jsonl", "--no-shuffle", "--batch", job.batch]
    command += ["--weights", adapter_of(job, folder), "--threads", options.threads]
    command += ["--optimizer", "adamw", "--lr", RATE]
    command += ["--memory", f"process={job.memory}M"] if job.memory else []
    _, _, start = run(*command, "--steps", 0)
    with tempfile.TemporaryDirectory(dir=folder) as saved:
        output, peak, _ = run(*command, "--steps", options.steps or job.steps, "--output", saved)
    report = json.loads(output)
    return Result(report["tokens_per_second"], peak, start, report["losses"])


def run_peft(job: Job, folder: Path, options: argparse.Namespace) -> Result:
    command = [sys.executable, PEER, "time", folder, "--rate", RATE, "--threads", options.threads]
    command += ["--batch", job.batch, "--steps", options.steps or job.steps, "--with", *job.peer]
    output, peak, start = run(*command)
    report = json.loads(output.splitlines()[-1])
    speed = report["tokens"] / statistics.median(report["seconds"][1:] or report["seconds"])
    return Result(speed, peak, start, report["losses"], report["version"])


def loss_gap(job: Job, result: Result, references: dict[str, Any]) -> float | None:
    expected = references.get(f"{job.model}, batch {job.batch}", [])
    return max((abs(a - b) for a, b in zip(result.losses, expected, strict=False)), default=None)


def describe(job: Job, result: Result, best: float, gap: float | None) -> list[str]:
    ratio = result.speed / best if best and job.model != "large" else 0
    missed = [
        *(["speed"] if ratio and ratio < job.target else []),
        *(["memory"] if job.memory and result.peak > job.memory * 2**20 else []),
        *(["start"] if job.target and result.start > MOST_START_SECONDS else []),
    ]
    return [
        job.title,
        figure(result.speed),
        figure(ratio) if ratio else "",
        ", ".join([*([str(job.target)] if job.target else []), *(f"{x} missed" for x in missed)]),
        mebibytes(result.peak),
        figure(result.start),
        "" if gap is None else f"{gap:.0e}",
    ]


def usual_jobs() -> list[str]:
    """Without instructions for bf16, PyTorch takes minutes over one step in it."""
    flags = Path("/proc/cpuinfo").read_text()
    return [key for key in JOBS if key != "peft-bf16" or "bf16" in flags]


def main() -> None:
    parser = argparse.ArgumentParser(description="Times LoRA on a language model, beside PEFT.")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--files", type=Path, help="where they are kept (default: in the build)")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
    )
    parser.add_argument("--only", nargs="+", choices=JOBS, metavar="ROW", help=", ".join(JOBS))
    parser.add_argument("--steps", type=int, help="of each row (default: 3 to 6)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    jobs = {key: JOBS[key] for key in options.only or usual_jobs()}
    folder = options.files or options.build / "bench/lora" / Path(options.model).name

    references: dict[str, Any] = {}
    for model in dict.fromkeys(["model", *(job.model for job in jobs.values())]):
        path = folder / f"{model}.losses.json"
        if not path.exists():
            progress(f"Making the files of {model}")
            run(sys.executable, PEER, "make", folder, options.model, model, "--rate", RATE)
        references |= json.loads(path.read_text())

    results: dict[str, Result] = {}
    faults = []
    for key, job in jobs.items():
        progress(job.title)
        try:
            results[key] = (run_peft if job.peer else run_ferry)(job, folder, options)
        except RuntimeError as error:
            faults.append(f"{job.title}: {error}")
    peers = [result for key, result in results.items() if jobs[key].peer]
    best = max((result.speed for result in peers), default=0)
    gaps = {key: loss_gap(jobs[key], result, references) for key, result in results.items()}
    print_table(
        f"{Path(options.model).name} with rank 8, on {options.threads} threads. A batch is 2 rows "
        f"of 256 tokens, or 1 for the large model. {peers[0].version if peers else ''}".strip(),
        ["", "tokens a second", "times PEFT's best", "target", "peak MiB"]
        + ["seconds to the first step", "most that a loss differs"],
        [describe(jobs[key], result, best, gaps[key]) for key, result in results.items()],
    )
    faults += [
        f"{jobs[key].title}: its losses are not PEFT's"
        for key, gap in gaps.items()
        if not jobs[key].peer and (gap is None or not gap <= TOLERANCE)
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
