"""Writes custom/: models with nodes of the domain com.example. Needs onnx."""

from pathlib import Path

import onnx
import onnx.parser

HEADER = '<ir_version: 10, opset_import: ["" : 18, "com.example" : 1]>\n'
SKIP = """skip (float[BATCH,3] x) => (float[BATCH,3] y)
<float[3,3] w = {0.5,-1,0.25,1,0.75,-0.5,-0.25,0.5,1}> {
    h = MatMul(x, w)
    y = ADD(h, x)
}"""
MODELS = {
    "skip": SKIP.replace("ADD", "com.example.AddCustom").replace("BATCH", "N"),
    "skip_fixed": SKIP.replace("ADD", "com.example.AddCustom").replace("BATCH", "2"),
    "skip_plain": SKIP.replace("ADD", "Add").replace("BATCH", "N"),
    "blend": """blend (float[N,3] x) => (float[N,3] y) {
        a, sum = com.example.Blend<rate = 2.0>(x, x)
        b = com.example.Blend(a, x)
        y = Add(b, sum)
    }""",
}


def main() -> None:
    folder = Path(__file__).parent / "custom"
    folder.mkdir(exist_ok=True)
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
