"""Ferry's adapters beside PEFT, llama.cpp and ONNX Runtime. `make test-peft` runs it.

FERRY and LLAMA_LOSS name the programs. MODEL names a real model's folder, to check that too.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import peft
import torch
import transformers
from gguf_files import write_gguf
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

DATA = Path("tests/data/language")
TOLERANCE = 2e-4


def run(*words, text=None):
    done = subprocess.run([str(word) for word in words], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def train(model, *flags):
    usual = ["--devices", "cpu", "--threads", 1, "--no-shuffle", "--json"]
    return json.loads(run(os.environ["FERRY"], "train", model, *usual, *flags))


def with_random_adapters(model, deviation=0.1, **settings):
    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(**settings))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(0, deviation)
    return model


def losses_in_training(model, loss, optimizer, steps=3):
    found = []
    for _ in range(steps):
        optimizer.zero_grad()
        value = loss(model)
        value.backward()
        optimizer.step()
        found.append(value.item())
    return found


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        warnings.simplefilter("ignore")

    def assert_alike(self, ours, theirs, what, tolerance=TOLERANCE):
        gap = np.abs(np.subtract(ours, theirs)).max()
        if os.environ.get("MODEL"):
            print(f"{what}: {gap:.1e}", file=sys.__stdout__, flush=True)
        self.assertLess(gap, tolerance, f"{what}: {ours} and {theirs}")


class LanguageModels(Case):
    def use(self, model, rows):
        self.model, self.rows = model, rows
        self.data = self.folder / "rows.jsonl"
        self.data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        write_gguf(self.base(), self.folder / "base.gguf", "F32")

    def use_tiny(self, name):
        self.use(DATA / name, list(map(json.loads, (DATA / "rows.jsonl").read_text().splitlines())))

    def base(self):
        return transformers.AutoModelForCausalLM.from_pretrained(self.model, dtype=torch.float32)

    def loss(self, model):
        def padded(key, padding):
            lists = [torch.tensor(row.get(key, row["input_ids"])) for row in self.rows]
            return torch.nn.utils.rnn.pad_sequence(lists, batch_first=True, padding_value=padding)

        return model(input_ids=padded("input_ids", 0), labels=padded("labels", -100)).loss

    def train(self, model, *flags):
        data = ["--data", self.data, "--test-data", self.data, "--batch", len(self.rows)]
        return train(model, *data, *flags)

    def check_peft_loads(self, folder, expected):
        with warnings.catch_warnings(), torch.no_grad():
            warnings.filterwarnings("error", ".*(missing|Unexpected keyword).*")
            loaded = peft.PeftModel.from_pretrained(self.base(), folder)
            self.assert_alike(expected, self.loss(loaded).item(), "scored by PEFT")

    def check_llama_cpp_loads(self, folder, expected):
        base, adapter = self.folder / "base.gguf", self.folder / "adapter.gguf"
        ours = self.train(base, "--weights", folder, "--steps", 0, "--output", adapter)
        self.assert_alike(expected, ours["test_loss"], "scored on the GGUF file")
        lines = (
            [len(row["input_ids"]), *row["input_ids"], *row.get("labels", row["input_ids"])]
            for row in self.rows
        )
        text = "\n".join(" ".join(map(str, line)) for line in lines)
        theirs = float(run(os.environ["LLAMA_LOSS"], base, adapter, text=text))
        self.assert_alike(expected, theirs, "scored by llama.cpp")

    def check_goes_on_from(self, model, rate=0.003, gguf=True):
        start, end = self.folder / "start", self.folder / "end"
        model.save_pretrained(start)
        flags = ["--weights", start, "--output", end, "--steps", 3, "--lr", rate]
        ours = self.train(self.model, *flags, "--optimizer", "adamw", "--weight-decay", 0.01)
        theirs = losses_in_training(model, self.loss, torch.optim.AdamW(model.parameters(), rate))
        self.assert_alike(ours["losses"], theirs, "three steps beside PEFT")
        self.assert_alike(ours["initial_test_loss"], theirs[0], "before training")
        self.assertLess(ours["test_loss"], theirs[0] - 100 * TOLERANCE)
        self.check_peft_loads(end, ours["test_loss"])
        if gguf:
            self.check_llama_cpp_loads(end, ours["test_loss"])

    def test_settings(self):
        every = {"target_modules": "all-linear", "r": 4}
        patterns = {
            "rank_pattern": {"q_proj": 2, r"layers\.0\..*_proj": 3},
            "alpha_pattern": {"^model.layers.0.mlp.up_proj": 0.7, "k_proj": 20},
        }
        blocks = {"target_modules": ["q_proj", "k_proj", "model.layers.0.mlp.up_proj"]}
        for name, settings in [
            ("llama", every),
            ("qwen2", every),
            ("llama", {}),
            ("llama", every | patterns | {"use_rslora": True}),
            ("llama", blocks | {"layers_to_transform": 1}),
            ("llama", blocks | {"layers_to_transform": [0], "layers_pattern": "layers"}),
            (
                "llama",
                {"target_modules": r".*\d\.mlp\..*_proj", "exclude_modules": r".*1.mlp.up_proj"},
            ),
            ("qwen2", {"target_modules": ["lm_head", "o_proj"], "init_lora_weights": "gaussian"}),
        ]:
            with self.subTest(name=name, **settings):
                self.use_tiny(name)
                self.check_goes_on_from(with_random_adapters(self.base(), **settings))

    def test_an_adapter_on_a_tied_output_layer(self):
        self.use_tiny("llama")
        model = with_random_adapters(self.base(), target_modules=["lm_head"])
        self.check_goes_on_from(model, gguf=False)

    def test_fresh_adapters(self):
        self.use_tiny("llama")
        out = self.folder / "out"
        for flags in ([], ["--lora-alpha", 2.5, "--lora-on", "k_proj,*.1.mlp.*"]):
            ours = self.train(self.model, "--lora", 3, *flags, "--steps", 40, "--output", out)
            self.assert_alike(ours["losses"][0], self.loss(self.base()).item(), "at the start")
            self.assertLess(ours["test_loss"], ours["losses"][0] - 0.1)
            self.check_peft_loads(out, ours["test_loss"])
            self.check_llama_cpp_loads(out, ours["test_loss"])

    @unittest.skipUnless(os.environ.get("MODEL"), "MODEL names no real model")
    def test_real_model(self):
        model = Path(os.environ["MODEL"])
        ids = transformers.AutoTokenizer.from_pretrained(model)(Path("LICENSE").read_text())
        self.use(model, [{"input_ids": ids.input_ids[a:b]} for a, b in ((0, 96), (96, 160))])
        settings = {"target_modules": "all-linear", "r": 8, "lora_alpha": 16}
        self.check_goes_on_from(with_random_adapters(self.base(), 0.01, **settings), 1e-4)


class Network(torch.nn.Module):
    """With a product of matrices, products of tensors, a layer used twice and one with no bias."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.body = torch.nn.Sequential(
            torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 32, bias=False)
        )
        self.twice = torch.nn.Linear(32, 32)
        self.pooled = torch.nn.Linear(32, 32)
        self.head = torch.nn.Linear(32, 5)

    def forward(self, x):
        x = self.twice(torch.tanh(self.twice(x + self.body(x))))
        return self.head(torch.nn.functional.leaky_relu(self.pooled(x.mean(1)), 0.3))


