"""Times one model in JAX, as one jitted step with donated state, from PyTorch's saved weights."""

from collections.abc import Callable

import jax
import numpy
from jax import Array
from jax import numpy as jnp
from safetensors.numpy import load_file
from timing import Job, Step, report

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
    layers = len(weights) // 2
    for number in range(1, layers):
        x = jax.nn.relu(dense(weights, f"fc{number}", x))
    return dense(weights, f"fc{layers}", x)


def dscnn(weights: Tensors, statistics: Tensors, inputs: Tensors) -> Array:
    def layer(x: Array, conv: str, norm: str, stride: int, padding: tuple[int, int]) -> Array:
        kernel = weights[f"{conv}.weight"]
        y = weights[f"{conv}.bias"] + jax.lax.conv_general_dilated(
            x,
            kernel,
            (stride, stride),
            [(side, side) for side in padding],
            dimension_numbers=("NHWC", "OIHW", "NHWC"),
            feature_group_count=x.shape[3] // kernel.shape[1],
        )
        mean, variance = y.mean((0, 1, 2)), y.var((0, 1, 2))
        count = y.size // y.shape[3]
        for name, value in (("mean", mean), ("var", variance * count / (count - 1))):
            key = f"{norm}.running_{name}"
            statistics[key] = 0.9 * statistics[key] + 0.1 * value
        factor = weights[f"{norm}.weight"] * jax.lax.rsqrt(variance + EPSILON)
        return jax.nn.relu((y - mean) * factor + weights[f"{norm}.bias"])

    x = layer(inputs["x"].transpose(0, 2, 3, 1), "conv", "norm", 2, (5, 1))
    for block in range(count_blocks(weights)):
        for kind, side in (("depthwise", 1), ("pointwise", 0)):
            x = layer(x, f"blocks.{block}.{kind}", f"blocks.{block}.{kind}_norm", 1, (side, side))
    return dense(weights, "head", x.mean((1, 2)))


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


# With whether each uses Adam, which AdamW is while the weight decay is 0; otherwise momentum.
MODELS: dict[str, tuple[Model, bool]] = {
    "divnet": (divnet, False),
    "mlp": (mlp, True),
    "wide": (mlp, True),
    "dscnn": (dscnn, False),
    "llama": (llama, True),
}


def advance(name: str, state: State, inputs: Tensors, labels: Array) -> tuple[State, Array]:
    model, adam = MODELS[name]
    weights, statistics, first, second, count = state

    def loss_of(weights: Tensors) -> tuple[Array, Tensors]:
        updated = dict(statistics)
        scores = jax.nn.log_softmax(model(weights, updated, inputs))
        return -jnp.take_along_axis(scores, labels[..., None], -1).mean(), updated

    (loss, statistics), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights)
    count += 1
    for key, gradient in gradients.items():
        if adam:
            first[key] = 0.9 * first[key] + 0.1 * gradient
            second[key] = 0.999 * second[key] + 0.001 * gradient * gradient
            spread = jnp.sqrt(second[key] / (1 - 0.999**count)) + 1e-8
            weights[key] -= 0.001 / (1 - 0.9**count) * first[key] / spread
        else:
            first[key] = 0.9 * first[key] + gradient
            weights[key] -= 0.01 * first[key]
    return (weights, statistics, first, second, count), loss


def training_step(job: Job) -> Step:
    saved = load_file(job.folder / "weights.safetensors")
    statistics = {name: jnp.array(saved.pop(name)) for name in list(saved) if ".running_" in name}
    weights = {name: jnp.array(values) for name, values in saved.items()}
    first = jax.tree.map(jnp.zeros_like, weights)
    second = jax.tree.map(jnp.zeros_like, weights) if MODELS[job.model][1] else {}
    state: State = (weights, statistics, first, second, jnp.zeros(()))
    inputs = {
        path.stem.removeprefix("input-"): jnp.array(numpy.load(path))
        for path in job.folder.glob("input-*.npy")
    }
    labels = jnp.array(numpy.load(job.folder / "labels.npy"))
    compiled = jax.jit(advance, static_argnums=0, donate_argnums=1)

    def step() -> float:
        nonlocal state
        state, loss = compiled(job.model, state, inputs, labels)
        return float(loss)

    return step


if __name__ == "__main__":
    given = Job.from_command_line()
    report(given, jax.__version__, [training_step(given)])
