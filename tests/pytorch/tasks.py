"""Small random PyTorch models, with the data to train them on."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 4
LENGTH = 6
VOCABULARY = 9
CLASSES = 3


class Block(nn.Module):
    """A function of the activations and of which positions are real, with modules and buffers."""

    def __init__(
        self, name: str, function: Callable[..., Tensor], **parts: nn.Module | Tensor
    ) -> None:
        super().__init__()
        self.name = name
        self.function = function
        for key, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, key, part)
            else:
                self.register_buffer(key, part)

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        return self.function(self, x, real)


def layer(name: str, module: nn.Module) -> Block:
    return Block(name, lambda own, x, _: own.layer(x), layer=module)


def plain(name: str, function: Callable[[Tensor], Tensor]) -> Block:
    return Block(name, lambda _, x, __: function(x))


def activation(dice: random.Random) -> Block:
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "relu": functional.relu,
        "gelu": functional.gelu,
        "silu": functional.silu,
        "elu": functional.elu,
        "mish": functional.mish,
        "atan": torch.atan,
        "steep_logsigmoid": lambda x: functional.logsigmoid(x * 200) / 200,
        "steep_softplus": lambda x: functional.softplus(x * 200) / 200,
        "norm_at_zero": lambda x: x + (x - 0.5).relu().norm(dim=-1, keepdim=True),
    }
    name = dice.choice(sorted(functions))
    return plain(name, functions[name])


def any_rank_block(dice: random.Random) -> Block:
    choices = [
        lambda: activation(dice),
        lambda: Block("gain", lambda own, x, _: x * own.gain, gain=nn.Parameter(torch.tensor(0.8))),
        lambda: Block("buffer_gain", lambda own, x, _: x * own.gain, gain=torch.tensor([1.3])),
    ]
    return dice.choices(choices, [4, 1, 1])[0]()


def mixing_block(dice: random.Random) -> Block:
    """A row's result depends on the other rows, or on how many there are."""

    def spread(x: Tensor) -> Tensor:
        return x + functional.softmax(x @ x.T, 1) @ x

    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "centre": lambda x: x - x.mean(0),
        "similarity": spread,
        "by_batch_size": lambda x: x * 8 / x.shape[0],
        "running_sum": lambda x: x.cumsum(0) / 4,
    }
    name = dice.choice(sorted(functions))
    return plain(name, functions[name])


# ---- Images: [batch, WIDTH, height, width] ----


def convolution(dice: random.Random) -> Block:
    mode = dice.choice(["zeros", "reflect", "replicate", "circular"])
    groups = dice.choice([1, 2, WIDTH])
    return layer(
        f"conv_{mode}_{groups}",
        nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=groups, padding_mode=mode),
    )


def resizing(dice: random.Random) -> Block:
    mode, corners = dice.choice(
        [("nearest", None), ("bilinear", True), ("bilinear", False), ("bicubic", True)]
    )
    scale = dice.choice([0.9, 1.2, 1.5])
    return plain(
        f"{mode}_{corners}_{scale}", lambda x: functional.interpolate(x, None, scale, mode, corners)
    )


def warp(own: nn.Module, x: Tensor, _: None) -> Tensor:
    grid = own.flow(x).permute(0, 2, 3, 1)
    return functional.grid_sample(x, grid, align_corners=False)


def image_block(dice: random.Random) -> Block:
    pads = [dice.randrange(3) for _ in range(4)]
    return dice.choice(
        [
            lambda: convolution(dice),
            lambda: convolution(dice),
            lambda: resizing(dice),
            lambda: layer("batch_norm", nn.BatchNorm2d(WIDTH)),
            lambda: layer("group_norm", nn.GroupNorm(2, WIDTH)),
            lambda: layer(
                "average_pool", nn.AvgPool2d(3, 1, 1, count_include_pad=dice.random() < 0.5)
            ),
            lambda: layer("max_pool", nn.MaxPool2d(3, 1, 1)),
            lambda: plain("pad", lambda x: functional.pad(x, pads, value=0.5)),
            lambda: Block("warp", warp, flow=nn.Conv2d(WIDTH, 2, 1)),
        ]
    )()


def image_ends() -> tuple[Block, Block]:
    first = Block(
        "standardise",
        lambda own, x, _: own.conv((x - own.mean) / own.std),
        mean=torch.rand(2, 1, 1),
        std=torch.rand(2, 1, 1) + 0.5,
        conv=nn.Conv2d(2, WIDTH, 1),
    )
    return first, plain("pool", lambda x: x.square().mean((2, 3)))


