"""A sharding constraint for networks, which know no mesh.

XLA infers an array's sharding from its neighbours. Beside a constant it finds none, and beside a
sharded parameter it may split the channels. Some kernels accept neither.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

# A primitive, because the mesh is known only when the program is lowered.
_CONSTRAINT = Primitive("shard_by_image")


def shard_by_image(*arrays: jax.Array) -> list[jax.Array]:
    """The arrays `[N, ...]`, and their gradients, with N split over all the program's devices.

    It acts only in a program with a custom partitioner, such as cuDNN's: JAX lowers others without
    their mesh.
    """
    return _CONSTRAINT.bind(*arrays)


def _lower(context: mlir.LoweringRuleContext, *operands: Any) -> Any:
    mesh = getattr(context.module_context.axis_context, "abstract_mesh", None)
    if mesh is None or mesh.size <= 1:
        return operands

    def constrain(*arrays: jax.Array) -> Sequence[jax.Array]:
        axes = mesh.axis_names if len(arrays[0]) % mesh.size == 0 else None
        return jax.lax.with_sharding_constraint(arrays, NamedSharding(mesh, PartitionSpec(axes)))

    return mlir.lower_fun(constrain)(context, *operands)


def _differentiate(arrays: Sequence[jax.Array], tangents: Sequence[Any]) -> tuple[Any, Any]:
    return shard_by_image(*arrays), _unless_zero(tangents)


def _unless_zero(tangents: Sequence[Any]) -> list[Any]:
    return [x if isinstance(x, ad.Zero) else shard_by_image(x)[0] for x in tangents]


def _batch(arrays: Sequence[jax.Array], axes: Sequence[int | None]) -> tuple[Any, Any]:
    """All the groups' images are one batch. cuDNN's own rule needs every operand to be batched."""
    pairs = list(zip(arrays, axes, strict=True))
    groups = next(x.shape[axis] for x, axis in pairs if axis is not None)
    grouped = [
        jnp.broadcast_to(x, (groups, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in pairs
    ]
    merged = shard_by_image(*(jax.lax.collapse(x, 0, 2) for x in grouped))
    return [x.reshape(groups, -1, *x.shape[1:]) for x in merged], [0] * len(merged)


_CONSTRAINT.multiple_results = True
_CONSTRAINT.def_impl(lambda *arrays: arrays)
_CONSTRAINT.def_abstract_eval(lambda *types: types)
ad.primitive_jvps[_CONSTRAINT] = _differentiate
ad.primitive_transposes[_CONSTRAINT] = lambda grads, *_: _unless_zero(grads)
batching.primitive_batchers[_CONSTRAINT] = _batch
mlir.register_lowering(_CONSTRAINT, _lower)
