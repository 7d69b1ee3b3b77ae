"""Llama's training step as it is usually written in JAX: `python -m bench.jax_peer JSON` prints step times.

Weights and AdamW's state are f32, and products take `precision`, as in shoal. The step is one jitted function
with donated state, and attention is JAX's own, which on a GPU is cuDNN's.
"""

import functools
import json
import sys
import time
from typing import Any, Literal

import jax
import jax.numpy as jnp

from bench.common import Record

Tree = Any
BETA1, BETA2, EPSILON, RATE = 0.9, 0.999, 1e-8, 1e-4


def initial_weights(config: Record) -> Tree:
    width, inner = config["hidden_size"], config["intermediate_size"]
    kv_width = width * config["num_key_value_heads"] // config["num_attention_heads"]
    shapes = {"q": (width, width), "k": (width, kv_width), "v": (width, kv_width), "o": (width, width)}
    shapes |= {"gate": (width, inner), "up": (width, inner), "down": (inner, width)}
    keys = iter(jax.random.split(jax.random.key(0), 1 + len(shapes) * config["num_hidden_layers"]))
    layers = [
        {name: 0.02 * jax.random.normal(next(keys), shape) for name, shape in shapes.items()}
        | {"norm1": jnp.ones(width), "norm2": jnp.ones(width)}
        for _ in range(config["num_hidden_layers"])
    ]
    table = 0.02 * jax.random.normal(next(keys), (config["vocab_size"], width))
    return {"table": table, "layers": layers, "norm": jnp.ones(width)}


def mean_loss(weights: Tree, ids: jax.Array, config: Record, dtype: jnp.dtype) -> jax.Array:
    batch, length = ids.shape
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    angles = jnp.arange(length)[:, None, None] * 10000.0 ** (-jnp.arange(0, head_dim, 2) / head_dim)
    fused: Literal["cudnn"] | None = (
        "cudnn" if jax.default_backend() == "gpu" and dtype != jnp.float32 else None
    )

    def norm(x: jax.Array, weight: jax.Array) -> jax.Array:
        return (x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight).astype(dtype)

    def heads(x: jax.Array, weight: jax.Array) -> jax.Array:
        return (x @ weight.astype(dtype)).reshape(batch, length, -1, head_dim)

    def rotated(x: jax.Array) -> jax.Array:
        a, b = jnp.split(x, 2, -1)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(dtype)

    x = weights["table"][ids]
    for layer in weights["layers"]:
        h = norm(x, layer["norm1"])
        q, k, v = rotated(heads(h, layer["q"])), rotated(heads(h, layer["k"])), heads(h, layer["v"])
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=fused)
        x += attended.reshape(x.shape) @ layer["o"].astype(dtype)
        h = norm(x, layer["norm2"])
        gated = jax.nn.silu(h @ layer["gate"].astype(dtype)) * (h @ layer["up"].astype(dtype))
        x += gated @ layer["down"].astype(dtype)
    logits = (norm(x, weights["norm"])[:, :-1] @ weights["table"].astype(dtype).T).astype(jnp.float32)
    targets = jnp.take_along_axis(logits, ids[:, 1:, None], -1)[..., 0]
    return (jax.nn.logsumexp(logits, -1) - targets).mean()


def train_step(state: Tree, ids: jax.Array, config: Record, dtype: jnp.dtype) -> tuple[Tree, jax.Array]:
    weights, mean, variance, count = state
    loss, grads = jax.value_and_grad(mean_loss)(weights, ids, config, dtype)
    norm = jnp.sqrt(sum((grad * grad).sum() for grad in jax.tree.leaves(grads)))
    grads = jax.tree.map(lambda grad: grad * jnp.minimum(1, 1 / (norm + 1e-6)), grads)
    count += 1
    mean = jax.tree.map(lambda m, grad: BETA1 * m + (1 - BETA1) * grad, mean, grads)
    variance = jax.tree.map(lambda v, grad: BETA2 * v + (1 - BETA2) * grad * grad, variance, grads)

    def updated(weight: jax.Array, m: jax.Array, v: jax.Array) -> jax.Array:
        change: jax.Array = m / (1 - BETA1**count) / (jnp.sqrt(v / (1 - BETA2**count)) + EPSILON)
        return weight - RATE * change

    return (jax.tree.map(updated, weights, mean, variance), mean, variance, count), loss


def step_seconds(config: Record, batch: int, length: int, precision: str, steps: int) -> list[float]:
    dtype = jnp.dtype(jnp.bfloat16 if precision == "bf16" else jnp.float32)
    weights = initial_weights(config)
    moments = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
    state = (weights, *moments, jnp.zeros((), jnp.float32))
    step = jax.jit(functools.partial(train_step, config=config, dtype=dtype), donate_argnums=0)
    seconds = []
    for ids in jax.random.randint(jax.random.key(1), (steps, batch, length), 0, config["vocab_size"]):
        started = time.perf_counter()
        state, loss = step(state, ids)
        loss.block_until_ready()
        seconds.append(time.perf_counter() - started)
    return seconds


if __name__ == "__main__":
    print(json.dumps(step_seconds(**json.loads(sys.argv[1]))))
