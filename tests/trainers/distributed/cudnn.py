"""A GPU's code paths on CPU devices. Of cuDNN's attention, only the two kernels are replaced.

JAX's wrapper, with its checks, its batching rules and its partitioner, is the real one.
"""

import contextlib
import functools
import types

import jax
import jax.numpy as jnp
import pytest
from jax._src.cudnn import fused_attention_stablehlo as wrapper
from jax.interpreters import mlir

from tests.support import jobs
from trainers.distributed.hardware import Hardware
from trainers.distributed.mesh import DeviceMesh

#: The shape of the queries that each kernel was compiled for, on one device.
CALLS = {"forward": [], "backward": []}


def _attention(q, k, v, q_lengths, k_lengths, scale, mask_type):
    """The output, and the softmax's statistics `[N, heads, Q]`."""
    assert len(q) == len(k) == len(v)
    logits = scale * jnp.einsum("nqhd,nkhd->nhqk", q, k, preferred_element_type=jnp.float32)
    if wrapper.has_padding(mask_type):
        # The partitioner passes the lengths as they are sharded, and checks nothing.
        assert q_lengths.shape == k_lengths.shape == (len(q),)
        logits = jnp.where(_real(k, k_lengths)[:, None, None], logits, -jnp.inf)
    y = jnp.einsum("nhqk,nkhd->nqhd", jax.nn.softmax(logits), v).astype(q.dtype)
    return y, jax.nn.logsumexp(logits, -1)


def _real(x, lengths):
    return jnp.arange(x.shape[1]) < lengths[:, None]


def _spoil_padding(x, lengths, mask_type):
    """Nothing may depend on what a kernel leaves beyond the true lengths."""
    if not wrapper.has_padding(mask_type):
        return x
    return jnp.where(_real(x, lengths)[..., None, None], x, jnp.nan)


def _forward(q, k, v, bias, q_lengths, k_lengths, *_, scale, mask_type, is_training, **unused):
    CALLS["forward"].append(q.shape)
    y, statistics = _attention(q, k, v, q_lengths, k_lengths, scale, mask_type)
    y = _spoil_padding(y, q_lengths, mask_type)
    return [y, statistics] if is_training else [y]


def _backward(q, k, v, bias, q_lengths, k_lengths, *rest, scale, mask_type, **unused):
    CALLS["backward"].append(q.shape)
    *_, statistics, y, grad = rest
    assert len(statistics) == len(y) == len(grad) == len(q)
    _, pull = jax.vjp(lambda *x: _attention(*x, q_lengths, k_lengths, scale, mask_type)[0], q, k, v)
    pairs = zip(pull(grad), (q_lengths, k_lengths, k_lengths), strict=True)
    return [_spoil_padding(x, lengths, mask_type) for x, lengths in pairs]


@functools.cache
def _register_kernels():
    for primitive, kernel in (
        (wrapper._dot_product_attention_fwd_p, _forward),
        (wrapper._dot_product_attention_bwd_p, _backward),
    ):
        mlir.register_lowering(primitive, mlir.lower_fun(kernel), platform="cpu")


@contextlib.contextmanager
def gpus():
    """Inside the block, this process's devices pass for GPUs with bfloat16 and cuDNN."""
    _register_kernels()
    with pytest.MonkeyPatch.context() as patch:
        versions = types.SimpleNamespace(cudnn_get_version=lambda: 91200)
        patch.setattr(wrapper, "cuda_versions", versions)
        patch.setattr(jax, "default_backend", lambda: "gpu")
        patch.setattr(
            DeviceMesh, "hardware", lambda x: Hardware("gpu", x.size, "bfloat16", 0, "bfloat16")
        )
        yield


def experiment(task, overrides=None):
    """With an accelerator's defaults and layers, on a narrow network. Call it inside `gpus`."""
    path = next(x for x in (*jobs.default_paths(), task) if jobs.config_of(x) == task)
    tiny = jobs.tiny_overrides(path).keys()
    unset = ("model.frozen", "model.frozen_blocks", "train.view_repeats", "train.matmul_precision")
    changes = dict.fromkeys(tiny & unset)
    if "model.heads" in tiny:  # cuDNN needs a multiple of 8 channels in a head.
        changes["model.heads"] = 1
    return jobs.experiment(path, changes | (overrides or {}))
