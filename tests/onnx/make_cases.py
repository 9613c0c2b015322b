"""Writes cases/, refused/ and tuning/ from the models in cases.txt. Needs onnx and onnxruntime.

Each model there starts with a line `== NAME OPSET`, and is in ONNX's text syntax.

A model whose name has a folder is written as it is. Any other has one input, x, and is
written once for each exported batch, which replaces `#`. Unused initializers hold a sample of x
with more rows, and the outputs that ONNX Runtime gives for it, one exported batch at a time.
An initializer whose values are `{?}` gets random ones, `{+}` gets small scales, and `{#:1,2}`
repeats them for each row. Values of 4 bits are given as their bytes.
The nodes of the case "unsorted" are written in reverse order. ONNX Runtime has some of its own ops
only for a GPU, and lacks Erfc, so a function of the domain stand_in computes in such an op's place.
"""

import math
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from numpy.typing import NDArray

ROWS = 3
MICROSOFT = "com.microsoft"
FOLDER = Path(__file__).parent


def parse(text: str, opset: str, batch: int) -> onnx.ModelProto:
    random = np.random.default_rng(0)

    def fill(match: re.Match[str]) -> str:
        kind = match[2]
        count = math.prod(int(length) for length in match[3].split(","))
        if "int" in kind:
            # ONNX Runtime's sums of u8 by i8 saturate on AVX2, unless the i8 have only 7 bits.
            first, end = (-64, 64) if kind in ("int8", "int32") else (0, 256)
            numbers = random.integers(first, end, (count + 1) // 2 if "4" in kind else count)
            return f"{match[1]}{{{','.join(map(str, numbers))}}}"
        low, high, digits = (0.002, 0.01, 5) if match[4] == "+" else (-1, 1, 2)
        words = (f"{number:.{digits}f}" for number in random.uniform(low, high, count))
        return f"{match[1]}{{{','.join(words)}}}"

    text = re.sub(r"\{#:(.*?)\}", lambda match: f"{{{','.join([match[1]] * batch)}}}", text)
    text = re.sub(r"#\*(\d+)", lambda match: str(batch * int(match[1])), text).replace(
        "#", str(batch)
    )
    text = re.sub(r"((\w+)\[([\d,]+)\] [\w.]+ = )\{([?+])\}", fill, text)
    others = "".join(f', "{name}" : 1' for name in (MICROSOFT, "stand_in") if f"{name}." in text)
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1{others}]>\n{text}'
    )


def run_in_pieces(
    model: onnx.ModelProto, x: NDArray[np.float32], batch: int
) -> list[NDArray[np.float32]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    padded = np.concatenate([x, x])
    pieces = [
        session.run(None, {"x": padded[start : start + batch]}) for start in range(0, ROWS, batch)
    ]
    return [np.concatenate(parts)[:ROWS].astype(np.float32) for parts in zip(*pieces, strict=True)]


def add_sample(model: onnx.ModelProto, batch: int) -> None:
    row_shape = [
        dimension.dim_value for dimension in model.graph.input[0].type.tensor_type.shape.dim[1:]
    ]
    x = np.random.default_rng(1).normal(size=[ROWS, *row_shape]).astype(np.float32)
    expected = {
        f"expected.{index}": output for index, output in enumerate(run_in_pieces(model, x, batch))
    }
    for name, array in {"sample": x, **expected}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))


def reverse_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> None:
    graph.node.reverse()
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                reverse_nodes(attribute.g)


def replace_stand_ins(model: onnx.ModelProto) -> None:
    for part in (*model.graph.node, *model.opset_import):
        if part.domain == "stand_in":
            part.domain = MICROSOFT
            model.ClearField("functions")
    for node in model.graph.node:
        if node.op_type == "Erfc":
            node.ClearField("domain")


def mark_buffers(model: onnx.ModelProto) -> None:
    model.producer_name = "pytorch"
    for tensor in model.graph.initializer:
        tensor.metadata_props.add(key="ferry.role", value="buffer")


def main() -> None:
    sections = re.split(
        r"^== (\S+) (\d+)\n", (FOLDER / "cases.txt").read_text(), flags=re.MULTILINE
    )[1:]
    for name, opset, text in zip(sections[::3], sections[1::3], sections[2::3], strict=True):
        if "/" in name:
            model = parse(text, opset, 2)
            if name == "tuning/buffers":
                mark_buffers(model)
            onnx.save(model, FOLDER / f"{name}.onnx")
            continue
        for batch in (1, 2):
            model = parse(text, opset, batch)
            add_sample(model, batch)
            replace_stand_ins(model)
            if name == "unsorted":
                for graph in (model.graph, *model.functions):
                    reverse_nodes(graph)
            onnx.save(model, FOLDER / "cases" / f"{name}.{batch}.onnx")


if __name__ == "__main__":
    main()
