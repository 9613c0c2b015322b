"""Runs the command on Qualcomm's compiler for its Hexagon NPU, and on its emulator.

usage: qnn.py FERRY PROVIDER_LIBRARY MODEL_FOLDER

Nothing here runs on an NPU, so nothing is timed.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import onnx.parser

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))
import quantised_models

FERRY, LIBRARY, MODELS = (Path(word).resolve() for word in sys.argv[1:])
PROVIDER = ("--device-option", f"ort.provider_library={LIBRARY}")
ON_QNN = ("--devices", "ort,cpu", *PROVIDER)
IMAGES = 8


def ferry(*words, **environment):
    """The result, which must be all of the standard output."""
    command = [str(word) for word in (FERRY, *words, "--json")]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=False
    )
    assert done.returncode == 0, f"{' '.join(command)}\n{done.stdout}\n{done.stderr}"
    return json.loads(done.stdout)


def distance(result, expected):
    return numpy.abs(numpy.subtract(result["losses"], expected["losses"])).max()


def devices_of(plan, *ops):
    return [op["device"] for op in plan["ops"] if op["op"] in ops]


def check_the_device():
    (device,) = (one for one in ferry("devices", *PROVIDER)["devices"] if one["name"] == "ort")
    assert device["simulated"] and "emulat" in device["description"], device
    plan = ferry("plan", "divnet", "--devices", "npu,cpu", *PROVIDER)
    assert [one["name"] for one in plan["devices"]] == ["cpu"], "it was taken for hardware"
    words = subprocess.check_output([FERRY, "plan", "divnet", *ON_QNN], stderr=subprocess.DEVNULL)
    assert b"ort (emulated)" in words and b"simulated" not in words
    return device["description"]


def check_divnet_with_momentum_barred():
    job = ("divnet", "--steps", 20)
    half = (*ON_QNN, "--precision", "f16")
    barred = {"CUSTOM_DEVICE_BLACK_LIST": "momentum"}
    plan = ferry("plan", "divnet", *half, **barred)
    assert set(devices_of(plan, "matmul")) == {"ort"}
    assert set(devices_of(plan, "momentum")) == {"cpu"}
    result = ferry("train", *job, *half, **barred)
    assert result["devices"][0]["simulated"] and not result["skipped_steps"]
    apart = distance(result, ferry("train", *job, "--devices", "cpu"))
    assert apart < 1e-3, apart
    return f"20 losses within {apart:.1e} of the CPU's"


def check_conformance():
    """`ferry conform ort` takes minutes. These are the ops in which it has found faults."""
    cases = ("relu [*", "softmax [*nan", "sum [67,19] *", "sum [300007]*", "sigmoid [*long")
    cases += ("*; less *", "conv [2,5,6,5] *nan", "quantized_*constants")
    result = ferry("conform", "ort", *PROVIDER, *(f"--case={case}" for case in cases))
    passed = {subject["name"] for subject in result["subjects"] if subject["passed"]}
    wanted = {"relu", "conv", "quantized_conv", "quantized_matmul", "quantized_add"}
    assert wanted <= passed, wanted - passed
    return f"{result['passed']} passed, {result['skipped']} declined"


DENSE_LAYER = """<ir_version: 9, opset_import: ["": 18]>
dense (int8[4, 5, 32] x, int8[4, 5, 64] skip) => (int8[4, 5, 64] y)
<float scale = {0.02}, int8 zero = {3}> {
    real_x = DequantizeLinear(x, scale, zero)
    real_w = DequantizeLinear<axis = 1>(w, scales, zeros)
    product = MatMul(real_x, real_w)
    levels = QuantizeLinear(product, scale, zero)
    rounded = DequantizeLinear(levels, scale, zero)
    real_skip = DequantizeLinear(skip, scale, zero)
    sum = Add(rounded, real_skip)
    y = QuantizeLinear(sum, scale, zero)
}"""


def check_dense_layer_on_sequences():
    """As a Gemm between Reshapes, the compiler scrambles it."""
    random = numpy.random.default_rng(0)
    model = onnx.parser.parse_model(DENSE_LAYER)
    for name, array in {
        "w": random.integers(-127, 128, (32, 64), numpy.int8),
        "scales": random.uniform(0.001, 0.002, 64).astype(numpy.float32),
        "zeros": numpy.zeros(64, numpy.int8),
    }.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, "dense.onnx")
    numpy.save("x.npy", random.integers(-60, 60, (4, 5, 32), numpy.int8))
    numpy.save("skip.npy", random.integers(-20, 20, (4, 5, 64), numpy.int8))
    job = ("run", "dense.onnx", "--input", "x=x.npy", "--input", "skip=skip.npy")
    ferry(*job, *ON_QNN, "--strict", "--output-dir", "qnn")
    ferry(*job, "--devices", "cpu", "--output-dir", "cpu")
    apart = numpy.abs(numpy.load("qnn/0.npy").astype(int) - numpy.load("cpu/0.npy")).max()
    assert apart <= 2, apart
    return f"levels within {apart} of the CPU's"


def compiled_graphs():
    """The cache's large entries, each with its inode, which only a new compile changes."""
    entries = Path("ferry/graphs").iterdir()
    return {entry: entry.stat().st_ino for entry in entries if entry.stat().st_size > 1 << 20}


def check_mobilenet():
    model = quantised_models.make(MODELS, "mobilenetv2-qdq")
    numpy.save("images.npy", quantised_models.pictures(IMAGES))
    with gzip.open(quantised_models.FASHION / "train-labels-idx1-ubyte.gz") as file:
        labels = numpy.frombuffer(file.read(8 + IMAGES), numpy.uint8, offset=8)
    numpy.save("labels.npy", labels.astype(numpy.int64))
    job = (model, "--data", "images.npy", "--labels", "labels.npy", "--classes", 10, "--batch", 2)

    plan = ferry("plan", *job, *ON_QNN)
    backbone = [op for op in plan["ops"] if op["op"].startswith("quantized_")]
    assert devices_of(plan, "quantized_conv") == 52 * ["ort"]
    assert len({op["region"] for op in backbone}) == 1, "the backbone is not one graph"
    assert set(devices_of(plan, "matmul", "adam")) == {"cpu"}

    compiled = compiled_graphs()
    result = ferry("train", *job, *ON_QNN, "--epochs", 3)
    assert compiled and compiled_graphs() == compiled, "it was compiled again"
    expected = ferry("train", *job, "--devices", "cpu", "--epochs", 3)
    assert distance(result, expected) < 0.03, (result["losses"], expected["losses"])
    assert sum(result["losses"][-4:]) < 0.8 * sum(result["losses"][:4]), result["losses"]

    for entry in compiled:
        damaged = bytearray(entry.read_bytes())
        damaged[len(damaged) // 4] ^= 1
        entry.write_bytes(damaged)
    again = ferry("train", *job, *ON_QNN, "--steps", 1)
    assert again["losses"] == result["losses"][:1]
    assert compiled_graphs().keys() == compiled.keys() and compiled_graphs() != compiled
    return f"12 losses within {distance(result, expected):.1e} of the CPU's"


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        models_cache = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
        os.environ.setdefault("HF_HOME", f"{models_cache}/huggingface")
        os.environ["XDG_CACHE_HOME"] = folder
        for check in (
            check_the_device,
            check_divnet_with_momentum_barred,
            check_conformance,
            check_dense_layer_on_sequences,
            check_mobilenet,
        ):
            name = check.__name__.removeprefix("check_").replace("_", " ")
            print(f"qnn (emulated), {name}: {check()}", flush=True)


if __name__ == "__main__":
    main()
