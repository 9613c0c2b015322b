"""The LoRA job in plain PyTorch, for a machine that has neither PEFT nor a network.

The model has SmolLM2-135M's sizes and random weights, which are frozen and exact in bf16. Each
dense layer has an adapter of rank 8, and a batch is two rows of 256 tokens.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from models import Workload

RANK = 8
ALPHA = 16


@dataclass(frozen=True)
class Config:
    """As config.json names them."""

    vocab_size: int = 49152
    hidden_size: int = 576
    intermediate_size: int = 1536
    num_hidden_layers: int = 30
    num_attention_heads: int = 9
    num_key_value_heads: int = 3
    head_dim: int = 64
    max_position_embeddings: int = 256
    rms_norm_eps: float = 1e-5
    rope_theta: float = 100000


def frozen(*shape: int) -> nn.Parameter:
    return nn.Parameter((0.02 * torch.randn(shape)).bfloat16().float(), requires_grad=False)


class Adapted(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = frozen(outputs, inputs)
        self.lora_A = nn.Linear(inputs, RANK, bias=False)
        self.lora_B = nn.Linear(RANK, outputs, bias=False)
        # It is not zero, so that the first loss already depends on the adapter.
        nn.init.normal_(self.lora_B.weight, std=0.005)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.lora_B(self.lora_A(x))
        return torch.add(functional.linear(x, self.weight), change, alpha=ALPHA / RANK)


def norm(config: Config) -> nn.Module:
    return nn.RMSNorm(config.hidden_size, eps=config.rms_norm_eps).requires_grad_(False)


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, hidden = config.hidden_size, config.intermediate_size
        queries = config.num_attention_heads * config.head_dim
        keys = config.num_key_value_heads * config.head_dim
        self.head_dim = config.head_dim
        self.input_layernorm = norm(config)
        self.post_attention_layernorm = norm(config)
        self.self_attn = nn.ModuleDict(
            {
                "q_proj": Adapted(width, queries),
                "k_proj": Adapted(width, keys),
                "v_proj": Adapted(width, keys),
                "o_proj": Adapted(queries, width),
            }
        )
        self.mlp = nn.ModuleDict(
            {
                "gate_proj": Adapted(width, hidden),
                "up_proj": Adapted(width, hidden),
                "down_proj": Adapted(hidden, width),
            }
        )

    def forward(self, x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        def rotate(heads: Tensor) -> Tensor:
            low, high = heads.chunk(2, -1)
            return torch.cat([low * cosines - high * sines, high * cosines + low * sines], -1)

        normal = self.input_layernorm(x)
        query, key, value = (
            self.self_attn[name](normal).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for name in ("q_proj", "k_proj", "v_proj")
        )
        # In f32, PyTorch's fused attention takes no grouped queries.
        group = query.shape[1] // key.shape[1]
        key, value = (heads.repeat_interleave(group, 1) for heads in (rotate(key), value))
        mixed = functional.scaled_dot_product_attention(rotate(query), key, value, is_causal=True)
        x = x + self.self_attn["o_proj"](mixed.transpose(1, 2).flatten(2))
        normal = self.post_attention_layernorm(x)
        gated = functional.silu(self.mlp["gate_proj"](normal)) * self.mlp["up_proj"](normal)
        result: Tensor = x + self.mlp["down_proj"](gated)
        return result


class AdaptedLlama(nn.Module):
    angles: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding.from_pretrained(  # type: ignore[no-untyped-call]
            frozen(config.vocab_size, config.hidden_size)
        )
        self.layers = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
        self.norm = norm(config)
        speeds = config.rope_theta ** (-torch.arange(0, config.head_dim, 2) / config.head_dim)
        angles = torch.outer(torch.arange(config.max_position_embeddings), speeds)
        self.register_buffer("angles", angles, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embed_tokens(tokens).float()
        cosines, sines = self.angles.cos(), self.angles.sin()
        for block in self.layers:
            x = block(x, cosines, sines)
        return functional.linear(self.norm(x), self.embed_tokens.weight)

    def narrow_frozen_matrices(self) -> None:
        """Autocast would otherwise convert them in every step."""
        for weight in self.parameters():
            if not weight.requires_grad and weight.dim() == 2:
                weight.data = weight.data.bfloat16()

    def save(self, tokens: Tensor, folder: Path) -> None:
        """A Hugging Face folder, PEFT's folder, and the rows."""
        base, adapter = {}, {}
        for name, weight in self.state_dict().items():
            if ".lora_" in name:
                adapter[f"base_model.model.model.{name}"] = weight
            else:
                base[f"model.{name}"] = weight.bfloat16()
        model = asdict(self.config) | {"model_type": "llama", "tie_word_embeddings": True}
        layers = sorted({name.split(".")[-3] for name in adapter})
        lora = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "target_modules": layers}
        for part, prefix, config, weights in (
            ("model", "", model, base),
            ("adapter", "adapter_", lora, adapter),
        ):
            (folder / part).mkdir(exist_ok=True)
            (folder / part / f"{prefix}config.json").write_text(json.dumps(config))
            save_file(weights, folder / part / f"{prefix}model.safetensors")
        rows = (json.dumps({"input_ids": row}) + "\n" for row in tokens.tolist())
        (folder / "rows.jsonl").write_text("".join(rows))


def job(config: Config) -> Workload:
    tokens = torch.randint(config.vocab_size, (2, config.max_position_embeddings))
    labels = functional.pad(tokens[:, 1:], (0, 1), value=-100)
    return Workload(AdaptedLlama(config), {"tokens": tokens}, labels, "adamw")


ADAPTED: dict[str, Callable[[], Workload]] = {
    "lora": lambda: job(Config()),
    # For a device that is too slow for the real one.
    "small-lora": lambda: job(Config(4500, 32, 64, 1, 2, 1, 16, 16)),
}
