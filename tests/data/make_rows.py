"""Writes tests/data/rows/: small data sets as NumPy, pandas and Hugging Face's datasets save them,
and an encoder for the sentences among them. It needs those three, and onnx."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from datasets import Dataset
from onnx import TensorProto, helper, numpy_helper

FOLDER = Path(__file__).parent / "rows"
ROWS = 24


def write_arrays():
    x = np.arange(12, dtype=np.float32).reshape(4, 3) / 2
    y = np.array([2, 0, 1, 0])
    np.savez(FOLDER / "stored.npz", x=x, y=y, class_names=np.array(["a", "b", "c"]))
    np.savez_compressed(FOLDER / "compressed.npz", features=np.asfortranarray(x), labels=y)
    np.savez(FOLDER / "unnamed.npz", np.asfortranarray(x.astype(">f8")), y)
    np.savez_compressed(FOLDER / "splits.npz", x_train=x, y_train=y, x_test=-x, y_test=y[::-1])
    with zipfile.ZipFile(FOLDER / "sheet.xlsx", "w") as sheet:
        sheet.writestr("[Content_Types].xml", "<Types/>")


def write_table():
    rng = np.random.default_rng(0)
    kinds = np.arange(ROWS) % 3
    table = pd.DataFrame(
        {
            "id": [f"A-{row:03}" for row in range(ROWS)],
            "date": pd.date_range("2024-01-30", periods=ROWS),
            "mass": 3000 + 900 * kinds + rng.integers(-200, 200, ROWS),
            "wing": (0.2 - 0.01 * kinds + rng.normal(0, 0.002, ROWS)).round(4),
            "ringed": rng.integers(0, 2, ROWS).astype(bool),
            "legs": 2,
            "species": np.array(["auk", "gull", "tern"])[kinds],
        }
    )
    table.to_csv(FOLDER / "birds.csv", index=False)
    table.to_json(FOLDER / "birds.jsonl", orient="records", lines=True, date_format="iso")


def write_sentences():
    rng = np.random.default_rng(1)
    lengths = [30 if row == 7 else 2 + row * 5 % 13 for row in range(ROWS)]
    ids = [rng.integers(1 + row % 2 * 5, 7 + row % 2 * 5, lengths[row]) for row in range(ROWS)]
    columns = {
        "text": [f"sentence {row}" for row in range(ROWS)],
        "label": [row % 2 for row in range(ROWS)],
        "idx": list(range(ROWS)),
        "attention_mask": [[1] * length for length in lengths],
        "input_ids": [row.tolist() for row in ids],
    }
    Dataset.from_dict(columns).to_json(FOLDER / "sentences.jsonl")
    padded = {
        name: np.array([row + [0] * (64 - len(row)) for row in columns[name]])
        for name in ("input_ids", "attention_mask")
    }
    np.savez_compressed(FOLDER / "sentences.npz", labels=columns["label"], **padded)


def save_model(name, nodes, inputs, classes, weights, zeros=None):
    rng = np.random.default_rng(2)
    tensors = [
        numpy_helper.from_array(rng.normal(0, 0.5 * (key != zeros), shape).astype(np.float32), key)
        for key, shape in weights.items()
    ]
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", classes])
    graph = helper.make_graph(nodes, name, inputs, [logits], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7)
    onnx.checker.check_model(model)
    onnx.save(model, FOLDER / f"{name}.onnx")


def write_models():
    node = helper.make_node
    save_model(
        "birds",
        [node("Gemm", ["input", "fc.weight", "fc.bias"], ["logits"], transB=1)],
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 4])],
        3,
        {"fc.weight": (3, 4), "fc.bias": (3,)},
    )
    save_model(
        "encoder",
        [
            node("Gather", ["words.weight", "input_ids"], ["words"]),
            node("Cast", ["attention_mask"], ["real"], to=TensorProto.FLOAT),
            node("Unsqueeze", ["real"], ["mask"], axes=[2]),
            node("Mul", ["words", "mask"], ["masked"]),
            node("ReduceSum", ["masked"], ["sum"], axes=[1], keepdims=0),
            node("ReduceSum", ["mask"], ["count"], axes=[1], keepdims=0),
            node("Div", ["sum", "count"], ["mean"]),
            node("Gemm", ["mean", "fc.weight", "fc.bias"], ["logits"], transB=1),
        ],
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
            for name in ("input_ids", "attention_mask")
        ],
        2,
        {"words.weight": (12, 8), "fc.weight": (2, 8), "fc.bias": (2,)},
    )
    # It finds the ends of its rows by the token 11, and adds a branch that starts at zero.
    ends = numpy_helper.from_array(np.array(11))
    save_model(
        "finder",
        [
            node("Gather", ["words.weight", "input_ids"], ["words"]),
            node("Constant", [], ["token"], value=ends),
            node("Equal", ["input_ids", "token"], ["padding"]),
            node("Not", ["padding"], ["kept"]),
            node("Cast", ["kept"], ["real"], to=TensorProto.FLOAT),
            node("Unsqueeze", ["real"], ["mask"], axes=[2]),
            node("Mul", ["words", "mask"], ["masked"]),
            node("ReduceSum", ["masked"], ["sum"], axes=[1], keepdims=0),
            node("ReduceMean", ["words"], ["mean"], axes=[1], keepdims=0),
            node("MatMul", ["mean", "branch.weight"], ["branch"]),
            node("Add", ["sum", "branch"], ["both"]),
            node("Gemm", ["both", "fc.weight", "fc.bias"], ["logits"], transB=1),
        ],
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "length"])],
        2,
        {"words.weight": (12, 8), "branch.weight": (8, 8), "fc.weight": (2, 8), "fc.bias": (2,)},
        zeros="branch.weight",
    )


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_arrays()
    write_table()
    write_sentences()
    write_models()
