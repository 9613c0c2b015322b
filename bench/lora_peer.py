"""PEFT's side of bench/lora.py: it makes the files and their losses, and takes timed steps."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from gguf_files import write_gguf
from huggingface_hub import snapshot_download

LENGTH = 256
ROWS = 32
# With SmolLM2's vocabulary, these give 1.33 billion weights.
LARGE = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 28,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "initializer_range": 0.02,
}


def load(folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def train(model: Any, folder: Path, batch: int, steps: int, rate: float) -> dict[str, Any]:
    lines = (folder / "rows.jsonl").read_text().splitlines()
    batches = torch.tensor([json.loads(line)["input_ids"] for line in lines]).split(batch)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, rate, weight_decay=0, fused=True)
    model.train()
    print("ready", flush=True)
    losses, seconds = [], []
    for step in range(steps):
        began = time.perf_counter()
        ids = batches[step % len(batches)]
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - began)
    return {"losses": losses, "seconds": seconds, "tokens": batch * LENGTH}


def time_steps(options: argparse.Namespace) -> None:
    torch.set_num_threads(options.threads)
    dtype = torch.bfloat16 if "bf16" in options.settings else torch.float32
    base = load(options.folder / "model", dtype)
    model = peft.PeftModel.from_pretrained(base, options.folder / "adapter", is_trainable=True)
    if "compiled" in options.settings:
        # The blocks then share their code, which takes a small part of the whole model's time.
        for block in base.model.layers:
            block.compile()
    report = train(model, options.folder, options.batch, options.steps, options.rate)
    version = f"PEFT {peft.__version__}, on PyTorch {torch.__version__}."
    print(json.dumps(report | {"version": version}))


def link_model_and_write_rows(folder: Path, name: str) -> None:
    """The text is this project's manual."""
    wanted = ["*.json", "model*.safetensors"]
    source = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=wanted))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model").unlink(missing_ok=True)
    (folder / "model").symlink_to(source.resolve())
    pages = sorted(Path(__file__).parent.parent.glob("docs/*.md"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    ids = tokenizer("\n".join(page.read_text() for page in pages)).input_ids
    rows = ({"input_ids": ids[row * LENGTH : (row + 1) * LENGTH]} for row in range(ROWS))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def with_new_adapter(base: Any, path: Path) -> Any:
    """B is not zero, so that the first loss already depends on it."""
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(base, config)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(0, 0.005)
    model.save_pretrained(path)
    return model


def make(options: argparse.Namespace) -> None:
    folder, part = options.folder, options.part
    torch.manual_seed(0)
    batch, steps = (1, 2) if part == "large" else (2, 3)
    if part == "model":
        link_model_and_write_rows(folder, options.model)
        model = with_new_adapter(load(folder / "model"), folder / "adapter")
    elif part == "large":
        config = transformers.AutoConfig.from_pretrained(folder / "model", **LARGE)
        base = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        base.save_pretrained(folder / part)
        del base
        model = with_new_adapter(load(folder / part), folder / "large-adapter")
    else:
        base = load(folder / "model")
        write_gguf(base, folder / part, Path(part).stem)
        model = peft.PeftModel.from_pretrained(base, folder / "adapter", is_trainable=True)
    losses = train(model, folder, batch, steps, options.rate)["losses"]
    (folder / f"{part}.losses.json").write_text(json.dumps({f"{part}, batch {batch}": losses}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    making, timing = commands.add_parser("make"), commands.add_parser("time")
    for command, action in ((making, make), (timing, time_steps)):
        command.set_defaults(action=action)
        command.add_argument("folder", type=Path)
        command.add_argument("--rate", type=float, required=True)
    making.add_argument("model")
    making.add_argument("part")
    for flag in ("--batch", "--steps", "--threads"):
        timing.add_argument(flag, type=int, required=True)
    timing.add_argument("--with", dest="settings", nargs="+", default=[])
    options = parser.parse_args()
    options.action(options)


if __name__ == "__main__":
    main()
