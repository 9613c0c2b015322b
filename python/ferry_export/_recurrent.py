"""Writes recurrent layers as ONNX's LSTM, GRU and RNN, where PyTorch would write every step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import opset18 as op
from torch import Tensor
from torch.nn import functional

# For each of ONNX's gates, its place among PyTorch's.
_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn_tanh": (0,), "rnn_relu": (0,)}

_library = torch.library.Library("ferry_export", "FRAGMENT")
_library.define(
    "recurrent(Tensor x, Tensor w, Tensor r, Tensor b, Tensor h, Tensor c, str cell) "
    "-> (Tensor, Tensor, Tensor)"
)
torch.library.register_fake(
    "ferry_export::recurrent",
    lambda x, w, r, b, h, c, cell: (
        x.new_empty(x.shape[0], *h.shape),
        h.new_empty(h.shape),
        h.new_empty(h.shape),
    ),
    lib=_library,
)
torch.library.register_autograd("ferry_export::recurrent", lambda *_: None, lib=_library)


def _translate(x: Any, w: Any, r: Any, b: Any, h: Any, c: Any, cell: str) -> tuple[Any, Any, Any]:
    directions, _, size = r.shape
    layer = {"direction": "bidirectional" if directions == 2 else "forward", "hidden_size": size}
    if cell == "lstm":
        y, h, c = op.LSTM(x, w, r, b, None, h, c, **layer)
    elif cell == "gru":
        y, h = op.GRU(x, w, r, b, None, h, linear_before_reset=1, **layer)
    else:
        activations = ["Tanh" if cell == "rnn_tanh" else "Relu"] * directions
        y, h = op.RNN(x, w, r, b, None, h, activations=activations, **layer)
    return y, h, c if cell == "lstm" else op.Identity(h)


def _gather(cell: str, directions: Sequence[Sequence[Tensor]], index: int) -> Tensor:
    """One parameter of each direction, with the gates in ONNX's order."""
    size = directions[0][1].shape[1]
    return torch.stack(
        [
            torch.cat([own[index][gate * size : (gate + 1) * size] for gate in _GATES[cell]])
            for own in directions
        ]
    )


def _layer(
    cell: str, x: Tensor, directions: Sequence[Sequence[Tensor]], states: Sequence[Tensor]
) -> tuple[Tensor, Sequence[Tensor]]:
    w, r, *biases = (_gather(cell, directions, index) for index in range(len(directions[0])))
    b = torch.cat(biases, 1) if biases else w.new_zeros(len(directions), 2 * w.shape[1])
    y, *last = torch.ops.ferry_export.recurrent(x, w, r, b, states[0], states[-1], cell)
    return y.transpose(1, 2).flatten(2), last[: len(states)]


def _stand_in(cell: str) -> Callable[..., Any]:
    def layers(*args: Any, **kwargs: Any) -> Any:
        x, first = args[:2]
        states = list(first) if isinstance(first, tuple | list) else [first]
        # Packed sequences, projections and other types are left to PyTorch's exporter.
        plain = not kwargs and not isinstance(args[3], tuple | list) and x.dtype == torch.float32
        if not plain or states[0].shape[-1] != states[-1].shape[-1]:
            return getattr(torch, cell)(*args, **kwargs)
        parameters, biased, count, dropout, training, both_ways, batch_first = args[2:]
        each, ways = 4 if biased else 2, 2 if both_ways else 1
        directions = [parameters[at : at + each] for at in range(0, len(parameters), each)]
        x = x.transpose(0, 1) if batch_first else x
        lasts = []
        for index in range(count):
            if index and dropout and training:
                x = functional.dropout(x, dropout, True)
            own = slice(index * ways, (index + 1) * ways)
            x, last = _layer(cell, x, directions[own], [state[own] for state in states])
            lasts.append(last)
        x = x.transpose(0, 1) if batch_first else x
        return x, *(torch.cat(state) for state in zip(*lasts, strict=True))

    return layers


RECURRENT_TRANSLATIONS: dict[Any, Any] = {torch.ops.ferry_export.recurrent.default: _translate}
RECURRENT_STAND_INS = {getattr(torch, cell): _stand_in(cell) for cell in _GATES}
