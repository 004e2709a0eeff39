"""Segmentation losses of `logits [N, H, W, C]` against `labels [N, H, W]`, in which 255 is ignored.

Each is a scalar over the whole batch, and 0 if all of it is ignored. One channel means two classes.
The keyword-only arguments are what a config may set.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import optax

from models.segmentation.edges import IGNORE


def cross_entropy(
    logits: jax.Array,
    labels: jax.Array,
    *,
    class_weights: Sequence[float] | None = None,
    top_k: float = 1.0,
) -> jax.Array:
    """The weighted mean; with `top_k`, over that share of all pixels which has the largest loss."""
    surprise, truth = _surprise(logits, labels)
    valid = labels != IGNORE
    weights = jnp.ones_like(surprise)
    if class_weights is not None:
        weights = jnp.where(valid, (truth * jnp.array(class_weights)).sum(-1), 1)
    losses, chosen = weights * surprise, valid
    if top_k < 1:
        chosen = _among_largest(losses, max(1, math.floor(top_k * losses.size)))
    return (chosen * losses).sum() / jnp.maximum((chosen * weights).sum(), 1e-8)


def ohem(
    logits: jax.Array,
    labels: jax.Array,
    *,
    threshold: float = 0.7,
    min_kept: int = 10_000,
    group_size: int | None = None,
) -> jax.Array:
    """Cross-entropy over pixels whose class has under `threshold`, or the `min_kept` hardest.

    With `group_size`, `min_kept` is for that many images, which are ranked among themselves. If the
    batch does not divide so, groups and `min_kept` shrink together until it does.
    """
    images = math.gcd(len(labels), group_size or len(labels))
    min_kept = min_kept * images // (group_size or images)

    def of_group(surprise: jax.Array, valid: jax.Array) -> jax.Array:
        kept = surprise > -math.log(threshold)
        if min_kept:
            kept |= surprise.astype(jnp.float32) >= _kth_largest(surprise, min_kept)
        kept &= valid
        return (surprise * kept).sum() / (kept.sum() + 1e-5 * kept.size)

    grouped = (
        x.reshape(len(x) // images, -1) for x in (_surprise(logits, labels)[0], labels != IGNORE)
    )
    return jax.vmap(of_group)(*grouped).mean()


def bce(
    logits: jax.Array, labels: jax.Array, *, balance: bool = False, pos_weight: float | str = 1.0
) -> jax.Array:
    """Binary cross-entropy per channel.

    `balance` scales positives by twice the negatives' share and negatives by twice the positives'.
    `pos_weight` scales positives alone: by a number, or if `dynamic` by twice the negatives' share.
    """
    valid = (labels != IGNORE)[..., None]
    truth = _one_hot(labels, logits)
    count = jnp.maximum(valid.sum() * float(logits.shape[-1]), 1)
    positives = truth.sum() / count
    # With one kind only there is nothing to balance, and its weight would be zero.
    positives = jnp.where((positives > 0) & (positives < 1), positives, 0.5)
    on_positive = 2 * (1 - positives) if isinstance(pos_weight, str) else pos_weight
    weights = jnp.where(truth > 0, on_positive, 1)
    if balance:
        weights *= 2 * jnp.where(truth > 0, 1 - positives, positives)
    return (valid * weights * optax.sigmoid_binary_cross_entropy(logits, truth)).sum() / count


def dice(
    logits: jax.Array,
    labels: jax.Array,
    *,
    smooth: float = 1.0,
    class_weights: Sequence[float] | None = None,
    whole_batch: bool = False,
) -> jax.Array:
    """One less the soft Dice overlap of each class, per image or over the `whole_batch`."""
    valid, axes = (labels != IGNORE)[..., None], (0, 1, 2) if whole_batch else (1, 2)
    chances = valid * (jax.nn.softmax(logits) if logits.shape[-1] > 1 else jax.nn.sigmoid(logits))
    truth = _one_hot(labels, logits)
    shared, total = (chances * truth).sum(axes), (chances + truth).sum(axes)
    losses = (total - 2 * shared) / jnp.maximum(total + smooth, 1e-8)
    return (losses * jnp.array(1 if class_weights is None else class_weights)).mean()


def lovasz_softmax(
    logits: jax.Array, labels: jax.Array, *, classes: str | Sequence[int] = "present"
) -> jax.Array:
    """The mean over `classes`: those `present` in the batch, `all`, or a list."""
    logits = _with_two_classes(logits)
    count = logits.shape[-1]
    truth = _one_hot(labels, logits).reshape(-1, count).T
    errors = (
        jnp.abs(truth - jax.nn.softmax(logits).reshape(-1, count).T) * (labels != IGNORE).ravel()
    )
    if isinstance(classes, str):
        counted = truth.any(1) | (classes == "all")
    else:
        counted = jnp.array([label in classes for label in range(count)])
    return (jax.vmap(_lovasz)(errors, truth) * counted).sum() / jnp.maximum(counted.sum(), 1)


def lovasz_hinge(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """For two classes, on the log-odds of class 1."""
    odds = jnp.diff(_with_two_classes(logits))[..., 0]
    errors = jax.nn.relu(1 - jnp.where(labels == 1, odds, -odds)) * (labels != IGNORE)
    return _lovasz(errors.ravel(), (labels == 1).ravel())


LOSSES: dict[str, Callable[..., jax.Array]] = {
    loss.__name__: loss for loss in (cross_entropy, ohem, bce, dice, lovasz_softmax, lovasz_hinge)
}


def _with_two_classes(logits: jax.Array) -> jax.Array:
    return logits if logits.shape[-1] > 1 else jnp.concatenate([0 * logits, logits], -1)


def _one_hot(labels: jax.Array, logits: jax.Array) -> jax.Array:
    """Shaped like the logits; all zero where ignored."""
    classes = jnp.arange(logits.shape[-1]) if logits.shape[-1] > 1 else 1
    return (labels[..., None] == classes).astype(logits.dtype)


def _surprise(logits: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each pixel's cross-entropy, 0 where ignored, and the one-hot labels."""
    logits = _with_two_classes(logits)
    truth = _one_hot(labels, logits)
    return -(jax.nn.log_softmax(logits) * truth).sum(-1), truth


