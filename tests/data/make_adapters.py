"""Write tests/data/adapters: PEFT's folders for the tiny language models, and PEFT's losses.

Run it from the project's root, with peft. The losses are those of three steps of SGD on
language/rows.jsonl as one batch, and then that of the result. expected.gguf is the first
adapter in llama.cpp's form.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import gguf
import peft
import torch
from make_language import FOLDER as MODELS
from make_language import finish_gguf, load, losses, make_rows, row_order

FOLDER = Path("tests/data/adapters")
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "plain": ("llama3", {"r": 2, "lora_alpha": 3, "target_modules": "all-linear"}),
    "patterns": (
        "llama",
        {
            "r": 2,
            "use_rslora": True,
            "target_modules": r".*\.(q|k|up)_proj",
            "exclude_modules": ["1.mlp.up_proj"],
            "rank_pattern": {"q_proj": 1, r"layers\.0\..*_proj": 3},
            "alpha_pattern": {"^model.layers.0.mlp.up_proj": 0.7},
        },
    ),
    "blocks": (
        "llama",
        {
            "r": 1,
            "target_modules": ["v_proj", "model.layers.0.mlp.up_proj"],
            "layers_to_transform": [1],
        },
    ),
    "head": ("llama", {"r": 1, "target_modules": ["lm_head"]}),
}


def write_gguf(model: Any) -> None:
    writer = gguf.GGUFWriter(FOLDER / "expected.gguf", "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, model.peft_config["default"].lora_alpha)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    for key, weight in peft.get_peft_model_state_dict(model).items():
        layer, matrix, _ = key.removeprefix("base_model.model.").rsplit(".", 2)
        rows = row_order(model, key if matrix == "lora_B" else "", len(weight))
        writer.add_tensor(f"{names.get_name(layer)}.weight.{matrix.lower()}", weight.numpy()[rows])
    finish_gguf(writer)


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    expected = {}
    for name, (base, settings) in CASES.items():
        torch.manual_seed(0)
        model = peft.get_peft_model(load(MODELS / base), peft.LoraConfig(**settings))
        model.peft_config["default"].base_model_name_or_path = str(MODELS / base)
        for key, weight in model.named_parameters():
            if "lora_B" in key:
                weight.data.normal_(0, 0.1)
        model.save_pretrained(FOLDER / name)
        (FOLDER / name / "README.md").unlink()
        if name == "plain":
            write_gguf(model)
        expected[name] = {"model": base, "losses": losses(model, make_rows(), 4)}
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
