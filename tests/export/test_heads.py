"""Files with new heads pass ONNX's checker, and ONNX Runtime computes from them what Ferry does.

FERRY names the command, and ADDED_TEST the test that saves heads which were built in C.
"""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

HEADS = Path(__file__).resolve().parent.parent / "onnx" / "heads"
REPLACED = ["squeezed", "squeezed.newer", "squeezed.qdq", "squeezed.qop", "viewed", "slim", "flat"]
ADDED = ["maps", "features", "hidden", "encoder", "encoder.newer"]


def ferry(*words):
    command = [os.environ["FERRY"], *map(str, words), "--devices", "cpu", "--threads", "1"]
    subprocess.run(command, check=True, capture_output=True)


class Heads(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def check(self, path):
        """Takes fewer rows and tokens than training did, where the file leaves them open."""
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.x64quantprecision", "1")
        session = onnxruntime.InferenceSession(path, options)
        feeds, flags = {}, []
        for port in session.get_inputs():
            cut = tuple(slice(n if isinstance(n, int) else 3) for n in port.shape)
            feeds[port.name] = np.load(HEADS / f"{port.name}.npy")[cut]
            np.save(self.folder / f"{port.name}.npy", feeds[port.name])
            flags += ["--input", f"{port.name}={self.folder / port.name}.npy"]
        ferry("run", path, *flags, "--no-preparation", "--output-dir", self.folder / "out")
        for index, expected in enumerate(session.run(None, feeds)):
            got = np.load(self.folder / "out" / f"{index}.npy")
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
        self.assertEqual(np.load(self.folder / "out" / "0.npy").shape[1:], (3,))

    def test_heads_of_the_command(self):
        for name in REPLACED + ADDED:
            with self.subTest(name):
                saved = self.folder / "saved.onnx"
                inputs = ["ids", "attention_mask"] if "encoder" in name else ["x"]
                data = [word for key in inputs for word in ("--data", HEADS / f"{key}.npy")]
                flags = ["--labels", HEADS / "labels.npy", "--classes", 3, "--output", saved]
                ferry("train", HEADS / f"{name}.onnx", *data, *flags)
                self.check(saved)

    def test_heads_that_were_built_in_c(self):
        environment = {**os.environ, "SAVED_MODELS": str(self.folder)}
        subprocess.run([os.environ["ADDED_TEST"]], check=True, env=environment)
        paths = sorted(self.folder.glob("*.onnx"))
        self.assertGreater(len(paths), 1)
        for path in paths:
            with self.subTest(path.name):
                self.check(path)


if __name__ == "__main__":
    unittest.main()
