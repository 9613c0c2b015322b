"""Files from ferry_export train to PyTorch's losses, and run in ONNX Runtime as in evaluation.

FERRY names the command. `make test-export` installs the package and runs this.
"""

import copy
import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import ferry_export
import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

ROWS = 6
STEPS = 3
RATE = 0.1


class Model(nn.Module):
    """The given parts, with `function` as the forward pass."""

    def __init__(self, function, buffers=(), **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if name in buffers:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


class RoundThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return gradient


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4, momentum=0.3),
        nn.ReLU(),
        nn.Conv2d(4, 4, 1),
        nn.BatchNorm2d(4, affine=False),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


class Export(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.path = self.folder / "model.onnx"
        self.labels = torch.arange(ROWS) % 3

    def export(self, model, inputs):
        """Exports from one row, and checks the model and the file."""
        before = copy.deepcopy(model)
        random_state = torch.get_rng_state()
        ferry_export.save(model, [x[:1] for x in inputs], self.path)
        self.assertTrue(torch.equal(random_state, torch.get_rng_state()))
        torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
        for now, then in zip(model.modules(), before.modules(), strict=True):
            self.assertEqual(now.training, then.training)
            self.assertFalse(now._forward_hooks or now._forward_pre_hooks)
        self.assertEqual(os.listdir(self.folder), ["model.onnx"])
        self.assertNotIn(__file__.encode(), self.path.read_bytes())
        onnx.checker.check_model(self.path, full_check=True)
        session = onnxruntime.InferenceSession(self.path)
        self.names = [port.name for port in session.get_inputs()]
        feeds = {name: x.numpy() for name, x in zip(self.names, inputs, strict=True)}
        expected = before.eval()(*inputs).detach()
        np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-4, atol=1e-5)
        for name, rows in feeds.items():
            np.save(self.folder / f"{name}.npy", rows)
        self.ferry("run", *[f"--input={n}={n}.npy" for n in self.names], "--output-dir=out")
        np.testing.assert_allclose(np.load(self.folder / "out/0.npy"), expected, 1e-4, 1e-5)

    def ferry(self, command, *flags):
        words = [os.environ["FERRY"], command, self.path, "--devices=cpu", *flags]
        result = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def train(self, *flags, rate=RATE):
        np.save(self.folder / "labels.npy", self.labels.numpy())
        flags += tuple(f"--data={name}={name}.npy" for name in self.names)
        flags += ("--labels=labels.npy", "--no-shuffle", "--optimizer=sgd", f"--lr={rate}")
        flags += (f"--epochs={STEPS}", "--output=trained.safetensors", "--json")
        return json.loads(self.ferry("train", *flags))["losses"]

    def check_training(self, model, inputs, *flags):
        losses = self.train(*flags)
        optimizer = torch.optim.SGD(model.parameters(), RATE)
        for got in losses:
            loss = functional.cross_entropy(model(*inputs), self.labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            self.assertAlmostEqual(got / loss.item(), 1, delta=1e-5)
        self.assertEqual(len(losses), STEPS)
        for name, tensor in load_file(self.folder / "trained.safetensors").items():
            torch.testing.assert_close(tensor, model.state_dict()[name], rtol=1e-4, atol=1e-5)

    def check(self, model, *inputs):
        self.export(model, inputs)
        self.check_training(model, inputs)

    def test_parameters_train_and_buffers_and_frozen_parameters_do_not(self):
        model = Model(
            lambda m, x: m.head(m.second(m.first(m.frozen(x - m.mean))) @ m.mix * m.gain),
            buffers=["mean", "mix"],
            mean=torch.randn(4),
            mix=torch.randn(4, 4),
            gain=nn.Parameter(torch.tensor(1.5)),
            frozen=nn.Linear(4, 4).requires_grad_(False),
            first=nn.LayerNorm(4),
            second=nn.LayerNorm(4),
            head=nn.Linear(4, 3),
        )
        x = torch.randn(ROWS, 4)
        self.export(model, [x])
        self.check_training(copy.deepcopy(model), [x])
        self.check_training(model.requires_grad_(True), [x], "--train=*")

    def test_gradients_stop_where_they_do_in_pytorch(self):
        def forward(m, x):
            hidden = m.first(x)
            with torch.no_grad():
                target = m.second(hidden).tanh()
                target += hidden
            rounded = hidden + (hidden.round() - hidden).detach()
            mixed = rounded + target + hidden.data * hidden + torch.detach(hidden).sin()
            return m.head(m.second(mixed) + x @ m.first.weight.detach())

        parts = {"first": nn.Linear(4, 4), "second": nn.Linear(4, 4), "head": nn.Linear(4, 3)}
        self.check(Model(forward, **parts), torch.randn(ROWS, 4))

    def test_attention_with_a_bias_that_trains(self):
        def forward(m, x):
            q, k, v = m.qkv(x).view(-1, 5, 3, 2, 4).permute(2, 0, 3, 1, 4)
            y = functional.scaled_dot_product_attention(q, k, v, attn_mask=m.bias.tanh())
            return m.head(y.transpose(1, 2).reshape(-1, 5, 8)).mean(1)

        parts = {"qkv": nn.Linear(4, 24), "head": nn.Linear(8, 3)}
        bias = nn.Parameter(torch.randn(1, 2, 5, 5))
        self.check(Model(forward, bias=bias, **parts), torch.randn(ROWS, 5, 4))

    def test_batch_norm_keeps_the_mode_of_each_module(self):
        model = nn.Sequential(nn.BatchNorm2d(2).eval(), *convolutional())
        self.check(model, torch.randn(ROWS, 2, 4, 4))

    def test_batch_norm_without_running_statistics(self):
        norm = nn.BatchNorm1d(4, track_running_stats=False)
        self.check(nn.Sequential(nn.Linear(4, 4), norm, nn.Linear(4, 3)), torch.randn(ROWS, 4))

    def test_frozen_batch_norm_uses_its_stored_statistics(self):
        model, x = convolutional(), torch.randn(ROWS, 2, 4, 4)
        model[:2].requires_grad_(False)
        self.export(model, [x])
        model[1].eval()
        self.check_training(model, [x])

    def test_tied_embedding_with_padding_and_a_mask(self):
        def forward(m, tokens, mask):
            hidden = m.layer(m.table(tokens), src_key_padding_mask=mask == 0)
            return m.head(hidden.mean(1))

        model = Model(
            forward,
            table=nn.Embedding(3, 4, padding_idx=-1),
            layer=nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True),
            head=nn.Linear(4, 3, bias=False),
        )
        model.head.weight = model.table.weight
        mask = (torch.arange(5) < torch.arange(ROWS)[:, None] + 1).long()
        self.check(model, torch.randint(3, (ROWS, 5)), mask)

    def test_recurrent_layers(self):
        model = Model(
            lambda m, x: m.head(m.gru(m.lstm(x)[0])[0][:, -1]),
            lstm=nn.LSTM(2, 4, batch_first=True),
            gru=nn.GRU(4, 4, batch_first=True),
            head=nn.Linear(4, 3),
        )
        self.check(model, torch.randn(ROWS, 3, 2))

    def test_a_frozen_scalar_is_not_taken_for_a_literal(self):
        model = Model(
            lambda m, x: m.head(x * (m.slope * x).sigmoid()),
            slope=nn.Parameter(torch.tensor(1.0), requires_grad=False),
            head=nn.Linear(4, 3),
        )
        inputs = [torch.randn(ROWS, 4)]
        self.export(model, inputs)
        model.slope.fill_(3)
        save_file(model.state_dict(), self.folder / "later.safetensors")
        self.check_training(model, inputs, "--weights=later.safetensors")

    def test_recurrent_layers_stay_whole(self):
        def forward(m, x):
            y, (h, c) = m.lstm(x.transpose(0, 1))
            y, last = m.gru(y, h[2:] * c[:2])
            return m.head(m.relu(m.tanh(y)[0], last[:1])[1][0] + y[0, :, 2:6])

        model = Model(
            forward,
            lstm=nn.LSTM(2, 4, num_layers=2, bidirectional=True),
            gru=nn.GRU(8, 4, bidirectional=True),
            tanh=nn.RNN(8, 5, bias=False),
            relu=nn.RNN(5, 4, nonlinearity="relu"),
            head=nn.Linear(4, 3),
        )
        self.check(model, torch.randn(ROWS, 3, 2))
        ops = [node.op_type for node in onnx.load(self.path).graph.node]
        self.assertEqual([ops.count(op) for op in ("LSTM", "GRU", "RNN", "Tanh")], [2, 1, 2, 0])

    def test_each_kind_of_dropout_acts_only_in_training(self):
        def depth(m, x):
            return x * x.new_empty(x.shape[0], 1, 1).bernoulli_(0.5).div_(0.5) if m.training else x

        attention = nn.MultiheadAttention(4, 2, 0.5, batch_first=True)
        parts = {
            "elements": nn.Dropout(),
            "channels": nn.Dropout1d(),
            "depth": Model(depth),
            "attention": Model(lambda m, x: m.a(x, x, x, need_weights=False)[0], a=attention),
        }
        for name, part in parts.items():
            for training in (True, False) if name == "elements" else (True,):
                with self.subTest(name, training=training):
                    self.setUp()
                    model = nn.Sequential(part.train(training), nn.Flatten(), nn.Linear(12, 3))
                    self.export(model, [torch.randn(ROWS, 3, 4)])
                    # With next to no update, only a new mask can change the loss.
                    spread = np.ptp(self.train(rate=1e-30))
                    self.assertEqual(spread > 1e-3, training)

    def test_inputs_by_name_and_outputs_in_a_dictionary(self):
        class Named(nn.Linear):
            def forward(self, x, double=False):
                return {"logits": super().forward(x * 2 if double else x), "cache": object()}

        ferry_export.save(Named(4, 3), {"x": torch.randn(3, 4), "double": True}, str(self.path))
        graph = onnx.load(self.path).graph
        for port in (*graph.input, *graph.output):
            self.assertEqual(port.type.tensor_type.shape.dim[0].dim_param, "batch")
        self.assertEqual((len(graph.input), len(graph.output)), (1, 1))

    def test_a_pretrained_model_says_how_its_images_are_prepared(self):
        model = nn.Sequential(nn.Flatten())
        model.pretrained_cfg = {"mean": (0.5, 0.25, 0), "std": (0.5, 1, 2), "crop_pct": 0.875}
        ferry_export.save(model, torch.zeros(1, 3, 7, 7), self.path)
        saved = json.loads(onnx.load(self.path).metadata_props[-1].value)["input"]
        self.assertEqual((saved["height"], saved["resize"]), (7, 8))
        folder = self.path.parent
        np.save(folder / "white.npy", np.full((1, 7, 7, 3), 255, np.uint8))
        command = ["run", self.path, "--input", folder / "white.npy", "--output-dir", folder]
        subprocess.run([os.environ["FERRY"], *command], check=True, capture_output=True)
        np.testing.assert_array_equal(np.load(folder / "0.npy")[0], np.repeat([1, 0.75, 0.5], 49))

    def test_what_a_file_cannot_hold_is_refused(self):
        def overwrite(m, x):
            y = m.layer(x)
            with torch.no_grad():
                y.clamp_(0, 1)
            return y

        layer = nn.Linear(4, 4)
        models = {
            "RoundThrough": Model(lambda m, x: RoundThrough.apply(m.layer(x)), layer=layer),
            "under no_grad": Model(overwrite, layer=layer),
            "writes to 'seen'": Model(
                lambda m, x: x * m.seen.add_(1), ["seen"], seen=torch.ones(4)
            ),
            "momentum=None": nn.BatchNorm1d(4, momentum=None),
            "max_norm": Model(lambda m, x: m.table(x.long()), table=nn.Embedding(2, 2, max_norm=1)),
        }
        self.path.write_text("older")
        for words, model in models.items():
            with self.subTest(words):
                with self.assertRaisesRegex(ferry_export.ExportError, words):
                    ferry_export.save(model, torch.ones(2, 4), self.path)
                self.assertEqual(self.path.read_text(), "older")
                self.assertFalse(model._forward_hooks or model._forward_pre_hooks)


if __name__ == "__main__":
    unittest.main()
