"""Makes a GGUF file, with no tokenizer, of a Llama or a Qwen2 with plain rotary embedding."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch


def write_gguf(model: Any, path: Path, encoding: str) -> None:
    """Gives the model, which is in f32, the weights as the file has them. As in llama.cpp's own
    quantiser, vectors stay in f32, and the table of a narrow model is not cut below 8 bits."""
    config = model.config
    head_width = config.hidden_size // config.num_attention_heads
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        own = "Q8_0" if encoding == "Q4_0" and "layers" not in name else encoding
        kind = gguf.GGMLQuantizationType[own if weight.ndim > 1 else "F32"]
        rows = np.arange(len(weight))
        if config.model_type == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
            rows = rows.reshape(-1, 2, head_width // 2).swapaxes(1, 2).ravel()
        stored = gguf.quantize(weight.detach().numpy()[rows], kind)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), stored, raw_dtype=kind)
        weight.data[rows] = torch.tensor(gguf.dequantize(stored, kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