def _kth_largest(values: jax.Array, k: int) -> jax.Array:
    """Of values from 0 up, as float32; 0 if there are fewer than `k`.

    Such floats are ordered like their bits, so the answer is found a bit at a time by counting.
    That is far quicker than sorting, and across devices only the counts travel.
    """
    bits = jax.lax.bitcast_convert_type(
        jax.lax.stop_gradient(values).astype(jnp.float32), jnp.int32
    )

    def settle(index: jax.Array, found: jax.Array) -> jax.Array:
        candidate = found | (1 << (30 - index)).astype(jnp.int32)
        return jnp.where((bits >= candidate).sum() >= k, candidate, found)

    return jax.lax.bitcast_convert_type(jax.lax.fori_loop(0, 31, settle, jnp.int32(0)), jnp.float32)


def _among_largest(values: jax.Array, k: int) -> jax.Array:
    """Weights that sum to `k`: 1 above the k-th largest value, the rest shared by its equals."""
    limit, values = _kth_largest(values, k), values.astype(jnp.float32)
    above, equal = values > limit, values == limit
    return above + equal * (k - above.sum()) / jnp.maximum(equal.sum(), 1)


def _lovasz(errors: jax.Array, truth: jax.Array) -> jax.Array:
    """The Lovasz extension of one class's Jaccard loss; both arrays are `[pixels]`."""
    order = jnp.argsort(-jax.lax.stop_gradient(errors))
    found = jnp.cumsum(truth[order].astype(jnp.int32))
    union = found[-1] + jnp.arange(1, len(order) + 1) - found
    jaccard = 1 - (found[-1] - found).astype(errors.dtype) / union
    return (errors[order] * jnp.diff(jaccard, prepend=0)).sum()
