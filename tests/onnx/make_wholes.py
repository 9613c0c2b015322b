"""Writes wholes/: functions that exporters take apart, in the form that make_edges.py describes.

A name begins with the op that the function must become. Those that begin with `other` are near
misses, which must become none.
"""

import math

import torch
from make_edges import ADDED, CAUSAL, LARGE, TOKENS, VISIBLE, Edge, export_all
from torch import Tensor
from torch.nn import functional

torch.manual_seed(0)
SCALE, BIAS = torch.randn(4), torch.randn(4)
MANY_HEADS = torch.randn(2, 4, 3, 4)
BY_HEAD = torch.randn(1, 4, 3, 3)
ANGLES = torch.randn(3, 4)
LOWEST = ADDED.clamp(min=torch.finfo().min)
KNEES = torch.arange(-5.0, 6.0)
SLOPE = math.sqrt(2 / math.pi)


def inverse_root(x: Tensor, axis: int = -1) -> Tensor:
    return (x.pow(2).mean(axis, keepdim=True) + 0.01).rsqrt()


def layer_norm(x: Tensor) -> Tensor:
    mean = x.mean(-1, keepdim=True)
    variance = (x - mean).pow(2).mean(-1, keepdim=True)
    return SCALE * ((x - mean) / (variance + 0.01).sqrt()) + BIAS


def group_norm(x: Tensor) -> Tensor:
    groups = x.view(2, 2, 2, 3, 4)
    centred = groups - groups.mean((2, 3, 4), keepdim=True)
    normal = centred / ((centred * centred).mean((2, 3, 4), keepdim=True) + 0.01).sqrt()
    return normal.view(x.shape) * SCALE[:, None, None]


def scores(x: Tensor) -> Tensor:
    return x @ x.sin().transpose(-2, -1)


def grouped(x: Tensor, mask: Tensor) -> Tensor:
    key, value = (
        shared[:, :, None].expand(2, 2, 2, 3, 4).reshape(2, 4, 3, 4)
        for shared in (x[:, :2].sin(), x[:, 2:].cos())
    )
    return functional.scaled_dot_product_attention(x, key, value, mask)


def attend(x: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
    return functional.scaled_dot_product_attention(x, x.sin(), x.cos(), mask, is_causal=causal)


WHOLES = {
    "silu": Edge(lambda x: x * x.sigmoid(), LARGE),
    "silu_of_product": Edge(lambda x: functional.silu(x * x.cos()), TOKENS),
    "hard_swish": Edge(functional.hardswish, KNEES),
    "hard_swish_by_gate": Edge(lambda x: x * functional.hardsigmoid(x), 3 * TOKENS),
    "hard_swish_by_relu6": Edge(lambda x: x * functional.relu6(x + 3.0) / 6.0, KNEES + 0.5),
    "gelu": Edge(lambda x: x * 0.5 * (1.0 + (x / math.sqrt(2)).erf()), LARGE),
    "gelu_halved_last": Edge(lambda x: x * ((x * math.sqrt(0.5)).erf() + 1.0) / 2.0, TOKENS),
    "gelu_tanh": Edge(lambda x: 0.5 * x * (1.0 + (SLOPE * (x + 0.044715 * x**3.0)).tanh()), LARGE),
    "gelu_factored": Edge(
        lambda x: 0.5 * x * (1.0 + (x * 0.79788456 * (1.0 + 0.044715 * x * x)).tanh()), TOKENS
    ),
    "rms_norm": Edge(lambda x: SCALE * (x * inverse_root(x)), TOKENS),
    "rms_norm_by_power": Edge(lambda x: x * ((x * x).mean(-1, True) + 0.01) ** -0.5 + BIAS, TOKENS),
    "layer_norm": Edge(layer_norm, TOKENS),
    "layer_norm_of_groups": Edge(group_norm, MANY_HEADS),
    "attention": Edge(attend, TOKENS),
    "attention_causal": Edge(lambda x: attend(x, causal=True), TOKENS),
    "attention_to_later_keys": Edge(lambda x: attend(x, CAUSAL.T), TOKENS),
    "attention_with_empty_row": Edge(lambda x: attend(x, VISIBLE & (x[..., :1] < 9)), TOKENS),
    "attention_eager": Edge(lambda x: (scores(x) / 2.0 + LOWEST).softmax(-1) @ x.cos(), TOKENS),
    "attention_filled": Edge(
        lambda x: (scores(x) * -0.5).masked_fill(~CAUSAL, -math.inf).softmax(-1) @ x, TOKENS
    ),
    "attention_tempered": Edge(lambda x: (scores(x) * x[0, 0, 0, 0]).softmax(-1) @ x, TOKENS),
    "grouped_attention": Edge(lambda x: grouped(x, VISIBLE), MANY_HEADS),
    "grouped_attention_by_head": Edge(lambda x: grouped(x, BY_HEAD), MANY_HEADS),
    "rotary": Edge(
        lambda x: x * ANGLES.cos() + torch.cat([-x[..., 2:], x[..., :2]], -1) * ANGLES.sin(), TOKENS
    ),
    "other_gate": Edge(lambda x: x * (1.702 * x).sigmoid(), TOKENS),
    "other_ramp": Edge(lambda x: x * (x + 3.0).clamp(0.0, 5.0) / 6.0, 3 * TOKENS),
    "other_cube": Edge(lambda x: 0.5 * x * (1.0 + (SLOPE * (x + 0.0447 * x**3.0)).tanh()), TOKENS),
    "other_axis": Edge(lambda x: x * inverse_root(x, 1), TOKENS),
    "other_numerator": Edge(lambda x: x.sin() * inverse_root(x), TOKENS),
    "other_softmax": Edge(lambda x: scores(x).softmax(-2) @ x, TOKENS),
    "other_fill": Edge(lambda x: scores(x).masked_fill(~VISIBLE, -1e4).softmax(-1) @ x, TOKENS),
}

if __name__ == "__main__":
    export_all(WHOLES, "wholes")
