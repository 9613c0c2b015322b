"""Writes photo_models/: small networks that show in different ways how their photos are normalised.

Needs onnx and numpy. Batch norm's statistics are measured on noise with the spectrum, the mean and
the deviation of photos.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

FOLDER = Path(__file__).parent / "photo_models"
RANDOM = np.random.default_rng(0)
FILTERS = RANDOM.normal(0, 0.3, (8, 3, 3, 3))
MEAN = np.array([0.485, 0.456, 0.406]).reshape(3, 1, 1)
DEVIATION = np.array([0.229, 0.224, 0.225]).reshape(3, 1, 1)
Step = tuple[str, list[Any], dict[str, Any]]


def photos() -> Any:
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(128), np.fft.fftfreq(128))) + 1 / 128
    noise = np.fft.ifft2(np.fft.fft2(RANDOM.normal(size=(16, 4, 128, 128))) / frequency**1.2).real
    colours = noise[:, :3] * 0.35 + noise[:, 3:]
    return np.clip(MEAN + 0.28 * colours / colours.std(), 0, 1)


def norm(data: Any) -> Step:
    windows = sliding_window_view(data, (3, 3), axis=(2, 3))
    maps = np.einsum("nchwij,mcij->mnhw", windows, FILTERS, optimize=True).reshape(8, -1)
    return "BatchNormalization", [np.ones(8), np.zeros(8), maps.mean(1), maps.var(1)], {}


def conv(weight: Any = FILTERS) -> Step:
    return "Conv", [weight], {}


def write(name: str, first: list[Step], *, image: str = "image", **metadata: str) -> None:
    """`first` ends in 8 channels. Four more convolutions make the network a deep one."""
    depth = 0 if name == "patches" else 4
    steps: list[Step] = [*first, ("Relu", [], {}), *[conv(np.eye(8)[..., None, None])] * depth]
    steps += [("GlobalAveragePool", [], {}), ("Flatten", [], {})]
    steps += [("MatMul", [np.linspace(-1, 1, 16).reshape(8, 2)], {})]
    nodes, stored, last = [], [], image
    for index, (op, arrays, attributes) in enumerate(steps):
        names = [f"{index}.{at}.weight" for at in range(len(arrays))]
        for key, value in zip(names, map(np.asarray, arrays), strict=True):
            narrow = value.astype(np.float32) if value.dtype == np.float64 else value
            stored.append(numpy_helper.from_array(narrow, key))
        nodes.append(helper.make_node(op, [last, *names], [f"{index}"], **attributes))
        last = f"{index}"
    shape: list[Any] = ["batch", 12, 12, 3] if first[0][0] == "Transpose" else ["batch", 3, 12, 12]
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info(image, onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(last, onnx.TensorProto.FLOAT, ["batch", 2])],
        stored,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, FOLDER / f"{name}.onnx")


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    data = photos()
    turn: Step = ("Transpose", [], {"perm": [0, 3, 1, 2]})
    levels = [2 / 255, np.uint8(128)]
    write("folded", [conv()])
    write("folded_bytes", [conv(FILTERS / 58)])
    write("norm_imagenet", [conv(), norm((data - MEAN) / DEVIATION)])
    write("norm_centred", [conv(), norm(2 * data - 1)])
    write("norm_unit", [conv(), norm(data)])
    write("norm_bytes", [conv(), norm(255 * data)])
    write("keras", [turn, conv()])
    write("keras_norm", [turn, conv(), norm(2 * data - 1)])
    write("keras_rescaling", [turn, ("Mul", [1 / 127.5], {}), ("Add", [-1.0], {}), conv()])
    write("inside", [("Sub", [MEAN], {}), ("Div", [DEVIATION], {}), conv()])
    write("quantised", [("QuantizeLinear", levels, {}), ("DequantizeLinear", levels, {}), conv()])
    write("patches", [conv(RANDOM.normal(0, 0.05, (8, 3, 8, 8)))])
    write("processor", [conv()], image="pixel_values")
    write("listed", [conv()], mean="(0.4, 0.5, 0.6)", std="0.25")
    write("ranged", [conv()], **{"Image.NominalPixelRange": "Normalized_1_1"})
    write("blue", [conv()], **{"Image.BitmapPixelFormat": "Bgr8"})


if __name__ == "__main__":
    main()
