"""One model in JAX, as one jitted step with donated state, from what workloads.py has saved.

usage: jax_peer.py MODEL FOLDER
"""

import sys
from collections.abc import Callable
from pathlib import Path

import jax
import numpy
from jax import Array
from jax import numpy as jnp
from safetensors.numpy import load_file
from timing import Step, serve

Tensors = dict[str, Array]
State = tuple[Tensors, Tensors, Tensors, Tensors, Array]  # weights, statistics, two slots, count
Model = Callable[[Tensors, Tensors, Tensors], Array]  # a model updates the statistics in place

HEADS = 4
EPSILON = 1e-5


def dense(weights: Tensors, name: str, x: Array) -> Array:
    y = x @ weights[f"{name}.weight"].T
    return y + weights[f"{name}.bias"] if f"{name}.bias" in weights else y


def count_blocks(weights: Tensors) -> int:
    return len({name.split(".")[1] for name in weights if name.startswith("blocks.")})


def divnet(weights: Tensors, _: Tensors, inputs: Tensors) -> Array:
    x = inputs["a"] * inputs["b"] / jax.lax.stop_gradient(inputs["c"] * inputs["d"])
    return jax.nn.softmax(dense(weights, "fc2", dense(weights, "fc1", x)))


def mlp(weights: Tensors, _: Tensors, inputs: Tensors) -> Array:
    x = inputs["x"]
    layers = sum(name.startswith("fc") for name in weights) // 2
    for number in range(1, layers):
        x = jax.nn.relu(dense(weights, f"fc{number}", x))
    return dense(weights, f"fc{layers}", x)


def convolve(weights: Tensors, name: str, x: Array, stride: int, padding: tuple[int, int]) -> Array:
    kernel = weights[f"{name}.weight"]
    y = jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(side, side) for side in padding],
        dimension_numbers=("NHWC", "OIHW", "NHWC"),
        feature_group_count=x.shape[3] // kernel.shape[1],
    )
    return y + weights[f"{name}.bias"] if f"{name}.bias" in weights else y


def batch_norm(weights: Tensors, statistics: Tensors, name: str, x: Array) -> Array:
    mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
    count = x.size // x.shape[3]
    for kind, value in (("mean", mean), ("var", variance * count / (count - 1))):
        key = f"{name}.running_{kind}"
        statistics[key] = 0.9 * statistics[key] + 0.1 * value
    factor = weights[f"{name}.weight"] * jax.lax.rsqrt(variance + EPSILON)
    return (x - mean) * factor + weights[f"{name}.bias"]


def dscnn(weights: Tensors, statistics: Tensors, inputs: Tensors) -> Array:
    def layer(x: Array, conv: str, norm: str, stride: int, padding: tuple[int, int]) -> Array:
        y = convolve(weights, conv, x, stride, padding)
        return jax.nn.relu(batch_norm(weights, statistics, norm, y))

    x = layer(inputs["x"].transpose(0, 2, 3, 1), "conv", "norm", 2, (5, 1))
    for block in range(count_blocks(weights)):
        for kind, side in (("depthwise", 1), ("pointwise", 0)):
            x = layer(x, f"blocks.{block}.{kind}", f"blocks.{block}.{kind}_norm", 1, (side, side))
    return dense(weights, "head", x.mean((1, 2)))


def resnet(weights: Tensors, statistics: Tensors, inputs: Tensors) -> Array:
    def layer(x: Array, conv: str, norm: str, stride: int) -> Array:
        side = weights[f"{conv}.weight"].shape[-1] // 2
        y = convolve(weights, conv, x, stride, (side, side))
        return batch_norm(weights, statistics, norm, y)

    x = jax.nn.relu(layer(inputs["x"].transpose(0, 2, 3, 1), "conv", "norm", 1))
    for number in range(count_blocks(weights)):
        block = f"blocks.{number}"
        stride = 2 if f"{block}.shortcut.weight" in weights else 1
        y = jax.nn.relu(layer(x, f"{block}.conv1", f"{block}.norm1", stride))
        y = layer(y, f"{block}.conv2", f"{block}.norm2", 1)
        if stride != 1:
            x = layer(x, f"{block}.shortcut", f"{block}.shortcut_norm", stride)
        x = jax.nn.relu(y + x)
    return dense(weights, "head", x.mean((1, 2)))


def primes(weights: Tensors, statistics: Tensors, inputs: Tensors) -> Array:
    x = jax.nn.relu(convolve(weights, "conv1", inputs["x"].transpose(0, 2, 3, 1), 1, (0, 0)))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "VALID")
    x = jax.nn.relu(convolve(weights, "conv2", x, 1, (0, 0)))
    return mlp(weights, statistics, {"x": x.transpose(0, 3, 1, 2).reshape(len(x), -1)})


