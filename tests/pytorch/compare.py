"""Trains random models in Ferry and in PyTorch, and compares the losses of every step.

    compare.py FERRY FIRST_SEED COUNT

A seed decides the model, its data, its exporter, the optimizer, and the split or the placement.
Ferry must give PyTorch's losses. It may stop for two reasons only: to ask which tensors train, in a
file that does not say, and then the answer must give those losses; and to refuse to split a model
whose rows mix. The files of a seed that fails are kept.
"""

import copy
import json
import logging
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import ferry_export
import numpy as np
import torch
from numpy.typing import NDArray
from tasks import CLASSES, Task, draw_task
from torch import Tensor, nn
from torch.nn import functional

BATCH = 12
EPOCHS = 2
RATE = 0.05
TOLERANCE = 2e-4  # relative, of f32 beside f64 after a few steps
REFUSAL = "the batch cannot be"
BARRED = ["matmul", "conv", "where", "softmax", "add", "mul", "gather", "sum", "sgd,momentum"]


@dataclass
class Trial:
    task: Task
    labels: Tensor
    loss: str
    momentum: bool
    exporter: str
    split: str
    frozen: list[str]

    def has_batch_statistics(self) -> bool:
        return any(
            isinstance(part, nn.BatchNorm2d) and part.training for part in self.task.model.modules()
        )


def draw_trial(dice: random.Random) -> Trial:
    rows = 2 * BATCH + dice.choice([0, 0, 5])
    task = draw_task(dice, rows)
    loss = dice.choice(["cross_entropy", "mse"])
    labels = torch.randn(rows, CLASSES) if loss == "mse" else torch.randint(CLASSES, (rows,))
    exporter = dice.choice(["ferry_export", "script", "script_fixed", "dynamo_fixed"])
    if exporter.endswith("fixed") and task.mixes_rows:
        exporter = "script"  # such a file holds its own batch size
    task.model.train(exporter != "dynamo_fixed")
    frozen = []
    if dice.random() < 0.25:
        frozen = [name for name, _ in task.model.named_parameters() if name.startswith("blocks.0.")]
        task.model.blocks[0].requires_grad_(False)
    split = dice.choice(["whole", "memory", "memory", "ranks", "placed"])
    return Trial(task, labels, loss, dice.random() < 0.5, exporter, split, frozen)


