"""Times compiling a training step for residual MLPs of 1,000 and 10,000 ONNX nodes.

usage: compile_time.py FERRY

Each line is the best of three runs of `ferry bench`, which also loads the file and runs steps.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 16
PLACEMENTS = {
    "cpu": ["--devices", "cpu"],
    "simnpu, adam barred": ["--devices", "simnpu,cpu", "--black-list", "adam"],
}


def chain(node_count: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for block in range(node_count // 4):
        for name, shape in ((f"w{block}", (WIDTH, WIDTH)), (f"b{block}", (WIDTH,))):
            weights.append(
                numpy_helper.from_array(random.normal(0, 0.01, shape).astype(np.float32), name)
            )
        nodes += [
            helper.make_node("MatMul", [f"x{block}", f"w{block}"], [f"product{block}"]),
            helper.make_node("Add", [f"product{block}", f"b{block}"], [f"sum{block}"]),
            helper.make_node("Relu", [f"sum{block}"], [f"relu{block}"]),
            helper.make_node("Add", [f"x{block}", f"relu{block}"], [f"x{block + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [8, WIDTH])
        for i in (0, node_count // 4)
    )
    return helper.make_model(helper.make_graph(nodes, "chain", [first], [last], weights))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.onnx")
        for node_count in (1000, 10000):
            onnx.save(chain(node_count), path)
            for name, flags in PLACEMENTS.items():
                command = [sys.argv[1], "bench", str(path), "--seconds", "0.01", "--json", *flags]
                runs = []
                for _ in range(3):
                    began = time.perf_counter()
                    result = json.loads(
                        subprocess.run(command, capture_output=True, check=True).stdout
                    )
                    runs.append((result["compile_ms"], 1000 * (time.perf_counter() - began)))
                compiling, whole = min(runs)
                print(
                    f"{node_count:6} nodes, {name:20} compile {compiling:7.1f} ms,",
                    f"whole process {whole:7.1f} ms",
                )


if __name__ == "__main__":
    main()
