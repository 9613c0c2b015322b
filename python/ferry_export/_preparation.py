"""Writes into an exported file how a pretrained model's images are prepared, where it says so."""

import json
import math

import onnx
from torch import nn


def describe_images(file: onnx.ModelProto, model: nn.Module) -> None:
    """Takes it from `pretrained_cfg`, which timm's models have."""
    config = getattr(model, "pretrained_cfg", None)
    if not isinstance(config, dict) or len(file.graph.input) != 1:
        return
    image = file.graph.input[0]
    shape = [dim.dim_value for dim in image.type.tensor_type.shape.dim]
    mean, deviation = config.get("mean", ()), config.get("std", ())
    if len(shape) != 4 or not shape[1] == len(mean) == len(deviation):
        return
    height, width = shape[2:]
    preparation = {
        "height": height,
        "width": width,
        "resize": math.floor(min(height, width) / min(config.get("crop_pct") or 1, 1)),
        "interpolation": "bicubic" if config.get("interpolation") == "bicubic" else "bilinear",
        "bytes": True,
        "pixels": True,
        "mean": list(mean),
        "std": list(deviation),
    }
    file.metadata_props.add(key="ferry.preparation", value=json.dumps({image.name: preparation}))
