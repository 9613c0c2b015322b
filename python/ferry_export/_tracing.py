"""Rewrites the calls that PyTorch's exporter would lose the meaning of, while it traces a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from onnxscript import opset18 as op
from onnxscript.onnx_types import TensorType
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ._recurrent import RECURRENT_STAND_INS, RECURRENT_TRANSLATIONS


class ExportError(ValueError):
    """Ferry could not train the model as PyTorch does."""


# ---- Ops that stay whole through the export. They are only ever traced. ----

_library = torch.library.Library("ferry_export", "DEF")
_library.define("detach(Tensor x) -> Tensor")
_library.define(
    "batch_norm(Tensor x, Tensor scale, Tensor bias, Tensor mean, Tensor variance, "
    "float momentum, float epsilon) -> Tensor"
)
_ops = torch.ops.ferry_export
for _name in ("detach", "batch_norm"):
    torch.library.register_fake(
        f"ferry_export::{_name}", lambda x, *_: torch.empty_like(x), lib=_library
    )
_library.impl("detach", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_autograd("ferry_export::batch_norm", lambda *_: None, lib=_library)


def _translate_detach(x: Any) -> Any:
    return op.Identity(x)


def _translate_batch_norm(
    x: Any, scale: Any, bias: Any, mean: Any, variance: Any, momentum: float, epsilon: float
) -> Any:
    # ONNX's momentum weights the old value, and PyTorch's the new one.
    return op.BatchNormalization(
        x, scale, bias, mean, variance, epsilon=epsilon, momentum=1 - momentum
    )


def _translate_unbind(self: TensorType, dim: int = 0) -> Sequence[TensorType]:
    """Recurrent layers unbind their state, which onnxscript 0.5 cannot at a length of 1."""
    return [op.Gather(self, op.Constant(value_int=i), axis=dim) for i in range(self.shape[dim])]


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.unbind.int: _translate_unbind,
    _ops.detach.default: _translate_detach,
    _ops.batch_norm.default: _translate_batch_norm,
    **RECURRENT_TRANSLATIONS,
}

# ---- What stands in for PyTorch's functions. The parameters have PyTorch's names. ----


def _detach(input: Tensor) -> Tensor:
    return _ops.detach(input) if input.is_floating_point() else input


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return functional.batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    scale = input.new_ones(input.shape[1]) if weight is None else weight
    shift = input.new_zeros(input.shape[1]) if bias is None else bias
    if running_mean is not None and running_var is not None:
        return _ops.batch_norm(input, scale, shift, running_mean, running_var, momentum, eps)
    axes = [0, *range(2, input.ndim)]
    channels = [-1] + [1] * (input.ndim - 2)
    centred = input - input.mean(axes, keepdim=True)
    inverse = (centred.square().mean(axes, keepdim=True) + eps).rsqrt()
    return centred * inverse * scale.view(channels) + shift.view(channels)


def _channel_dropout(spatial_axes: int) -> Callable[..., Tensor]:
    def dropout(
        input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        # Whatever its rank, the input of dropout2d is taken to have a batch.
        kept = 2 if spatial_axes == 2 else input.ndim - spatial_axes
        ones = input.new_ones(*input.shape[:kept], *[1] * (input.ndim - kept))
        mask = functional.dropout(ones, p, training)
        return input.mul_(mask) if inplace else input * mask

    return dropout


def _bernoulli_(input: Tensor, p: float | Tensor = 0.5, generator: object = None) -> Tensor:
    """As dropout, so that stochastic depth does nothing in evaluation."""
    if isinstance(p, Tensor) or not input.is_floating_point():
        return input.bernoulli_(p)
    return input.copy_(functional.dropout(torch.ones_like(input), 1 - p, True) * p)


def _embedding(input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    if options.get("max_norm") is not None or options.get("scale_grad_by_freq"):
        raise ExportError("Ferry lacks an embedding's max_norm and scale_grad_by_freq")
    return functional.embedding(input, weight, padding_idx=options.get("padding_idx"))


def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: object = None) -> Tensor:
    """The exporter has no translation for it."""
    differences = (x1.unsqueeze(-2) - x2.unsqueeze(-3)).abs()
    if p == 0:
        return _detach((differences > 0).sum(-1).to(x1.dtype))
    return differences.amax(-1) if p == float("inf") else differences.pow(p).sum(-1).pow(1 / p)


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    """With a mask that trains, the trace and the export disagree on the result's strides."""
    y = functional.scaled_dot_product_attention(*args, **kwargs)
    mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
    trains = mask is not None and mask.requires_grad
    return y.clone(memory_format=torch.contiguous_format) if trains else y


