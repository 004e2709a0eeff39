"""Checks that need several devices, which pass for GPUs.

Usage: python -m tests.trainers.distributed.on_gpus CHECK...
"""

import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np

from models.layers import fused_attention
from tests.trainers.distributed import cudnn
from trainers.distributed import backend
from trainers.distributed.mesh import DeviceMesh
from trainers.inference.batching import Inference
from trainers.reporting import overview


def compile_method(task, overrides=None):
    """Compiles the train step and inference. Each device must get only its own images."""
    experiment = cudnn.experiment(task, overrides)
    mesh, size = experiment.mesh, experiment.config.train.batch_size
    assert (mesh.size, experiment.config.train.precision) == (jax.device_count(), "bfloat16")
    assert "by cuDNN" in overview.introduction(experiment)

    def placed(shapes, sharding):
        return jax.tree.map(lambda x: x.update(sharding=sharding), shapes)

    def require_kernels(lowered, kinds, images):
        for calls in cudnn.CALLS.values():
            calls.clear()
        lowered.compile()
        found = {kind: {x[0] for x in calls} for kind, calls in cudnn.CALLS.items() if calls}
        assert found == {kind: {images} for kind in kinds}, (task, found)

    images = size // mesh.size
    parts = experiment.config.train.accumulate
    require_kernels(experiment.lower(), ("forward", "backward"), images // parts)
    inference = Inference(experiment.task, mesh, size, with_losses=False)
    weights = placed(experiment.state_shapes.weights, mesh.replicated)
    view = experiment.task.views(experiment.dataset.splits["val"][0].load())[0].sample
    batch = {key: jax.ShapeDtypeStruct((size, *x.shape), x.dtype) for key, x in view.items()}
    batch = placed(batch, mesh.batches)
    require_kernels(inference._compiled.lower(weights, batch), ("forward",), images)


def methods():
    """Those with attention. The first two hold CenterNet and DETR."""
    for task in ("keypoints", "mask_detr", "segmentation", "classification"):
        compile_method(task)


def memory_options():
    options = {"shard_state": True, "remat": True, "accumulate": 2, "group_size": 2}
    overrides = {f"train.{key}": x for key, x in options.items()}
    compile_method("classification", overrides | {"train.batch_size": 16, "model.width": 64})


def values():
    """With an odd number of tokens, and values that are the same for every image."""
    mesh, rng = DeviceMesh(jax.devices()), np.random.default_rng(0)
    q, k = mesh.put_batch(list(rng.normal(size=(2, 8, 5, 2, 8)).astype(jnp.bfloat16)))
    v = rng.normal(size=(5, 2, 8)).astype(jnp.bfloat16)

    def with_gradients(attend):
        def run(q, k, v):
            y, pull = jax.vjp(lambda q, k, v: attend(q, k, jnp.broadcast_to(v, k.shape)), q, k, v)
            return y, *pull(q)

        return [np.asarray(x, np.float32) for x in jax.jit(run)(q, k, v)]

    pairs = map(with_gradients, (fused_attention.attend, jax.nn.dot_product_attention))
    for found, expected in zip(*pairs, strict=True):
        np.testing.assert_allclose(found, expected, atol=0.02 * np.abs(expected).max())


def compile_cache():
    x = DeviceMesh(jax.devices()).put_batch(np.ones((4, 6, 2, 8), jnp.bfloat16))
    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with tempfile.TemporaryDirectory() as folder:
        backend.prepare({"train.compile_cache": folder})
        programs = []  # Kept, so that the second partitioner gets another address.
        for _ in range(2):
            jax.clear_caches()
            programs.append(jax.jit(fused_attention.attend).lower(x, x, x))
            programs[-1].compile()
    assert events.count("/jax/compilation_cache/cache_hits") == 1


if __name__ == "__main__":
    with cudnn.gpus():
        for check in sys.argv[1:]:
            # A cached program would not reach the partitioner.
            backend.prepare({"train.compile_cache": False})
            globals()[check]()
