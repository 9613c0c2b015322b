"""Writes quantized/: two small networks, in each form that ONNX Runtime's quantiser gives them.

Needs torch, onnx and onnxruntime. Unused initializers hold a `sample`, ONNX Runtime's result for it
(`expected`), and the `gradient` of the sum of the results, the nth weighted by cos(n), under
PyTorch's fake quantisation. The sample exceeds the calibrated ranges, so levels are clamped.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from make_cases import parse
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import Tensor
from torch.nn import functional

FOLDER = Path(__file__).parent / "quantized"
QUANTISED_OPS = ["Add", "Conv", "Gemm", "GlobalAveragePool", "MatMul", "MaxPool", "Relu", "Softmax"]
NETWORKS = {
    "conv": """g (float[rows,2,6,6] x) => (float[rows,3] y)
        <float[4,2,3,3] stem_weight = {?}, float[4] stem_bias = {?},
         float[4,1,3,3] depth_weight = {?}, float[4] depth_bias = {?},
         float[3,4] fc_weight = {?}, float[3] fc_bias = {?}> {
          stem = Conv<pads = [1, 1, 1, 1]>(x, stem_weight, stem_bias)
          active = Relu(stem)
          pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
          depth = Conv<pads = [1, 1, 1, 1], group = 4>(pooled, depth_weight, depth_bias)
          sum = Add(depth, pooled)
          mean = GlobalAveragePool(sum)
          flat = Flatten(mean)
          y = Gemm<transB = 1>(flat, fc_weight, fc_bias)
        }""",
    "dense": """g (float[rows,32] x) => (float[rows,3] y)
        <float[32,16] first_weight = {?}, float[16] first_bias = {?}, float[16,3] last_weight = {?},
         float[3] last_bias = {?}> {
          product = MatMul(x, first_weight)
          hidden = Add(product, first_bias)
          active = Tanh(hidden)
          scores = MatMul(active, last_weight)
          logits = Add(scores, last_bias)
          y = Softmax(logits)
        }""",
}


def fake_levels(x: Tensor, scale: Tensor, zero: Tensor, low: int) -> Tensor:
    real = torch.fake_quantize_per_tensor_affine(x, float(scale), int(zero), low, low + 255)
    return real / scale + zero


def measure(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least, most = x.detach().min().clamp(max=0), x.detach().max().clamp(min=0)
    scale = (most - least) / 255
    zero = (-least / scale).round()
    return fake_levels(x, scale, zero, 0), scale, zero


def centred(levels: Tensor, zero: Tensor, axis: int) -> Tensor:
    return levels.float() - along(zero, axis, levels.dim())


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    return vector.reshape([-1] + [1] * (rank - 1 - axis)) if vector.numel() > 1 else vector


def nibbles(packed: Tensor) -> Tensor:
    return torch.stack([packed % 16, packed // 16], -1).flatten(-2).float()


def apply_qlinear(op: str, inputs: list[Tensor], attributes: dict[str, Any]) -> Tensor:
    """The float op between fake quantisations. QLinearConv has its bias last, and QGemm not."""
    bias = [inputs.pop(8 if op == "Conv" else 6)] if op in ("Conv", "Gemm") else []
    *operands, scale, zero = inputs
    axis = {"axis": 1 if op == "MatMul" else 0}
    reals = [
        apply("DequantizeLinear", operands[at : at + 3], axis) for at in range(0, len(operands), 3)
    ]
    reals += [levels * (operands[1] * operands[4]) for levels in bias]
    return fake_levels(apply(op, reals, attributes), scale, zero, 0)


def apply(op: str, inputs: list[Tensor], attributes: dict[str, Any]) -> Any:
    if op.startswith(("QLinear", "QGemm")):
        return apply_qlinear(op.removeprefix("Q").removeprefix("Linear"), inputs, attributes)
    x, *rest = inputs
    window = {"padding": 1, "groups": attributes.get("group", 1)}
    match op:
        case "QuantizeLinear":
            return fake_levels(x, *rest, -128 if rest[1].dtype == torch.int8 else 0)
        case "DequantizeLinear":
            axis = attributes.get("axis", 1)
            return centred(x, rest[1], axis) * along(rest[0], axis, x.dim())
        case "ConvInteger":
            return functional.conv2d(x - rest[1], centred(rest[0], rest[2], 0), **window)
        case "MatMulInteger":
            return (x - rest[1]) @ centred(rest[0], rest[2], 1)
        case "MatMulNBits":
            levels = nibbles(rest[0])
            zeros = nibbles(rest[2].reshape(len(levels), -1))[:, : levels.shape[1], None]
            return x @ ((levels - zeros) * rest[1].reshape(zeros.shape)).flatten(1).T
    return {
        "Add": torch.add,
        "Cast": lambda x: x,
        "Conv": lambda *operands: functional.conv2d(*operands, **window),
        "DynamicQuantizeLinear": measure,
        "Flatten": lambda x: x.flatten(1),
        "Gemm": functional.linear,
        "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
        "MatMul": torch.matmul,
        "MaxPool": lambda x: functional.max_pool2d(x, 2),
        "Mul": torch.mul,
        "Relu": torch.relu,
        "Reshape": lambda x, shape: x.reshape(shape.tolist()),
        "Softmax": lambda x: x.softmax(-1),
        "Tanh": torch.tanh,
    }[op](*inputs)


def gradient(model: onnx.ModelProto, sample: Any) -> Any:
    x = torch.tensor(sample, requires_grad=True)
    values = {"x": x}
    for tensor in model.graph.initializer:
        values[tensor.name] = torch.tensor(numpy_helper.to_array(tensor))
    for node in model.graph.node:
        attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        results = apply(node.op_type, [values[name] for name in node.input], attributes)
        values.update(
            zip(node.output, results if isinstance(results, tuple) else [results], strict=True)
        )
    y = values["y"].flatten()
    return torch.autograd.grad(y @ torch.arange(len(y)).cos(), x)[0].numpy()


class Calibration:
    def __init__(self, rows: Any) -> None:
        self.batches = iter([{"x": rows}])

    def get_next(self) -> Any:
        return next(self.batches, None)


def quantise(source: Path, form: str, rows: Any) -> onnx.ModelProto:
    if form == "nbits":
        quantiser = MatMulNBitsQuantizer(str(source), block_size=16)
        quantiser.process()
        model: onnx.ModelProto = quantiser.model.model
        return model
    path = source.with_name("quantised.onnx")
    forms, types = quantization.QuantFormat, quantization.QuantType
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=types.QUInt8)
    else:
        quantization.quantize_static(
            source,
            path,
            Calibration(rows),
            quant_format=forms.QDQ if form == "qdq" else forms.QOperator,
            op_types_to_quantize=QUANTISED_OPS,
            activation_type=types.QUInt8,
            per_channel=True,
            reduce_range=True,  # or else its sums saturate on AVX2
        )
    return onnx.load(path)


def run(model: onnx.ModelProto, sample: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(
        None, {"x": sample}
    )[0]


def export_fake_quantised() -> None:
    """A model in quantisation-aware training, with PyTorch's own result and gradient."""
    torch.manual_seed(0)
    quantisers = torch.ao.quantization
    layers = [torch.nn.Linear(8, 6), torch.nn.ReLU(), torch.nn.Linear(6, 3)]
    network = torch.nn.Sequential(quantisers.QuantStub(), *layers)
    network.qconfig = quantisers.QConfig(
        quantisers.default_fake_quant, quantisers.default_per_channel_weight_fake_quant
    )
    quantisers.prepare_qat(network, inplace=True)(0.8 * torch.randn(4, 8))
    network.eval().apply(quantisers.disable_observer)
    x, path = torch.randn(4, 8, requires_grad=True), FOLDER / "dense.fake.onnx"
    torch.onnx.export(network, (x,), path, input_names=["x"], dynamo=False)
    y = network(x)
    (slopes,) = torch.autograd.grad(y.flatten() @ torch.arange(y.numel()).cos(), x)
    save(onnx.load(path), path, *(tensor.detach().numpy() for tensor in (x, y, slopes)))


def save(model: onnx.ModelProto, path: Path, *arrays: Any) -> None:
    for name, array in zip(("sample", "expected", "gradient"), arrays, strict=True):
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    export_fake_quantised()
    for network, text in NETWORKS.items():
        original = parse(text, "17", 1)
        for node in original.graph.node:
            node.name = node.output[0]
        lengths = [
            length.dim_value for length in original.graph.input[0].type.tensor_type.shape.dim
        ]
        sample, rows = np.random.default_rng(2).normal(size=[2, 4, *lengths[1:]]).astype(np.float32)
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "original.onnx"
            onnx.save(original, source)
            forms = ["qdq", "qop", "dynamic", *(["nbits"] if network == "dense" else [])]
            models = {form: quantise(source, form, 0.8 * rows) for form in forms}
        for form, model in models.items():
            path = FOLDER / f"{network}.{form}.onnx"
            save(model, path, sample, run(model, sample), gradient(model, sample))


if __name__ == "__main__":
    main()
