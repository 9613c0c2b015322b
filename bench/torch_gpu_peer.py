"""Times one model in PyTorch eager on a GPU, and saves the weights and batch for Ferry."""

import sys

import torch
from timing import Job, Step, report
from torch.nn import functional
from torch_peer import fused_optimizer, save, seeded

from models import Llama, Workload


def training_step(workload: Workload, device: torch.device, channels_last: bool) -> Step:
    model = workload.model.to(device)
    if isinstance(model, Llama):
        model.turns = model.turns.to(device)
    inputs = list(workload.inputs.values())
    if channels_last:
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        inputs = [values.to(memory_format=torch.channels_last) for values in inputs]
    batch = [workload.labels.flatten(), *inputs]
    if device.type == "cuda":
        batch = [values.pin_memory() for values in batch]
    optimizer = fused_optimizer(workload)

    def step() -> float:
        labels, *fed = (values.to(device, non_blocking=True) for values in batch)
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(*fed).flatten(0, -2), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.item()

    return step


def main() -> None:
    device = torch.device(sys.argv.pop())
    job = Job.from_command_line()
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no CUDA device")
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    workload = seeded(job.model)
    save(workload, job.folder)
    variants = [training_step(workload, device, channels_last=False)]
    if any(values.dim() == 4 for values in workload.inputs.values()):
        variants.append(training_step(seeded(job.model), device, channels_last=True))
    report(job, torch.__version__, variants)


if __name__ == "__main__":
    main()
