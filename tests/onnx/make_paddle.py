"""Writes weights/paddle.onnx and Paddle's losses. Needs paddlepaddle and paddle2onnx."""

import tempfile
from pathlib import Path

import numpy as np
import paddle
import paddle2onnx
from paddle import nn

FOLDER = Path(__file__).parent / "weights"


class Gain(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.gain = self.create_parameter([4], default_initializer=nn.initializer.Constant(1.5))
        self.register_buffer("mix", paddle.rand([18, 18]) - 0.5)
        self.head = nn.Linear(18, 3)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = nn.functional.silu(x * self.gain)
        x = nn.functional.pad(x, [1, 1], mode="reflect", data_format="NCL")
        x[:, 0:1] = 0.5
        return self.head(x.flatten(1) @ self.mix)


def main() -> None:
    paddle.seed(0)
    model = Gain()
    x, labels = (paddle.to_tensor(np.load(FOLDER / name)) for name in ("x.npy", "labels.npy"))
    with tempfile.TemporaryDirectory() as folder:
        saved = f"{folder}/saved"
        paddle.jit.save(model, saved, [paddle.static.InputSpec(x.shape, "float32", "x")])
        path = str(FOLDER / "paddle.onnx")
        paddle2onnx.export(
            f"{saved}.json", f"{saved}.pdiparams", path, opset_version=17, optimize_tool=None
        )
    model.train()
    optimizer = paddle.optimizer.SGD(0.5, parameters=model.parameters())
    losses = []
    for _ in range(3):
        loss = nn.functional.cross_entropy(model(x), labels)
        optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        losses.append(f"{float(loss):.9g}")
    (FOLDER / "paddle.losses.txt").write_text(f"paddle {' '.join(losses)}\n")


if __name__ == "__main__":
    main()
