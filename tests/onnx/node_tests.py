"""Runs the node tests of the installed ONNX package through `ferry run`.

    node_tests.py FERRY [FLAG...]

It takes those whose inputs and outputs are tensors of NumPy's own types. Each must pass or be
refused.
"""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
# As in ONNX's own runner.
RELATIVE_TOLERANCE = 1e-3
ABSOLUTE_TOLERANCE = 1e-7


def read_tensors(case, kind, ports):
    """None unless NumPy can save them all."""
    if not all(port.type.HasField("tensor_type") for port in ports):
        return None
    paths = (case / f"test_data_set_0/{kind}_{index}.pb" for index in range(len(ports)))
    arrays = [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]
    native = all(array.dtype.isbuiltin == 1 and array.dtype.kind in "biufc" for array in arrays)
    return arrays if native else None


def matches(got, expected):
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind in "fc":
        return np.allclose(got, expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True)
    return np.array_equal(got, expected)


def judge(case, ferry, flags, folder):
    graph = onnx.load(case / "model.onnx").graph
    inputs = read_tensors(case, "input", graph.input)
    outputs = read_tensors(case, "output", graph.output)
    if inputs is None or outputs is None:
        return "left out"
    command = [ferry, "run", case / "model.onnx", "--output-dir", folder / "out", *flags]
    for index, (port, array) in enumerate(zip(graph.input, inputs, strict=True)):
        np.save(folder / f"{index}.npy", array)
        command += ["--input", f"{port.name}={folder}/{index}.npy"]
    status = subprocess.run(command, capture_output=True, check=False).returncode
    if status != 0:
        return "refused" if status == 1 else "crashed"
    results = (np.load(folder / f"out/{index}.npy") for index in range(len(outputs)))
    return "passed" if all(map(matches, results, outputs)) else "wrong"


def main():
    ferry, *flags = sys.argv[1:]
    counts = Counter()
    for case in sorted(CASES.iterdir()):
        with tempfile.TemporaryDirectory() as folder:
            verdict = judge(case, ferry, flags, Path(folder))
        counts[verdict] += 1
        if verdict in ("wrong", "crashed"):
            print(f"{case.name}: {verdict}")
    print(f"ONNX {onnx.__version__}:", ", ".join(f"{n:,} {word}" for word, n in counts.items()))
    if counts["wrong"] or counts["crashed"] or not counts["passed"]:
        sys.exit(1)


if __name__ == "__main__":
    main()
