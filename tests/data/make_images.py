"""Writes the fixtures of tests/test_images.c and test_photos.sh: images as programs save them,
what torchvision makes of each, and two small models.

Run it from the project's root. It needs torchvision and onnx.
"""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image, ImageOps
from torchvision import transforms

FOLDER = Path("tests/data/images")
RESULTS = Path("tests/data/photos")
ADAM7 = [
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
]
RANDOM = np.random.default_rng(0)


def picture(width: int = 37, height: int = 26) -> Image.Image:
    """Blocks of strong colours, whose edges make a bicubic filter overshoot."""
    blocks = RANDOM.choice([0, 40, 200, 255], (height // 4 + 1, width // 4 + 1, 3))
    return Image.fromarray(blocks.repeat(4, 0).repeat(4, 1)[:height, :width].astype(np.uint8))


def saved(image: Image.Image, form: str, **options) -> bytes:
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def exif(orientation: int, endian: str = ">") -> bytes:
    tags = Image.Exif()
    tags.endian = endian
    tags[0x10F] = "a camera"
    tags[0x112] = orientation
    return tags.tobytes()


def chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(pixels: np.ndarray, interlaced: bool = False, after: bytes = b"") -> bytes:
    """The kinds that Pillow reads, but does not write."""
    height, width, channels = pixels.shape
    passes = (
        [pixels[y::down, x::across] for x, y, across, down in ADAM7] if interlaced else [pixels]
    )
    rows = b"".join(b"\0" + row.tobytes() for part in passes if part.size for row in part)
    kind = {1: 0, 3: 2, 4: 6}[channels]
    header = struct.pack(">IIBBBBB", width, height, 8 * pixels.itemsize, kind, 0, 0, interlaced)
    body = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + after
    return b"\x89PNG\r\n\x1a\n" + body + chunk(b"IEND", b"")


def deep(channels: int) -> np.ndarray:
    high = np.asarray(picture().convert("RGBA"))[:, :, :channels].astype(int)
    return (high * 256 + 200).astype(">u2")


def with_alpha() -> Image.Image:
    image = picture()
    image.putalpha(picture().convert("L"))
    return image


FILES = {
    "alpha.png": saved(with_alpha(), "PNG"),
    "animated.png": saved(picture(), "PNG", save_all=True, append_images=[picture()]),
    "baseline.JPG": saved(picture(), "JPEG"),
    "cmyk.jpg": saved(Image.frombytes("CMYK", (37, 26), with_alpha().tobytes()), "JPEG"),
    "deep_alpha.png": png(deep(4)),
    "deep_grey.png": png(deep(1)),
    "exif_after_pixels.png": png(np.asarray(picture()), after=chunk(b"eXIf", exif(8)[6:])),
    "exif_little_endian.png": saved(picture(), "PNG", exif=exif(6, "<")),
    "exif_malformed.jpg": saved(picture(), "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xf0"),
    "full_chroma.jpeg": saved(picture(), "JPEG", subsampling=0, restart_marker_blocks=2),
    "grey.jpg": saved(picture().convert("L"), "JPEG"),
    "grey_alpha.PNG": saved(with_alpha().convert("LA"), "PNG"),
    "interlaced.png": png(np.asarray(picture()), interlaced=True),
    "jpeg_named.png": saved(picture(), "JPEG"),
    "large.png": saved(picture(101, 150), "PNG"),
    "no_extension": saved(picture(), "JPEG") + b"what a phone appends, such as a film",
    "one_bit.png": saved(picture().convert("1"), "PNG"),
    "one_pixel.png": saved(picture(1, 1), "PNG"),
    "palette.png": saved(picture().quantize(16), "PNG", transparency=3, bits=4),
    "progressive.jpg": saved(picture(), "JPEG", progressive=True),
    "small.png": saved(picture(5, 9), "PNG"),
    "strip.png": saved(picture(300, 2), "PNG"),
    **{f"turned_{turn}.jpg": saved(picture(), "JPEG", exif=exif(turn)) for turn in range(1, 9)},
}


def upright(name: str, mode: str) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(FOLDER / name))
    if image.mode == "I;16":  # which Pillow would clip to white, and not scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB").convert(mode)


def write_results(name: str, mode: str, resize: int, crop: tuple[int, int], kind: str) -> None:
    steps = [
        transforms.Resize(resize, transforms.InterpolationMode(kind)),
        transforms.CenterCrop(crop),
    ]
    results = [transforms.Compose(steps)(upright(file, mode)) for file in sorted(FILES)]
    np.save(RESULTS / f"{name}.npy", np.stack(results))


def write_model(
    name: str, shape: list, nodes: list, weights: dict, result: list, kind: int
) -> None:
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info("image", kind, shape)],
        [helper.make_tensor_value_info("result", kind, result)],
        [numpy_helper.from_array(value.astype(np.float32), key) for key, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"author": "kept"})
    onnx.save(model, RESULTS / f"{name}.onnx")


def write_classifier(name: str, sides: list) -> None:
    nodes = [
        helper.make_node("Conv", ["image", "conv.weight"], ["maps"]),
        helper.make_node("Relu", ["maps"], ["active"]),
        helper.make_node("GlobalAveragePool", ["active"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "head.weight", "head.bias"], ["result"], transB=1),
    ]
    weights = {
        "conv.weight": RANDOM.normal(0, 0.3, (16, 3, 3, 3)),
        "head.weight": RANDOM.normal(0, 0.3, (5, 16)),
        "head.bias": np.zeros(5),
    }
    write_model(name, ["batch", 3, *sides], nodes, weights, ["batch", 5], onnx.TensorProto.FLOAT)


FOLDER.mkdir(exist_ok=True)
RESULTS.mkdir(exist_ok=True)
for file, content in FILES.items():
    (FOLDER / file).write_bytes(content)
Image.new("L", (2400, 2400), 128).save(RESULTS / "large_progressive.jpg", progressive=True)
write_results("bilinear", "RGB", 12, (12, 12), "bilinear")
write_results("bicubic", "RGB", 15, (10, 12), "bicubic")
write_results("grey", "L", 12, (12, 12), "bilinear")
for model_name, channels in (("colour", 3), ("mono", 1)):
    sides = ["batch", "height", "width", channels]
    identity = [helper.make_node("Identity", ["image"], ["result"])]
    write_model(model_name, sides, identity, {}, sides, onnx.TensorProto.UINT8)
write_classifier("fixed", [12, 12])
write_classifier("open", ["height", "width"])
