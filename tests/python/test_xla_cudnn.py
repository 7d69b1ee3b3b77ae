"""What can be checked of cuDNN's attention without a GPU: that shoal calls it as JAX does, and that the
program around the calls is right if they do what they promise."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax_modules import compile_module, custom_calls

HEADS, KV_HEADS, HEAD_DIM, SCALE = 4, 2, 16, 0.25
# Two rounds of long rows, and two of short ones.
RAGGED = np.repeat([*range(1, 11), 0], [130, 3, 65, 66, 1, 20, 7, 9, 4, 4, 11]).tolist()
FULL = [1] * 64 + [2] * 64
CASES = pytest.mark.parametrize(
    ("ids", "window", "shapes"),
    [(RAGGED, 0, [(2, 256), (5, 64)]), (FULL, 20, [(2, 64)])],
    ids=["ragged", "full"],
)


def masked_attention(q, k, v, visible):
    """[..., tokens, heads, head_dim], and the log of each softmax's denominator."""
    k, v = (jnp.repeat(x.astype(jnp.float32), HEADS // KV_HEADS, -2) for x in (k, v))
    scores = jnp.where(visible, SCALE * jnp.einsum("...qhd,...khd->...hqk", q.astype(jnp.float32), k), -1e30)
    return jnp.einsum("...hqk,...khd->...qhd", jax.nn.softmax(scores), v), jax.nn.logsumexp(scores, -1)


def causal(length, window):
    back = np.arange(length)[:, None] - np.arange(length)
    return (back >= 0) & (back < (window or length))


def stand_ins(window):
    """The two custom calls. What lies past a row's length is undefined, so it is NaN here."""

    def results(arrays, lengths):
        length = arrays[0].shape[1]
        is_real = jnp.arange(length) < lengths[0][:, None] if lengths else jnp.ones((1, length), bool)
        return [jnp.where(is_real[:, None, :, None], x.swapaxes(1, 2), jnp.nan) for x in arrays]

    def forward(q, k, v, *lengths):
        y, log_sums = masked_attention(q, k, v, causal(q.shape[1], window))
        y, log_sums = results([y, log_sums.swapaxes(1, 2)[..., None]], lengths)
        return y.astype(q.dtype), log_sums[..., 0], jnp.zeros(0, jnp.uint8)

    def backward(q, k, v, log_sums, dy, y, *lengths):
        (again, sums_again), pull = jax.vjp(
            lambda *x: masked_attention(*x, causal(q.shape[1], window)), q, k, v
        )
        # cuDNN relies on the saved results, so wrong ones must show.
        is_used = jnp.abs(dy).sum(-1) > 0
        miss = jnp.abs(again - y).max(-1) + jnp.abs(sums_again - log_sums).swapaxes(1, 2)
        dy = jnp.where(jnp.where(is_used, miss, 0).max() < 0.02, dy.astype(jnp.float32), jnp.nan)
        return *results(pull((dy, jnp.zeros_like(log_sums))), lengths), jnp.zeros(0, jnp.uint8)

    return {"__cudnn$fmhaSoftmax": forward, "__cudnn$fmhaSoftmaxBackward": backward}


def with_stand_ins(module, functions):
    for number, call in enumerate(custom_calls(module)):
        operands = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in call["operands"]]
        text = jax.jit(functions[call["target"]], keep_unused=True).lower(*operands).as_text()
        prefix = f"call{number}"
        defined = re.sub(r"@(\w+)", rf"@{prefix}_\1", text[text.index("func.func") : text.rindex("}")])
        pattern = (
            rf'"stablehlo.custom_call"(\([^)]*\)) \{{call_target_name = "{re.escape(call["target"])}".*\}} :'
        )
        module = re.sub(pattern, rf'"func.call"\1 {{callee = @{prefix}_main}} :', module, count=1)
        module = module[: module.rindex("}")] + defined.replace("public", "private") + "}"
    return module


def without_defaults(config):
    """As protobuf reads it: a field that is empty or zero is absent."""
    if not isinstance(config, dict):
        return config
    defaults = ([], "0", 0, "PRIMITIVE_TYPE_INVALID")
    return {key: without_defaults(value) for key, value in config.items() if value not in defaults}


@CASES
def test_the_calls_are_those_that_jax_writes(driver, monkeypatch, ids, window, shapes):
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91400)
    monkeypatch.setattr(cudnn, "check_is_flash_attention", lambda *_, **__: None)

    def total(q, k, v, lengths):
        padding = {"q_seqlen": lengths, "kv_seqlen": lengths} if 0 in ids else {}
        mask = cudnn.MaskType.PADDING_CAUSAL if padding else cudnn.MaskType.CAUSAL
        options = {"scale": SCALE, "mask_type": mask, "sliding_window_length": window or None}
        return cudnn.dot_product_attention(q, k, v, **padding, **options).sum()

    expected = []
    for shape in shapes:
        q, k = (jnp.zeros((*shape, heads, HEAD_DIM), jnp.bfloat16) for heads in (HEADS, KV_HEADS))
        traced = jax.jit(jax.grad(total, (0, 1, 2))).trace(q, k, k, jnp.zeros(shape[0], jnp.int32))
        expected += custom_calls(traced.lower(lowering_platforms=("cuda",)).as_text())
    found = custom_calls(driver("cudnn_module")(HEADS, KV_HEADS, HEAD_DIM, window, *ids).stdout)
    for call in found + expected:
        call["config"] = without_defaults(json.loads(call["config"]))
    assert found == expected[::2] + expected[1::2]


@CASES
def test_segments_become_rows_and_come_back(driver, ids, window, shapes):
    module = driver("cudnn_module")(HEADS, KV_HEADS, HEAD_DIM, window, *ids).stdout
    assert [call["operands"][0][0][:2] for call in custom_calls(module)] == 2 * shapes
    random = np.random.default_rng(0)
    q, k, v, dy = (
        jnp.asarray(random.uniform(-1, 1, (len(ids), heads, HEAD_DIM)), jnp.bfloat16)
        for heads in (HEADS, KV_HEADS, KV_HEADS, HEADS)
    )
    ids = np.array(ids, np.int32)
    arguments = [*(x.reshape(len(ids), -1) for x in (q, k, v)), jnp.asarray(ids), dy.reshape(len(ids), -1)]
    found = compile_module(with_stand_ins(module, stand_ins(window))).execute(arguments)

    def reference(*inputs):
        y, _ = masked_attention(*inputs, causal(len(ids), window) & (ids[:, None] == ids))
        return y * (ids != 0)[:, None, None]

    y, pull = jax.vjp(reference, q, k, v)
    for result, expected, bound in zip(
        found, (y, *pull(dy.astype(y.dtype))), (0.02, 0.05, 0.05, 0.05), strict=True
    ):
        assert np.abs(np.float32(result).ravel() - np.float32(expected).ravel()).max() < bound
