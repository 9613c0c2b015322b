"""Times one model in PyTorch eager at its best, and saves the weights and batch for the others."""

from pathlib import Path

import numpy
import torch
from safetensors.torch import save_file
from timing import Job, Step, report
from torch.nn import functional

from models import WORKLOADS, Workload


def seeded(model: str) -> Workload:
    torch.manual_seed(0)
    return WORKLOADS[model]()


def save(workload: Workload, folder: Path) -> None:
    state = workload.model.state_dict()
    weights = {name: value for name, value in state.items() if value.is_floating_point()}
    save_file(weights, folder / "weights.safetensors")
    numpy.save(folder / "labels.npy", workload.labels.numpy())
    for name, values in workload.inputs.items():
        numpy.save(folder / f"input-{name}.npy", values.numpy())


def fused_optimizer(workload: Workload) -> torch.optim.Optimizer:
    parameters = workload.model.parameters()
    if workload.optimizer in ("sgd", "momentum"):
        momentum = 0.9 if workload.optimizer == "momentum" else 0
        return torch.optim.SGD(parameters, lr=0.01, momentum=momentum, fused=True)
    adam = torch.optim.AdamW if workload.optimizer == "adamw" else torch.optim.Adam
    return adam(parameters, lr=0.001, weight_decay=0, fused=True)


def training_step(workload: Workload, channels_last: bool) -> Step:
    inputs = list(workload.inputs.values())
    if channels_last:
        workload.model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        inputs = [values.to(memory_format=torch.channels_last) for values in inputs]
    optimizer = fused_optimizer(workload)
    labels = workload.labels.flatten()

    def step() -> float:
        optimizer.zero_grad()
        loss = functional.cross_entropy(workload.model(*inputs).flatten(0, -2), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.item()

    return step


def main() -> None:
    job = Job.from_command_line()
    # As Ferry does. It comes first, because threads inherit the mode when they start.
    torch.set_flush_denormal(True)
    torch.set_num_threads(job.threads)
    workload = seeded(job.model)
    save(workload, job.folder)
    variants = [training_step(workload, channels_last=False)]
    if any(values.dim() == 4 for values in workload.inputs.values()):
        variants.append(training_step(seeded(job.model), channels_last=True))
    report(job, torch.__version__, variants)


if __name__ == "__main__":
    main()