def _refuse(what: str) -> Callable[..., Tensor]:
    def refuse(*_: object, **__: object) -> Tensor:
        raise ExportError(f"the model calls {what}")

    return refuse


_STAND_INS: dict[Any, Callable[..., Tensor]] = {
    torch.cdist: _cdist,
    torch.detach: _detach,
    Tensor.detach: _detach,
    Tensor.data.__get__: _detach,  # type: ignore[attr-defined]
    Tensor.detach_: _refuse("detach_(); write x = x.detach() instead"),
    Tensor.register_hook: _refuse("register_hook(), and a file cannot hold a backward hook"),
    Tensor.bernoulli_: _bernoulli_,
    functional.batch_norm: _batch_norm,
    functional.dropout1d: _channel_dropout(1),
    functional.dropout2d: _channel_dropout(2),
    functional.dropout3d: _channel_dropout(3),
    functional.embedding: _embedding,
    functional.scaled_dot_product_attention: _attention,
    **RECURRENT_STAND_INS,
}


def _writes_in_place(function: Callable[..., Any]) -> bool:
    name = getattr(function, "__name__", "")
    operators = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ipow__")
    return name in operators or (name.endswith("_") and not name.endswith("__"))


def _detach_if_trainable(x: Tensor) -> Tensor:
    """Ferry may be told to train a frozen parameter too."""
    return _detach(x) if x.requires_grad or isinstance(x, nn.Parameter) else x


_ARITHMETIC = ("add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "rtruediv", "rdiv")


def _with_real_number(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """PyTorch 2.10 fails to export `1 + weight`, and exports `1.0 + weight`."""
    real = len(args) == 2 and isinstance(args[0], Tensor) and args[0].is_floating_point()
    return (args[0], float(args[1])) if real and type(args[1]) is int else args


class _Rewriter(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.counters = [
            x for name, x in model.named_buffers() if name.endswith("num_batches_tracked")
        ]
        self.overwritten = False  # a tensor that has a gradient, under no_grad

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        in_place = bool(args) and _writes_in_place(func)
        if in_place and any(args[0] is counter for counter in self.counters):
            return args[0]
        if not torch.is_grad_enabled():
            self.overwritten |= in_place and getattr(args[0], "requires_grad", False)
            read, kwargs = pytree.tree_map_only(
                Tensor, _detach_if_trainable, (args[in_place:], kwargs)
            )
            args = (*args[:in_place], *read)
        if getattr(func, "__name__", "").strip("_") in _ARITHMETIC:
            args = _with_real_number(args)
        return _STAND_INS.get(func, func)(*args, **kwargs)


def _check_backward(outputs: list[Tensor]) -> None:
    waiting = [x.grad_fn for x in outputs if x.grad_fn is not None]
    seen = set(waiting)
    while waiting:
        step = waiting.pop()
        function = getattr(step, "_forward_cls", None)
        if function is not None and not function.__name__.startswith("GeneratedBackwardFor_ferry"):
            raise ExportError(
                f"the model uses {function.__name__}, whose own backward a file cannot hold; write "
                "it with PyTorch's ops and detach(), or turn it off for the export"
            )
        earlier = {before for before, _ in step.next_functions if before is not None} - seen
        seen |= earlier
        waiting.extend(earlier)


def _check_modules(model: nn.Module) -> None:
    for name, module in model.named_modules():
        tracks = module.training and getattr(module, "track_running_stats", False)
        if tracks and getattr(module, "momentum", 0) is None:
            raise ExportError(f"'{name}' has momentum=None, which ONNX lacks; give it a number")
    for name, parameter in model.named_parameters():
        if parameter._backward_hooks:
            raise ExportError(f"'{name}' has a backward hook, which a file cannot hold")


@contextmanager
def tracing(model: nn.Module) -> Iterator[None]:
    """While this lasts, the model's calls are rewritten, and it returns only its tensors."""
    _check_modules(model)
    active: list[_Rewriter] = []

    def begin(*_: object) -> None:
        # Only now does the model hold the tensors that stand for its own in the trace.
        active.append(_Rewriter(model))
        active[-1].__enter__()

    def end(_: nn.Module, __: object, result: object) -> tuple[Tensor, ...] | None:
        rewriter = active.pop()
        rewriter.__exit__(None, None, None)
        if result is None:
            return None
        # A cache of keys and values, such as Hugging Face's models return, cannot be exported.
        outputs = [x for x in pytree.tree_leaves(result) if isinstance(x, Tensor)]
        _check_backward(outputs)
        if rewriter.overwritten:
            raise ExportError("under no_grad, the model writes to a tensor that has a gradient")
        return tuple(outputs)

    with (
        model.register_forward_pre_hook(begin, prepend=True),
        model.register_forward_hook(end, always_call=True),
    ):
        yield
