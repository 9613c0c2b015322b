"""Makes quantised models as their users do: pretrained, and quantised by ONNX Runtime.

    python bench/quantised_models.py FOLDER [NAME ...]

Each NAME becomes FOLDER/NAME.onnx, unless it is there already. It needs timm, onnx and onnxruntime,
and Debian's dataset-fashion-mnist, whose pictures calibrate the activations' ranges.
"""

import argparse
import gzip
import shutil
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy

FASHION = Path("/usr/share/datasets/fashion-mnist")
SIDE = 224
CALIBRATION_BATCHES = 4
CALIBRATION_BATCH = 8
TIMM_NAMES = {"mobilenetv2": "mobilenetv2_100.ra_in1k", "resnet18": "resnet18.a1_in1k"}
MINILM = "Xenova/all-MiniLM-L6-v2"


def pictures(count: int, side: int = SIDE) -> Any:
    """Fashion-MNIST's first pictures as ImageNet's models expect theirs: f32 [count, 3, H, W]."""
    with gzip.open(FASHION / "train-images-idx3-ubyte.gz") as file:
        grey = numpy.frombuffer(file.read(16 + count * 28 * 28), numpy.uint8, offset=16)
    nearest = numpy.arange(side) * 28 // side
    resized = grey.reshape(count, 1, 28, 28)[:, :, nearest][:, :, :, nearest] / 255
    mean = numpy.array([0.485, 0.456, 0.406]).reshape(3, 1, 1)
    deviation = numpy.array([0.229, 0.224, 0.225]).reshape(3, 1, 1)
    return numpy.ascontiguousarray((resized - mean) / deviation, numpy.float32)


class Calibration:
    """What quantize_static reads its inputs from."""

    def __init__(self) -> None:
        images = pictures(CALIBRATION_BATCHES * CALIBRATION_BATCH)
        self.batches = iter(numpy.split(images, CALIBRATION_BATCHES))

    def get_next(self) -> dict[str, Any] | None:
        batch = next(self.batches, None)
        return None if batch is None else {"image": batch}


def export(network: str, path: Path) -> None:
    """The f32 model, with an open batch."""
    import timm
    import torch

    model = timm.create_model(TIMM_NAMES[network], pretrained=True).eval()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            model,
            (torch.zeros(2, 3, SIDE, SIDE),),
            path,
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


def quantise(network: str, path: Path, operators: bool = False) -> None:
    """The QDQ form has signed activations, and a scale for each channel of the weights.

    The operator form has unsigned activations, as ONNX Runtime advises for it on x86, and one scale
    for each weight, since ONNX Runtime 1.24 fails on MobileNetV2 with one for each channel.
    """
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder) / "prepared.onnx"
        quantization.quant_pre_process(
            make(path.parent, f"{network}-f32"), prepared, skip_symbolic_shape=True
        )
        form, types = quantization.QuantFormat, quantization.QuantType
        quantization.quantize_static(
            prepared,
            path,
            Calibration(),
            quant_format=form.QOperator if operators else form.QDQ,
            activation_type=types.QUInt8 if operators else types.QInt8,
            per_channel=not operators,
        )


def download(name: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(MINILM, f"onnx/{name}.onnx"), path)


def quantise_blocks(path: Path) -> None:
    """MiniLM with 4-bit weights in blocks of 32, and f32 activations."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(str(make(path.parent, "minilm-f32")), block_size=32)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


RECIPES: dict[str, Callable[[Path], None]] = {
    **{f"{network}-f32": partial(export, network) for network in TIMM_NAMES},
    **{f"{network}-qdq": partial(quantise, network) for network in TIMM_NAMES},
    **{f"{network}-qop": partial(quantise, network, operators=True) for network in TIMM_NAMES},
    "minilm-f32": partial(download, "model"),
    "minilm-dynamic": partial(download, "model_quantized"),
    "minilm-q4": quantise_blocks,
}


def make(folder: Path, name: str) -> Path:
    """The model's file. It appears whole or not at all."""
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = folder / f"{name}.unfinished.onnx"
        RECIPES[name](unfinished)
        unfinished.replace(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description="Makes pretrained, quantised ONNX models.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {', '.join(RECIPES)}")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in RECIPES:
            parser.error(f"there is no model '{name}'; choose from {', '.join(RECIPES)}")
    for name in arguments.names or RECIPES:
        print(make(arguments.folder, name), flush=True)


if __name__ == "__main__":
    main()