# ---- Padded sequences: [batch, LENGTH, WIDTH] ----


def attention(dice: random.Random) -> Block:
    form = dice.choice(["flags", "numbers", "by_hand"])

    def attend(own: nn.Module, x: Tensor, real: Tensor) -> Tensor:
        query, key, value = (
            own.project(x).reshape(-1, LENGTH, 3, 2, WIDTH // 2).permute(2, 0, 3, 1, 4).unbind()
        )
        visible = real[:, None, None, :] & own.order
        if form == "by_hand":
            scores = (query @ key.transpose(2, 3)).masked_fill(~visible, -1e9)
            y = scores.softmax(-1) @ value
        else:
            added = torch.zeros_like(visible, dtype=x.dtype).masked_fill(~visible, -math.inf)
            y = functional.scaled_dot_product_attention(
                query, key, value, visible if form == "flags" else added
            )
        return x + y.transpose(1, 2).flatten(2)

    causal = dice.random() < 0.7
    order = torch.ones(LENGTH, LENGTH, dtype=torch.bool).tril(0 if causal else LENGTH)
    name = f"{'causal_' * causal}attention_{form}"
    return Block(name, attend, project=nn.Linear(WIDTH, 3 * WIDTH), order=order)


def sequence_block(dice: random.Random) -> Block:
    angles = torch.arange(LENGTH)[:, None] * 0.3 ** torch.arange(WIDTH)
    return dice.choice(
        [
            lambda: attention(dice),
            lambda: attention(dice),
            lambda: layer("linear", nn.Linear(WIDTH, WIDTH)),
            lambda: layer("layer_norm", nn.LayerNorm(WIDTH, 0.01)),
            lambda: Block("positions", lambda own, x, _: x + own.table, table=angles.cos()),
            lambda: Block(
                "learnt_positions",
                lambda own, x, _: x + own.table,
                table=nn.Parameter(torch.randn(LENGTH, WIDTH)),
            ),
            lambda: Block("zero_padding", lambda _, x, real: x * real[..., None]),
        ]
    )()


def sequence_ends(dice: random.Random) -> tuple[Block, Block]:
    poolings: dict[str, Callable[..., Tensor]] = {
        "masked_mean": lambda _, x, real: (x * real[..., None]).sum(1) / real.sum(1, keepdim=True),
        "masked_logsumexp": lambda _, x, real: x.masked_fill(~real[..., None], -math.inf).logsumexp(
            1
        ),
        "mean_with_padding": lambda _, x, __: x.mean(1),
        "top_two": lambda _, x, __: x.topk(2, 2)[0].flatten(1)[:, -WIDTH:] + x.mean(1),
    }
    name = dice.choice(sorted(poolings))
    return layer("embedding", nn.Embedding(VOCABULARY, WIDTH)), Block(name, poolings[name])


def padded_tokens(dice: random.Random, rows: int) -> Tensor:
    tokens = torch.randint(1, VOCABULARY, (rows, LENGTH))
    tokens = tokens * (torch.arange(LENGTH) < torch.randint(1, LENGTH + 1, (rows, 1)))
    return tokens.flip(1) if dice.random() < 0.6 else tokens


# ---- Whole models ----


class Model(nn.Module):
    def __init__(self, blocks: list[Block]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def forward(self, x: Tensor) -> Tensor:
        real = None if x.is_floating_point() else x != 0
        for block in self.blocks:
            x = block(x, real)
        return x


@dataclass
class Task:
    model: Model
    x: Tensor
    mixes_rows: bool  # by other means than batch norm


def draw_task(dice: random.Random, rows: int) -> Task:
    images = dice.random() < 0.45
    first, pooling = image_ends() if images else sequence_ends(dice)
    own_block = image_block if images else sequence_block
    middle = [
        (own_block if dice.random() < 0.7 else any_rank_block)(dice)
        for _ in range(dice.randint(2, 5))
    ]
    mixing = [mixing_block(dice)] if dice.random() < 0.2 else []
    model = Model([first, *middle, pooling, *mixing, layer("head", nn.Linear(WIDTH, CLASSES))])
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point() and dice.random() < 0.7:  # the rest may equal each other
                tensor += 0.1 * (torch.rand_like if "var" in name else torch.randn_like)(tensor)
    x = torch.randn(rows, 2, 6, 7) if images else padded_tokens(dice, rows)
    return Task(model, x, bool(mixing))