class OnnxModels(Case):
    LAYERS = ["body.0", "body.2", "twice", "pooled"]

    def setUp(self):
        super().setUp()
        random = np.random.default_rng(0)
        self.x, self.y = random.normal(size=(16, 3, 32)).astype("f"), np.arange(16) % 5
        np.save(self.folder / "x.npy", self.x)
        np.save(self.folder / "y.npy", self.y)

    def export(self, dynamo=False, dtype=torch.float32):
        path = self.folder / "model.onnx"
        example = (torch.tensor(self.x, dtype=dtype),)
        options = {"input_names": ["x"], "dynamo": dynamo, "external_data": False, "verbose": False}
        torch.onnx.export(Network().eval().to(dtype), example, path, **options)
        return path

    def train(self, model, *flags):
        x, y = self.folder / "x.npy", self.folder / "y.npy"
        data = ["--data", x, "--labels", y, "--test-data", x, "--test-labels", y]
        return train(model, *data, "--lr", 0.01, *flags)

    def loss(self, logits):
        return torch.nn.functional.cross_entropy(logits.float(), torch.tensor(self.y))

    def runtime_loss(self, path, dtype="f"):
        onnx.checker.check_model(path)
        session = onnxruntime.InferenceSession(path)
        return self.loss(torch.tensor(session.run(None, {"x": self.x.astype(dtype)})[0])).item()

    def optimised(self, path):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(self.folder / "optimised.onnx")
        onnxruntime.InferenceSession(path, options)
        return Path(options.optimized_model_filepath)

    def test_losses_are_those_of_peft(self):
        start, end, saved = self.folder / "start", self.folder / "end", self.folder / "saved.onnx"
        x = torch.tensor(self.x)
        model = with_random_adapters(Network(), target_modules=self.LAYERS, r=2)
        model.save_pretrained(start)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        theirs = losses_in_training(model, lambda model: self.loss(model(x)), optimizer, 4)
        for dynamo in (False, True):
            with self.subTest(dynamo=dynamo):
                path = self.export(dynamo)
                for output in (end, saved):
                    ours = self.train(path, "--weights", start, "--steps", 3, "--output", output)
                    self.assert_alike([*ours["losses"], ours["test_loss"]], theirs, "beside PEFT")
                self.assert_alike(self.runtime_loss(saved), theirs[3], "scored by ONNX Runtime")
                loaded = peft.PeftModel.from_pretrained(Network(), end)
                self.assert_alike(self.loss(loaded(x)).item(), theirs[3], "scored by PEFT")

    def check_saved(self, path, tolerance, dtype="f"):
        saved, again = self.folder / "saved.onnx", self.folder / "again.onnx"
        ours = self.train(path, "--lora", 4, "--steps", 30, "--output", saved)
        self.assert_alike(ours["losses"][0], self.runtime_loss(path, dtype), "at first", tolerance)
        self.assertLess(ours["test_loss"], ours["losses"][0] - 0.1)
        self.assert_alike(ours["test_loss"], self.runtime_loss(saved, dtype), "saved", tolerance)
        more = self.train(saved, "--lora", 4, "--steps", 0, "--output", again)
        self.assertEqual(more["test_loss"], ours["test_loss"])
        stored = {tensor.name: tensor for tensor in onnx.load(again).graph.initializer}
        adapted = {name.split(".lora_A")[0] for name in stored if ".lora_A" in name}
        # A quantiser leaves the second call in floats, and may hide that it has the same bias.
        self.assertEqual(adapted - {"twice_1"}, set(self.LAYERS))
        for tensor in onnx.load(path).graph.initializer:
            old, new = map(onnx.numpy_helper.to_array, (tensor, stored[tensor.name]))
            np.testing.assert_array_equal(old, new)

    def test_fused_and_narrow_models(self):
        self.check_saved(self.optimised(self.export()), TOLERANCE)
        self.check_saved(self.export(dtype=torch.float16), 2e-3, "e")

    def test_quantised_models(self):
        """A value near the middle of two levels may round either way, hence the tolerance."""
        path, quantised, x = self.export(), self.folder / "quantised.onnx", self.x

        class Reader(quantization.CalibrationDataReader):
            def __init__(self):
                self.rows = [{"x": 2 * x}]

            def get_next(self):
                return self.rows.pop() if self.rows else None

        # With the full range, ONNX Runtime's sums saturate on some processors.
        weights = {"per_channel": True, "reduce_range": True}
        unsigned = quantization.QuantType.QUInt8
        for form in (quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator):
            with self.subTest(form=form):
                quantization.quantize_static(
                    path, quantised, Reader(), form, activation_type=unsigned, **weights
                )
                self.check_saved(quantised, 2e-3)
        with self.subTest(form="dynamic"):
            quantization.quantize_dynamic(path, quantised, **weights)
            self.check_saved(quantised, 2e-3)
            self.check_saved(self.optimised(quantised), 2e-3)
        with self.subTest(form="4 bits"):
            quantiser = MatMulNBitsQuantizer(onnx.load(path), block_size=32)
            quantiser.process()
            onnx.save(quantiser.model.model, quantised)
            self.check_saved(quantised, TOLERANCE)


if __name__ == "__main__":
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)
    unittest.main()
