"""Writes edges/: PyTorch's functions at the points where their exported formulas break down.

Needs torch, onnx and onnxscript. There is a model for each exporter, whose input `NAME.x` gives the
output `NAME.f`. Its unused initializers hold the point (`NAME.f.at`), PyTorch's result (`NAME.f.y`)
and PyTorch's gradient (`NAME.f.dx`) of the sum of the results, the nth weighted by cos(n).
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch
from make_families import strip
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

torch.manual_seed(0)
LARGE = torch.tensor([[-200.0, -95, -30, -1e-6, 0, 2, 30, 200]])
UNIT = torch.tensor([[0.0, 1e-30, 0.3, 1]])
ROWS = torch.tensor([[0.0, 0, 0], [1, -2, 0], [3, 3, 3], [1, -2, 0], [0.5, 0.25, -4]])
TOKENS = torch.randn(2, 2, 3, 4)
IMAGE = torch.randn(1, 2, 3, 4)

# The first row is padded on the left, so under a causal mask its first query sees no key.
REAL = torch.tensor([[False, True, True], [True, True, True]])
CAUSAL = torch.ones(3, 3, dtype=torch.bool).tril()
VISIBLE = REAL[:, None, None, :] & CAUSAL
ADDED = torch.zeros(2, 1, 3, 3).masked_fill(~VISIBLE, -math.inf)
HEADS = nn.MultiheadAttention(4, 2, batch_first=True).requires_grad_(False)


class Edge(NamedTuple):
    function: Callable[[Tensor], Tensor]
    point: Tensor
    lacking: str = ""  # the exporter that cannot write it, or that writes another function


def attend(x: Tensor, mask: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(x, x.sin(), x.cos(), mask)


def attend_by_heads(x: Tensor) -> Tensor:
    masks = {"key_padding_mask": ~REAL, "attn_mask": ~CAUSAL}
    result: Tensor = HEADS(x, x.sin(), x.cos(), need_weights=False, **masks)[0]
    return result


@torch.jit.script
def recur(x: Tensor) -> Tensor:
    """The older exporter writes this as a Loop, whose length is that of an axis."""
    state, states = x[0], []
    for step in range(x.size(0)):
        state = (state * x[step] + 0.5).tanh()
        states.append(state)
    return torch.stack(states)


def sample(mode: str, padding: str, corners: bool) -> Edge:
    """The last row of the image is also the grid, whose points lie inside, outside and on edges."""
    point = torch.cat([IMAGE, torch.tensor([[[[-1.0, 1, 0.3, -2.6]], [[0.2, 1, 3.4, -0.7]]]])], 2)
    return Edge(
        lambda x: functional.grid_sample(
            x[:, :, :3], x[:, :, 3:].permute(0, 2, 3, 1), mode, padding, corners
        ),
        point,
    )


def resize(**options: Any) -> Edge:
    return Edge(lambda x: functional.interpolate(x, **options), torch.randn(1, 1, 7, 14))


EDGES = {
    "attention_flags": Edge(lambda x: attend(x, VISIBLE), TOKENS),
    "attention_flags_from_data": Edge(lambda x: attend(x, VISIBLE & (x[..., :1] < 9)), TOKENS),
    "attention_numbers": Edge(lambda x: attend(x, ADDED), TOKENS),
    "attention_lowest": Edge(lambda x: attend(x, ADDED.clamp(min=torch.finfo().min)), TOKENS),
    "attention_heads": Edge(attend_by_heads, TOKENS[0]),
    "softmax_then_zeros": Edge(
        lambda x: x[..., :3].masked_fill(~VISIBLE, -math.inf).softmax(-1).nan_to_num(0.25), TOKENS
    ),
    "softmax_then_mask": Edge(
        lambda x: x[..., :3].masked_fill(~VISIBLE, -math.inf).softmax(-1).masked_fill(~VISIBLE, 0),
        TOKENS,
    ),
    "cdist": Edge(lambda x: torch.cdist(x, x), ROWS, "dynamo"),
    "cdist_4": Edge(lambda x: torch.cdist(x, x, 4), ROWS, "dynamo"),
    "cdist_by_products": Edge(lambda x: torch.cdist(x, x, 2, "use_mm_for_euclid_dist"), ROWS),
    "dist": Edge(lambda x: torch.dist(x[1], x[3]), ROWS, "script"),
    "pairwise_distance": Edge(lambda x: functional.pairwise_distance(x, x.flip(0), eps=0), ROWS),
    "norm": Edge(lambda x: x.norm(dim=1), ROWS),
    "norm_1": Edge(lambda x: x.norm(1, dim=1), ROWS),
    "norm_3": Edge(lambda x: x.norm(3, dim=1), ROWS),
    "norm_half": Edge(lambda x: x.norm(0.5, dim=1), ROWS),
    "norm_infinite": Edge(lambda x: torch.linalg.vector_norm(x, math.inf, dim=1), ROWS),
    "norm_of_matrix": Edge(lambda x: torch.linalg.matrix_norm(x[:, None]), ROWS),
    "normalize": Edge(lambda x: functional.normalize(x, eps=1e-3), ROWS),
    "cosine": Edge(lambda x: functional.cosine_similarity(x, x.flip(0), eps=1e-3), ROWS, "script"),
    "renorm": Edge(lambda x: x.renorm(2, 0, 1), ROWS, "script"),
    "lp_pool": Edge(lambda x: functional.lp_pool1d(x[None], 2, 3), ROWS),
    "std": Edge(lambda x: x.std(1), ROWS),
    "layer_norm": Edge(lambda x: functional.layer_norm(x, (3,), eps=0.01), ROWS),
    "root_of_relu": Edge(lambda x: x.relu().sqrt(), ROWS),
    "root_of_clamp": Edge(lambda x: (x - 0.1).clamp(min=0).sqrt(), ROWS),
    "power": Edge(lambda x: x.abs() ** 1.5 + x**0 + x**4, ROWS),
    "power_of_zero": Edge(lambda x: x.relu() ** (x.flip(0).abs() + 1), ROWS),
    "product": Edge(lambda x: x.prod(1), ROWS),
    "logsigmoid": Edge(functional.logsigmoid, LARGE),
    "softplus": Edge(functional.softplus, LARGE),
    "softplus_steep": Edge(lambda x: functional.softplus(x, 3), LARGE),
    "mish": Edge(functional.mish, LARGE),
    "silu": Edge(functional.silu, LARGE),
    "gelu": Edge(functional.gelu, LARGE),
    "gelu_tanh": Edge(lambda x: functional.gelu(x, approximate="tanh"), LARGE),
    "elu": Edge(functional.elu, LARGE),
    "selu": Edge(functional.selu, LARGE),
    "celu": Edge(lambda x: functional.celu(x, 0.5), LARGE),
    "relu6": Edge(functional.relu6, LARGE),
    "amax_of_ties": Edge(lambda x: x.amax(1), ROWS),
    "log_softmax": Edge(lambda x: x.log_softmax(1), LARGE),
    "logsumexp": Edge(lambda x: x.masked_fill(x == 0, -math.inf).logsumexp(1), LARGE),
    "logaddexp": Edge(lambda x: torch.logaddexp(x, x * 0.75), LARGE, "script"),
    "logaddexp2": Edge(lambda x: torch.logaddexp2(x, x * 0.75), LARGE, "script"),
    "logcumsumexp": Edge(lambda x: x.logcumsumexp(1), LARGE, "script"),
    "log1p": Edge(lambda x: (x.abs() * 1e-3).log1p() * 1e9, LARGE[:, 3:5]),
    "expm1": Edge(lambda x: (x * 1e-3).expm1() * 1e9, LARGE[:, 3:5], "script"),
    "erfc": Edge(lambda x: (x + 5).erfc().log(), UNIT, "script"),
    "logit": Edge(lambda x: x.logit(1e-3), UNIT),
    "sinc": Edge(torch.sinc, ROWS, "script"),
    "atan2": Edge(lambda x: torch.atan2(x[:, 1], x[:, 2]), ROWS),
    "xlogy": Edge(lambda x: torch.xlogy((x > 0).float(), x.relu()), ROWS, "script"),
    "bce_with_logits": Edge(
        lambda x: functional.binary_cross_entropy_with_logits(x, (x < 1).float(), reduction="none"),
        LARGE,
    ),
    "bce": Edge(
        lambda x: functional.binary_cross_entropy(x.sigmoid(), (x > 0).float(), reduction="none"),
        LARGE,
        "script",
    ),
    "kl_div": Edge(lambda x: functional.kl_div(x, (x > 0).float() / 2, reduction="none"), ROWS),
    "where_untaken": Edge(lambda x: torch.where(x > 0, x, x.clamp(max=0) - math.inf).exp(), ROWS),
    "where_guarded": Edge(lambda x: torch.where(x > 0, torch.where(x > 0, x, 1).log(), 0), ROWS),
    "halved_by_corners": resize(scale_factor=0.5, mode="bilinear", align_corners=True),
    "cubic_by_corners": resize(scale_factor=1.3, mode="bicubic", align_corners=True),
    "linear_by_scale": resize(scale_factor=0.6, mode="bilinear"),
    "nearest_by_size": resize(size=(9, 18)),
    "nearest_by_scale": resize(scale_factor=1.2),
    "nearest_of_whole_lengths": resize(scale_factor=(1.1, 2.1)),
    "linear_of_one_length": resize(scale_factor=(1.1, 1.5), mode="bilinear"),
    "tenth_short_in_f32": Edge(
        lambda x: functional.interpolate(x, None, 0.7), torch.randn(1, 1, 10)
    ),
    "nearest_exact": resize(size=(3, 5), mode="nearest-exact")._replace(lacking="script"),
    "sampled": sample("bilinear", "zeros", False),
    "sampled_at_border": sample("bilinear", "border", True),
    "sampled_in_mirror": sample("bilinear", "reflection", False),
    "sampled_cubic": sample("bicubic", "border", False),
    "sampled_nearest": sample("nearest", "zeros", True),
    "affine_grid": Edge(
        lambda x: functional.affine_grid(x[None, 3:], [1, 1, 2, 3], False), ROWS, "script"
    ),
    "top": Edge(lambda x: x.topk(2)[0] * x.topk(2, 3, largest=False)[0], IMAGE),
    "looped": Edge(recur, ROWS, "dynamo"),
    "inverses": Edge(lambda x: (x / 5).asin() * (x / 5).acos() + x.atan(), ROWS),
    "inverse_hyperbolics": Edge(
        lambda x: x.asinh() * (x + 6).acosh() + (x / 5).atanh(), ROWS, "script"
    ),
    "folded": Edge(lambda x: functional.fold(x.view(1, 4, 6), (3, 4), 2), IMAGE),
}
EXPORTS: dict[str, dict[str, Any]] = {
    "script": {"dynamo": False, "opset_version": 18},
    "dynamo": {"optimize": False, "verbose": False},
    "default": {"verbose": False},
}


class Functions(nn.Module):
    def __init__(self, edges: list[Edge]) -> None:
        super().__init__()
        self.edges = edges
        self.heads = HEADS

    def forward(self, *points: Tensor) -> tuple[Tensor, ...]:
        return tuple(edge.function(x) for edge, x in zip(self.edges, points, strict=True))


def answers(name: str, edge: Edge) -> list[onnx.TensorProto]:
    x = edge.point.clone().requires_grad_()
    with sdpa_kernel(SDPBackend.MATH):
        y = edge.function(x)
    (dx,) = torch.autograd.grad(y, x, torch.arange(y.numel()).cos().view(y.shape))
    assert y.isfinite().all() and dx.isfinite().all(), f"PyTorch is not finite for {name}"
    return [
        onnx.numpy_helper.from_array(tensor.detach().numpy(), f"{name}.f.{part}")
        for part, tensor in (("at", x), ("y", y), ("dx", dx))
    ]


def export(edges: dict[str, Edge], path: Path, options: dict[str, Any]) -> None:
    torch.onnx.export(
        Functions(list(edges.values())).eval(),
        tuple(edge.point.clone() for edge in edges.values()),
        path,
        input_names=[f"{name}.x" for name in edges],
        output_names=[f"{name}.f" for name in edges],
        external_data=False,
        **options,
    )
    model = onnx.load(path)
    strip(model)
    for name, edge in edges.items():
        model.graph.initializer.extend(answers(name, edge))
    onnx.save(model, path)


def export_all(every: dict[str, Edge], name: str) -> None:
    folder = Path(__file__).parent / name
    folder.mkdir(exist_ok=True)
    for kind, options in EXPORTS.items():
        exporter = "script" if kind == "script" else "dynamo"
        edges = {name: edge for name, edge in every.items() if exporter not in edge.lacking}
        export(edges, folder / f"{kind}.onnx", options)


if __name__ == "__main__":
    export_all(EDGES, "edges")
