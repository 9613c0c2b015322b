"""Writes a folder of JPEG files, with a subfolder for each class, for those who have none at hand.

    python bench/photo_folder.py FOLDER [--count N] [--classes N]

They are pictures from Debian's dataset-fashion-mnist, enlarged to the size of ImageNet's photos,
tinted, and given grain, so that they do not compress to nothing. It needs Pillow and NumPy.
"""

import argparse
import gzip
from pathlib import Path

import numpy
from PIL import Image

FASHION = Path("/usr/share/datasets/fashion-mnist")
NAMES = "t-shirt trousers pullover dress coat sandal shirt sneaker bag boot".split()
WIDTH, HEIGHT = 500, 375


def write_photos(folder: Path, count: int, classes: int = len(NAMES), part: str = "train") -> None:
    """`part` is "train" or "t10k", which share no picture."""
    with gzip.open(FASHION / f"{part}-labels-idx1-ubyte.gz") as file:
        labels = numpy.frombuffer(file.read(), numpy.uint8, offset=8)
    rows = numpy.flatnonzero(labels < classes)[:count]
    with gzip.open(FASHION / f"{part}-images-idx3-ubyte.gz") as file:
        pictures = numpy.frombuffer(file.read(16 + (rows[-1] + 1) * 784), numpy.uint8, offset=16)
    random = numpy.random.default_rng(0)
    grain = random.normal(0, 12, (2 * HEIGHT, WIDTH, 3)).astype(numpy.float32)
    for row in rows:
        small = numpy.pad(pictures.reshape(-1, 28, 28)[row], ((1, 1), (6, 6)))
        light, dark = random.uniform(140, 255, 3), random.uniform(0, 90, 3)
        tinted = (dark + small[..., None] / 255 * (light - dark)).astype(numpy.uint8)
        large = Image.fromarray(tinted).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
        pixels = numpy.asarray(large) + grain[random.integers(HEIGHT) :][:HEIGHT]
        path = folder / NAMES[labels[row]] / f"{row}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(numpy.uint8)).save(path, quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a folder of JPEG files to train on.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--classes", type=int, default=3, choices=range(2, len(NAMES) + 1))
    arguments = parser.parse_args()
    write_photos(arguments.folder, arguments.count, arguments.classes)


if __name__ == "__main__":
    main()
