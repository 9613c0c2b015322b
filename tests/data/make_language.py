"""Write tests/data/language: tiny language models, and the losses that transformers gives them.

Run it from the project's root, with torch, transformers and gguf. Each case of expected.json names
a model, and may replace its config.json. Its losses are those of three steps of SGD on rows.jsonl
as one batch, in f32, with every weight trained. A GGUF file's weights do not train, so its case has
one loss, which transformers gives for the weights that the gguf package reads back.
"""

import json
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers

FOLDER = Path("tests/data/language")
VOCABULARY = 48
RATE = 0.05
Config = dict[str, Any]
Type = gguf.GGMLQuantizationType

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-3,
}
LLAMA3_ROTARY = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
# The first and the last are written as transformers 4 wrote them.
LLAMA = SIZES | {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "tie_word_embeddings": True,
    "pad_token_id": 2,
    "rope_theta": 100,
    "rope_scaling": None,
}
LLAMA3 = SIZES | {
    "model_type": "llama",
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 24,
    "attention_bias": True,
    "mlp_bias": True,
    "tie_word_embeddings": False,
    "rope_parameters": LLAMA3_ROTARY | {"rope_theta": 500.0},
}
QWEN2 = SIZES | {
    "model_type": "qwen2",
    "num_hidden_layers": 1,
    "tie_word_embeddings": False,
    "rope_theta": 1000.0,
    "sliding_window": 4,
    "use_sliding_window": False,
}


def make_rows() -> list[Config]:
    random = np.random.default_rng(0)
    rows: list[Config] = [
        {"input_ids": random.integers(VOCABULARY, size=length).tolist()} for length in (24, 9, 17)
    ]
    rows[0]["input_ids"][5] = LLAMA["pad_token_id"]
    rows[2]["labels"] = [-100] * 6 + rows[2]["input_ids"][6:]
    return rows


def new_model(config: Config) -> Any:
    torch.manual_seed(0)
    settings = transformers.AutoConfig.for_model(**json.loads(json.dumps(config)))
    model = transformers.AutoModelForCausalLM.from_config(settings)
    for name, weight in model.named_parameters():
        weight.data = torch.randn_like(weight) * 0.3 + ("norm" in name)
    return model