def online(weights: Tensors, _: Tensors, inputs: Tensors) -> Array:
    x = inputs["x"]
    for number in range(count_blocks(weights)):
        block = f"blocks.{number}"
        x = jax.nn.standardize(dense(weights, f"{block}.dense", x), epsilon=EPSILON)
        x = x * weights[f"{block}.norm.weight"] + weights[f"{block}.norm.bias"]
        x = jax.nn.gelu(x, approximate=False)
    return dense(weights, "head", x)


def rms_norm(weights: Tensors, name: str, x: Array) -> Array:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + EPSILON) * weights[f"{name}.weight"]


def rotate(x: Array) -> Array:
    _, length, _, width = x.shape
    speeds = 10000.0 ** (-numpy.arange(0, width, 2) / width)
    angles = numpy.outer(numpy.arange(length), speeds)[:, None].astype(numpy.float32)
    cos, sin = numpy.cos(angles), numpy.sin(angles)
    real, imaginary = jnp.unstack(x.reshape(*x.shape[:-1], -1, 2), axis=-1)
    pairs = jnp.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
    return pairs.reshape(x.shape)


def llama(weights: Tensors, _: Tensors, inputs: Tensors) -> Array:
    x = weights["embedding.weight"][inputs["tokens"]]
    for number in range(count_blocks(weights)):
        block = f"blocks.{number}"
        normal = rms_norm(weights, f"{block}.attention_norm", x)
        query, key, value = (
            dense(weights, f"{block}.{name}", normal).reshape(*x.shape[:2], HEADS, -1)
            for name in ("query", "key", "value")
        )
        mixed = jax.nn.dot_product_attention(rotate(query), rotate(key), value, is_causal=True)
        x += dense(weights, f"{block}.output", mixed.reshape(x.shape))
        normal = rms_norm(weights, f"{block}.feed_forward_norm", x)
        gate = jax.nn.silu(dense(weights, f"{block}.gate", normal))
        x += dense(weights, f"{block}.down", gate * dense(weights, f"{block}.up", normal))
    return rms_norm(weights, "norm", x) @ weights["embedding.weight"].T


# With its optimizer. AdamW is Adam while the weight decay is 0.
MODELS: dict[str, tuple[Model, str]] = {
    "divnet": (divnet, "momentum"),
    "mlp": (mlp, "adam"),
    "wide": (mlp, "adam"),
    "dscnn": (dscnn, "momentum"),
    "llama": (llama, "adam"),
    "resnet": (resnet, "momentum"),
    "primes": (primes, "adam"),
    "online": (online, "sgd"),
}


def advance(name: str, state: State, inputs: Tensors, labels: Array) -> tuple[State, Array]:
    model, optimizer = MODELS[name]
    weights, statistics, first, second, count = state

    def loss_of(weights: Tensors) -> tuple[Array, Tensors]:
        updated = dict(statistics)
        scores = jax.nn.log_softmax(model(weights, updated, inputs))
        return -jnp.take_along_axis(scores, labels[..., None], -1).mean(), updated

    (loss, statistics), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights)
    count += 1
    for key, gradient in gradients.items():
        if optimizer == "adam":
            first[key] = 0.9 * first[key] + 0.1 * gradient
            second[key] = 0.999 * second[key] + 0.001 * gradient * gradient
            spread = jnp.sqrt(second[key] / (1 - 0.999**count)) + 1e-8
            weights[key] -= 0.001 / (1 - 0.9**count) * first[key] / spread
        elif optimizer == "momentum":
            first[key] = 0.9 * first[key] + gradient
            weights[key] -= 0.01 * first[key]
        else:
            weights[key] -= 0.01 * gradient
    return (weights, statistics, first, second, count), loss


def training_step(model: str, folder: Path) -> Step:
    saved = load_file(folder / "weights.safetensors")
    statistics = {name: jnp.array(saved.pop(name)) for name in list(saved) if ".running_" in name}
    weights = {name: jnp.array(values) for name, values in saved.items()}
    optimizer = MODELS[model][1]
    first = jax.tree.map(jnp.zeros_like, weights) if optimizer != "sgd" else {}
    second = jax.tree.map(jnp.zeros_like, weights) if optimizer == "adam" else {}
    state: State = (weights, statistics, first, second, jnp.zeros(()))
    inputs = {
        path.stem.removeprefix("input-"): jnp.array(numpy.load(path))
        for path in folder.glob("input-*.npy")
    }
    labels = jnp.array(numpy.load(folder / "labels.npy"))
    compiled = jax.jit(advance, static_argnums=0, donate_argnums=1)

    def step() -> float:
        nonlocal state
        state, loss = compiled(model, state, inputs, labels)
        return float(loss)

    return step


if __name__ == "__main__":
    serve(training_step(sys.argv[1], Path(sys.argv[2])), jax.__version__)
