"""Writes the data files that the tests read and the fuzzers start from, with NumPy and safetensors.

Run it from the project's root. Every seed holds 0, 1, 2, ... in row-major order.

version1.safetensors is never made again: it stands for the checkpoints that users have. It came
from the flags that tests/test_command.c resumes it with, and `--steps 4`.
"""

import gzip
import struct
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

SEEDS = Path("tests/fuzz")
COUNTING = np.arange(24).reshape(2, 3, 4)


def idx(code: int, dtype: str) -> bytes:
    header = struct.pack(">HBB3I", 0, code, COUNTING.ndim, *COUNTING.shape)
    return header + COUNTING.astype(dtype).tobytes()


def write_npy() -> None:
    folder = SEEDS / "npy"
    np.save(folder / "f4.npy", COUNTING.astype("<f4"))
    np.save(folder / "f2_big.npy", COUNTING.astype(">f2"))
    np.save(folder / "u2_big.npy", COUNTING.astype(">u2"))
    np.save(folder / "c16_big.npy", COUNTING.astype(">c16"))
    np.save(folder / "i8_fortran.npy", np.asfortranarray(COUNTING.astype("<i8")))
    np.save(folder / "f8_big_fortran.npy", np.asfortranarray(COUNTING.astype(">f8")))
    with (folder / "u1_version3.npy").open("wb") as file:
        np.lib.format.write_array(file, COUNTING.astype("u1"), version=(3, 0))
    np.save(folder / "words.npy", np.array(["cat", "dog"]))
    np.save(folder / "records.npy", np.zeros(2, dtype=[("x", "<f4"), ("y", "<i8")]))


def write_divnet_data() -> None:
    generator = np.random.default_rng(0)
    np.save("tests/data/divnet_a.npy", generator.uniform(1, 2, (10, 32)).astype("<f2"))
    np.save("tests/data/divnet_d.npy", generator.uniform(1, 2, (10, 32)).astype("<f2"))
    np.save("tests/data/divnet_y.npy", generator.integers(2, size=10, dtype="u1"))


def main() -> None:
    write_npy()
    write_divnet_data()
    for name, code, dtype in [("u1", 0x08, "u1"), ("i2", 0x0B, ">i2"), ("f8", 0x0E, ">f8")]:
        (SEEDS / "idx" / f"{name}.idx").write_bytes(idx(code, dtype))
    plain = idx(0x08, "u1")
    members = gzip.compress(plain[:10], mtime=0) + gzip.compress(plain[10:], mtime=0)
    (SEEDS / "gzip/two_members.idx.gz").write_bytes(members)
    array = (SEEDS / "npy/i8_fortran.npy").read_bytes()
    (SEEDS / "gzip/stored.npy.gz").write_bytes(gzip.compress(array, compresslevel=0, mtime=0))
    (SEEDS / "gzip/table.csv.gz").write_bytes(gzip.compress(b"a,b\n0,1\n2,3\n", mtime=0))
    weights = {
        "layer.weight": np.arange(6, dtype="<f2").reshape(2, 3),
        "layer.bias": np.arange(5, dtype="<f4"),
        "unused": np.arange(2, dtype="<i8"),
    }
    save_file(weights, SEEDS / "safetensors/python.safetensors", metadata={"by": "Python"})


if __name__ == "__main__":
    main()