def losses(model: Any, rows: list[Config], steps: int) -> list[float]:
    def padded(key: str, padding: int) -> torch.Tensor:
        lists = [torch.tensor(row.get(key, row["input_ids"])) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(lists, batch_first=True, padding_value=padding)

    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    found = []
    for _ in range(steps):
        loss = model(padded("input_ids", 0), labels=padded("labels", -100)).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def load(folder: Path, config: Config | None = None) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        if config:
            Path(scratch, "config.json").write_text(json.dumps(config))
        return transformers.AutoModelForCausalLM.from_pretrained(scratch, dtype=torch.float32)


def write_folder(name: str, config: Config, dtype: torch.dtype, shard: str = "1GB") -> None:
    new_model(config).to(dtype).save_pretrained(FOLDER / name, max_shard_size=shard)
    (FOLDER / name / "generation_config.json").unlink()
    if "rope_parameters" not in config:
        (FOLDER / name / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def row_order(model: Any, name: str, rows: int) -> np.ndarray:
    """llama.cpp wants the two rows of each rotary pair of a Llama side by side."""
    order = np.arange(rows)
    if model.config.model_type == "llama" and (".q_proj." in name or ".k_proj." in name):
        return order.reshape(-1, 2, model.config.head_dim // 2).swapaxes(1, 2).ravel()
    return order


def encode(values: np.ndarray, kind: Type) -> np.ndarray:
    """The package only reads the K types, so their blocks are random, with small scales."""
    scales = {Type.Q4_K: {0: 6e-4, 2: 4e-3}, Type.Q6_K: {208: 1e-4}}
    if kind not in scales:
        return np.asarray(gguf.quantize(values, kind))
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(1).integers(256, size=(values.size // 256, size), dtype=np.uint8)
    for offset, scale in scales[kind].items():
        blocks[:, offset : offset + 2] = np.array([scale], np.float16).view(np.uint8)
    return blocks.reshape(len(values), -1)


def start_gguf(path: Path, model: Any, types: dict[str, Type], **options: Any) -> gguf.GGUFWriter:
    """A matrix gets the first type whose key is in its name. The model gets what is read back."""
    config = model.config
    writer = gguf.GGUFWriter(path, config.model_type, **options)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if config.model_type == "llama":
        writer.add_vocab_size(config.vocab_size)
        writer.add_rope_dimension_count(config.head_dim)
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        stored = names.get_name(name, try_suffixes=(".weight", ".bias"))
        kind = next(types[key] for key in types if key in stored) if weight.ndim > 1 else Type.F32
        order = row_order(model, name, len(weight))
        data = encode(weight.detach().numpy()[order], kind)
        writer.add_tensor(stored, data, raw_dtype=kind)
        weight.data[order] = torch.tensor(gguf.dequantize(data, kind))
    return writer


def finish_gguf(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_ggufs(rows: list[Config]) -> list[Config]:
    models = {
        "llama3.gguf": load(FOLDER / "llama3"),
        "qwen2-00001-of-00002.gguf": load(FOLDER / "qwen2", QWEN2 | {"rope_scaling": YARN}),
        "blocks.gguf": new_model(
            LLAMA | {"intermediate_size": 256, "rope_scaling": {"type": "linear", "factor": 2.0}}
        ),
    }
    llama3, qwen2, blocks = models.values()

    writer = start_gguf(FOLDER / "llama3.gguf", llama3, {"": Type.F16})
    plain = np.exp(-math.log(500) * np.arange(12) / 12)
    divisors = plain / llama3.model.rotary_emb.inv_freq.numpy()
    writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))
    finish_gguf(writer)

    types = {"attn": Type.F32, "": Type.BF16}
    writer = start_gguf(FOLDER / "qwen2.gguf", qwen2, types, split_max_tensors=8)
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_rope_scaling_factor(4.0)
    writer.add_rope_scaling_orig_ctx_len(256)
    finish_gguf(writer)

    types = {"0.ffn_down": Type.Q4_K, "1.ffn_down": Type.Q6_K, "ffn": Type.Q4_0}
    types |= {"attn_v": Type.Q5_1, "attn_k": Type.Q4_1, "attn": Type.Q5_0, "": Type.Q8_0}
    writer = start_gguf(FOLDER / "blocks.gguf", blocks, types)
    writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
    writer.add_rope_scaling_factor(2.0)
    finish_gguf(writer)
    return [{"model": name, "losses": losses(model, rows, 1)} for name, model in models.items()]


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    write_folder("llama", LLAMA, torch.bfloat16)
    write_folder("llama3", LLAMA3, torch.float16, "24KB")
    write_folder("qwen2", QWEN2, torch.float32)
    rows = make_rows()
    (FOLDER / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tuned_yarn = YARN | {"beta_fast": 8, "beta_slow": 0.5, "truncate": False}
    variants: list[tuple[str, Config | None]] = [
        ("llama", None),
        ("llama3", None),
        ("qwen2", None),
        ("llama", LLAMA | {"rope_scaling": {"type": "linear", "factor": 4.0}}),
        ("llama", LLAMA | {"rope_scaling": LLAMA3_ROTARY}),
        ("llama", {key: LLAMA[key] for key in LLAMA if not key.startswith(("rope", "rms", "pad"))}),
        ("qwen2", QWEN2 | {"rope_scaling": YARN}),
        ("qwen2", QWEN2 | {"rope_scaling": tuned_yarn | {"attention_factor": 0.9}}),
    ]
    cases: list[Config] = [
        {"model": name, "losses": losses(load(FOLDER / name, config), rows, 3), "config": config}
        for name, config in variants
    ]
    lines = ",\n".join(json.dumps(case) for case in cases + write_ggufs(rows))
    (FOLDER / "expected.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
