"""Each tuned operation against the stock one, in value and gradient."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from models.layers import BatchNorm, ops, resize, transformer, winograd
from models.layers.stock import Window
from tests.trainers.distributed import cudnn


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_tuned_equals_stock(function, *inputs):
    def traced(tuned):
        def value_and_grads(*inputs):
            value, pull_back = jax.vjp(function, *inputs)
            return value, *pull_back(normal(*value.shape))

        with ops.tuned_layers(tuned):
            return jax.jit(value_and_grads).lower(*inputs)

    tuned, stock = traced(True), traced(False)
    assert tuned.as_text() != stock.as_text()
    for found, expected in zip(tuned.compile()(*inputs), stock.compile()(*inputs), strict=True):
        np.testing.assert_allclose(found, expected, atol=5e-5 * np.abs(expected).max())


def assert_winograd_equals_stock(tile, function, *inputs):
    with mock.patch.object(winograd, "_transforms", wraps=winograd._transforms) as spy:
        assert_tuned_equals_stock(function, *inputs)
    assert [call.args[1] for call in spy.call_args_list] == [tile]


WINDOWS = [
    (1, 1, 0, 1),
    (1, 2, 0, 1),
    (2, 1, 1, 1),
    (3, 1, 1, 1),
    (3, 2, 1, 1),
    (3, 1, 4, 4),
    (3, 1, 12, 12),
    (9, 3, 3, 1),
    (3, 1, 0, 1),
    (3, 2, 2, 2),
    (5, 2, 0, 1),
]


@pytest.mark.parametrize(
    ("window", "channels"),
    [
        *((window, 6) for window in WINDOWS),
        *((window, 3) for window in [(3, 1, 1, 1), (3, 1, 2, 2), (7, 2, 3, 1)]),
        *((window, 1) for window in [(2, 1, 0, 1), (5, 1, 2, 1), (11, 1, 5, 1), (3, 1, 9, 1)]),
    ],
    ids=str,
)
def test_conv(window, channels):
    inputs = normal(2, 11, 14, channels), normal(window[0], window[0], channels, 5)
    assert_tuned_equals_stock(lambda x, k: ops.conv(x, k, Window(*window)), *inputs)


@pytest.mark.parametrize("window", [(2, 1, 0, 1), (3, 1, 2, 2)], ids=str)
def test_conv_with_few_outputs(window):
    inputs = normal(2, 7, 9, 20), normal(window[0], window[0], 20, 2)
    assert_tuned_equals_stock(lambda x, k: ops.conv(x, k, Window(*window)), *inputs)


@pytest.mark.parametrize(
    ("size", "dilation", "tile"),
    [((16, 20), 1, 4), ((17, 18), 1, 4), ((13, 22), 2, 4), ((9, 8), 1, 2), ((9, 10), 3, 2)],
)
def test_winograd_conv(size, dilation, tile):
    window = Window(3, 1, dilation, dilation)
    assert_winograd_equals_stock(
        tile, lambda x, k: ops.conv(x, k, window), normal(2, *size, 32), normal(3, 3, 32, 40)
    )


@pytest.mark.parametrize(
    "window", [(3, 1, 1, 1), (3, 2, 1, 1), (3, 1, 6, 6), (3, 1, 0, 1), (3, 1, 3, 1)], ids=str
)
def test_depthwise_conv(window):
    inputs = normal(2, 11, 14, 4), normal(3, 3, 1, 4)
    assert_tuned_equals_stock(lambda x, k: ops.conv(x, k, Window(*window), True), *inputs)


@pytest.mark.parametrize(
    ("window", "extra"),
    [
        ((4, 2, 1), 0),
        ((3, 2, 1), 1),
        ((2, 2, 0), 0),
        ((9, 3, 3), 1),
        ((4, 2, 2), 1),
        ((5, 2, 2), 0),
    ],
    ids=str,
)
def test_conv_transpose(window, extra):
    inputs = normal(2, 5, 6, 3), normal(window[0], window[0], 4, 3)
    assert_tuned_equals_stock(
        lambda x, k: ops.conv_transpose(x, k, Window(*window), extra), *inputs
    )


@pytest.mark.parametrize("size", [(32, 32), (31, 37)], ids=str)
def test_winograd_conv_5x5(size):
    inputs = normal(2, *size, 16), normal(5, 5, 16, 17)
    assert_winograd_equals_stock(4, lambda x, k: ops.conv(x, k, Window(5, 1, 2)), *inputs)


def test_winograd_conv_transpose():
    inputs = normal(2, 17, 16, 64), normal(4, 4, 65, 64)
    assert_winograd_equals_stock(3, lambda x, k: ops.conv_transpose(x, k, Window(4, 2, 1)), *inputs)


@pytest.mark.parametrize("window", [(3, 2, 1), (2, 2, 0), (3, 1, 1)], ids=str)
def test_max_pool_with_ties(window):
    assert_tuned_equals_stock(lambda x: ops.max_pool(x, *window), normal(2, 11, 14, 3).round())


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(34, 80), (16, 27), (50, 16)], ids=str)
def test_resize(size, align_corners):
    assert_tuned_equals_stock(lambda x: resize(x, size, align_corners), normal(2, 17, 20, 3))


@pytest.mark.parametrize("tuned", [True, False])
def test_largest_prefers_the_earlier_in_a_tie(tuned):
    with ops.tuned_layers(tuned):
        found = ops.top_k_indices(jnp.array([-np.inf, 2, 0, 5, 2, -np.inf, 0]), 6)
    assert found.tolist() == [3, 1, 4, 2, 6, 0]


def test_batch_norm_equals_flaxs():
    import flax.linen as nn

    x = 3 * normal(4, 5, 5, 6) + 1
    variables = BatchNorm().init(jax.random.key(0), x)
    found = BatchNorm().apply(variables, x, mutable=["batch_stats"])
    expected = nn.BatchNorm(False, momentum=0.9).apply(variables, x, mutable=["batch_stats"])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)
    np.testing.assert_allclose(BatchNorm().apply(variables, x), x / jnp.sqrt(1 + 1e-5), 1e-6)


@pytest.mark.parametrize(("channels", "halved"), [(64, False), (128, True)])
def test_only_wide_pointwise_convolutions_multiply_in_bfloat16(channels, halved):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.normal(size=s).astype("f") for s in [(2, 5, 4, channels), (1, 1, channels, 128)]
    )

    def with_gradients(dtype):
        y, pull = jax.vjp(lambda *both: ops.conv(*both, Window(1, 2), False, dtype), x, kernel)
        return y, *pull(jnp.cos(jnp.arange(y.size, dtype="f")).reshape(y.shape))

    for exact, found in zip(with_gradients(None), with_gradients("bfloat16"), strict=True):
        assert found.dtype == np.float32
        assert (0 < np.abs(found - exact).max() < 0.01 * np.abs(exact).max()) == halved


@pytest.mark.parametrize(("queries", "keys"), [(5, 5), (4, 7), (6, 6)])
def test_fused_attention_equals_the_plain_one_for_any_number_of_tokens(queries, keys):
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(2, n, 2, 8)).astype("f") for n in (queries, keys, keys))

    def with_gradients(dtype, *operands):
        y, pull = jax.vjp(lambda *x: transformer.attend(*x, dtype), *operands)
        return y, *pull(jnp.cos(y))

    expected = jax.jit(with_gradients, static_argnums=0)(jnp.float32, q, k, v)
    with cudnn.gpus(), transformer.recorded_kernels() as kernels:
        found = jax.jit(with_gradients, static_argnums=0)(jnp.bfloat16, q, k, v)
    assert kernels == ["cuDNN"]
    for ours, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, plain, atol=0.05)