def losses_of_pytorch(trial: Trial, nudge: float) -> NDArray[np.float64]:
    model = copy.deepcopy(trial.task.model).double()
    for parameter in model.parameters():
        parameter.data *= 1 + nudge * torch.randn_like(parameter)
    optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=0.9 * trial.momentum)
    criterion = functional.mse_loss if trial.loss == "mse" else functional.cross_entropy
    x, labels = (t.double() if t.is_floating_point() else t for t in (trial.task.x, trial.labels))
    losses = []
    for rows, targets in list(zip(x.split(BATCH), labels.split(BATCH), strict=True)) * EPOCHS:
        loss = criterion(model(rows), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return np.array(losses)


def steady_losses(trial: Trial) -> NDArray[np.float64]:
    """PyTorch's losses, until they explode or one rounding of the weights would change them."""
    losses = losses_of_pytorch(trial, 0)
    steady = np.isclose(losses_of_pytorch(trial, 1e-7), losses, TOLERANCE / 20, 0) & (losses < 1e4)
    return losses[np.logical_and.accumulate(steady)]


def export(trial: Trial, path: Path) -> None:
    model, example = copy.deepcopy(trial.task.model), (trial.task.x[:2],)
    if trial.exporter == "ferry_export":
        ferry_export.save(model, example, path)
    elif trial.exporter == "dynamo_fixed":
        torch.onnx.export(model, example, path, optimize=False, verbose=False)
    else:
        torch.onnx.export(
            model,
            example,
            path,
            input_names=["x"],
            dynamo=False,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
            dynamic_axes={"x": {0: "batch"}} if trial.exporter == "script" else None,
        )


def run(command: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    (folder / "command").write_text(shlex.join(command) + "\n")
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=120, check=False
    )


def split_command(
    trial: Trial, dice: random.Random, ferry: str, flags: list[str], plan: str
) -> list[str]:
    command = [ferry, "train", *flags]
    if trial.split == "memory":
        budget = int(json.loads(plan)["memory"]["cpu"] * dice.uniform(0.6, 0.9))
        return [*command, "--devices", "cpu", "--memory", f"cpu={budget}"]
    if trial.split == "ranks":
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", dice.choice("23")]
        return [*mpirun, *command, "--devices", "cpu", "--distributed"]
    if trial.split == "placed":
        return [
            *command,
            "--devices",
            "simnpu,cpu",
            "--black-list",
            ",".join(dice.sample(BARRED, 2)),
        ]
    return [*command, "--devices", "cpu"]


def judge(trial: Trial, dice: random.Random, ferry: str, folder: Path) -> str:
    """The verdict, which begins with FAILED if it is not one of those that are allowed."""
    export(trial, folder / "model.onnx")
    np.save(folder / "x.npy", trial.task.x.numpy())
    np.save(folder / "y.npy", trial.labels.numpy())
    wanted = steady_losses(trial)
    flags = f"""model.onnx --data x.npy --labels y.npy --loss {trial.loss} --batch {BATCH}
        --steps {len(wanted)} --lr {RATE} --optimizer {"momentum" if trial.momentum else "sgd"}
        --no-shuffle --threads 1 --json""".split()
    if trial.frozen and trial.exporter != "ferry_export":
        flags += ["--freeze", ",".join(trial.frozen)]
    plan = run([ferry, "plan", *flags, "--devices", "cpu"], folder)
    asked = (
        trial.exporter.startswith("script") and "--train" in plan.stderr and plan.returncode != 0
    )
    if asked:
        flags += ["--train", ",".join(name for name, _ in trial.task.model.named_parameters())]
        plan = run([ferry, "plan", *flags, "--devices", "cpu"], folder)
    result = (
        plan
        if plan.returncode
        else run(split_command(trial, dice, ferry, flags, plan.stdout), folder)
    )
    least = re.search(r"needs at least (\d+) bytes, with one row", result.stderr)
    if least:
        result = run([*result.args[:-1], f"cpu={least[1]}"], folder)
    if result.returncode:
        mixes = trial.task.mixes_rows or (trial.split == "memory" and trial.has_batch_statistics())
        if mixes and result is not plan and result.returncode == 1 and REFUSAL in result.stderr:
            return "not split, since rows mix"
        return f"FAILED with status {result.returncode}: {result.stderr.strip()[:600]}"
    found = np.array(json.loads(result.stdout)["losses"], float)
    if len(found) != len(wanted) or len(wanted) < 2 or not np.allclose(found, wanted, TOLERANCE, 0):
        return f"FAILED with the losses {found}, not {wanted}"
    if len(wanted) < EPOCHS * len(trial.labels.split(BATCH)):
        return "equal until PyTorch's own run is unsteady"
    return "equal, once told what trains" if asked else "equal"


def main() -> None:
    ferry, first, count = str(Path(sys.argv[1]).resolve()), int(sys.argv[2]), int(sys.argv[3])
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    verdicts: Counter[str] = Counter()
    for seed in range(first, first + count):
        dice = random.Random(seed)
        torch.manual_seed(seed)
        trial = draw_trial(dice)
        folder = Path(tempfile.mkdtemp(prefix=f"ferry-seed-{seed}-"))
        verdict = judge(trial, dice, ferry, folder)
        if verdict.startswith("FAILED"):
            blocks = " ".join(block.name for block in trial.task.model.blocks)
            print(f"Seed {seed}, in {folder}: {trial.exporter}, {trial.split}, {blocks}")
            print(f"  {verdict}", flush=True)
            verdict = "failed"
        else:
            shutil.rmtree(folder)
        verdicts[verdict] += 1
    print(f"{count} random models:", "; ".join(f"{n} {words}" for words, n in verdicts.items()))
    if verdicts["failed"] or not verdicts["equal"]:
        sys.exit(1)


if __name__ == "__main__":
    main()
