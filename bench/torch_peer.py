"""One model in PyTorch at its best, with a fused optimizer."""

import argparse
import fcntl

import torch
from adapted_llama import AdaptedLlama
from timing import FAMILY_RATE, Step, serve
from torch import Tensor
from torch.nn import functional
from workloads import seeded

from models import Llama, Workload


def fused_optimizer(workload: Workload) -> torch.optim.Optimizer:
    parameters = workload.model.parameters()
    if workload.optimizer in ("sgd", "momentum"):
        momentum = 0.9 if workload.optimizer == "momentum" else 0
        return torch.optim.SGD(parameters, lr=0.01, momentum=momentum, fused=True)
    adam = torch.optim.AdamW if workload.optimizer == "adamw" else torch.optim.Adam
    rate = FAMILY_RATE if workload.optimizer == "fine-tuning" else 0.001
    return adam(parameters, lr=rate, weight_decay=0, fused=True)


def training_step(
    workload: Workload, device: torch.device, channels_last: bool, compiled: bool, bf16: bool
) -> Step:
    model = workload.model.to(device)
    if isinstance(model, Llama):
        model.turns = model.turns.to(device)
    if bf16 and isinstance(model, AdaptedLlama):
        model.narrow_frozen_matrices()
    inputs = list(workload.inputs.values())
    if channels_last:
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        inputs = [values.to(memory_format=torch.channels_last) for values in inputs]
    batch = [workload.labels, *inputs]
    on_gpu = device.type == "cuda"
    if on_gpu:
        batch = [values.pin_memory() for values in batch]
    optimizer = fused_optimizer(workload)

    def eager_loss(labels: Tensor, *fed: Tensor) -> Tensor:
        if bf16:
            with torch.autocast(device.type, torch.bfloat16):
                logits = model(*fed).float()
        else:
            logits = model(*fed)
        if logits.dim() == 3:  # a class for each token
            logits, labels = logits.flatten(0, 1), labels.flatten()
        return functional.cross_entropy(logits, labels)

    if on_gpu:
        # cuDNN times its algorithms in the first pass, which no other peer may disturb.
        with open(__file__) as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            torch.autograd.backward(eager_loss(*(values.to(device) for values in batch)))
            torch.cuda.synchronize()
    mode = "reduce-overhead" if on_gpu else None  # which replays CUDA graphs
    loss_of = torch.compile(eager_loss, dynamic=False, mode=mode) if compiled else eager_loss

    def step() -> float:
        fed = [values.to(device, non_blocking=True) for values in batch] if on_gpu else batch
        optimizer.zero_grad()
        loss = loss_of(*fed)
        torch.autograd.backward(loss)
        optimizer.step()
        return float(loss.item())

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("threads", type=int)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--tf32", action="store_true", help="in convolutions, as by default")
    parser.add_argument("--bf16", action="store_true", help="under autocast")
    given = parser.parse_args()
    # As Ferry does. It comes first, because threads inherit the mode when they start.
    torch.set_flush_denormal(True)
    torch.set_num_threads(given.threads)
    if given.device.type == "cuda":
        if not torch.cuda.is_available():
            parser.error(f"PyTorch {torch.__version__} finds no CUDA device")
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = given.tf32
        torch.backends.cudnn.benchmark = True
    workload = seeded(given.model)
    step = training_step(workload, given.device, given.channels_last, given.compile, given.bf16)
    serve(step, torch.__version__)


if __name__ == "__main__":
    main()
