"""One forward pass in ONNX Runtime's CPU provider, as a step. It takes what inference.c takes.

With --exact, ONNX Runtime avoids the instruction whose sums saturate on x86 without VNNI, and
the script ends once it has saved the result.
"""

import argparse
from pathlib import Path

import numpy
import onnxruntime
from timing import serve

TYPES = {"tensor(float)": "float32", "tensor(int64)": "int64"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("threads", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("shape", type=int, nargs="+")
    parser.add_argument("--result", default="default", help="the name of the file for it")
    parser.add_argument("--exact", action="store_true")
    arguments = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    if arguments.exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(arguments.model, options, ["CPUExecutionProvider"])
    feeds = {
        feed.name: numpy.fromfile(arguments.folder / f"{feed.name}.bin", TYPES[feed.type]).reshape(
            arguments.shape
        )
        for feed in session.get_inputs()
    }
    outputs = [session.get_outputs()[0].name]
    session.run(outputs, feeds)[0].tofile(arguments.folder / f"{arguments.result}.bin")
    if arguments.exact:
        print("{}")
        return
    serve(lambda: float(session.run(outputs, feeds)[0].flat[0]), onnxruntime.__version__)


if __name__ == "__main__":
    main()
