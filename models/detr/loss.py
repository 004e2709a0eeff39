"""DETR's set loss: Hungarian matching, then cross-entropy, L1 and generalised IoU."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from models.boxes import area, generalised_iou, intersection
from models.detr.matching import match
from models.detr.network import QueryOutputs, to_corners

_TINY = 1e-9
_LEAST_QUALITY = 0.1
# An unmatched query with this share of its box in a crowd is neither object nor background.
_IN_CROWD = 0.5


class SetLoss(NamedTuple):
    """The fields are `loss` keys. The weights serve the matching's costs too."""

    class_weight: float = 1.0
    l1_weight: float = 5.0
    giou_weight: float = 2.0
    no_object_weight: float = 0.1
    auxiliary: bool = True
    iou_targets: bool = False

    def __call__(
        self, outputs: QueryOutputs, boxes: jax.Array, labels: jax.Array, crowd: jax.Array
    ) -> dict[str, jax.Array]:
        """The last layer's weighted terms, and as `auxiliary` the sum of the earlier layers'.

        `boxes [N, slots, 4]` are (x0, y0, x1, y1) in pixels, and have no size in an unused slot.
        `labels` and `crowd` are `[N, slots]`.
        """
        layers = slice(None) if self.auxiliary else slice(-1, None)
        shares = boxes / jnp.tile(outputs.extent, 2)[:, None]
        of_layers = jax.vmap(self._sums, (0, 0, None, None, None))
        sums = jax.vmap(of_layers)(
            outputs.logits[:, layers], outputs.boxes[:, layers], shares, labels, crowd
        )
        entropy, weight, l1, giou, objects = (x.sum(0) for x in sums)
        terms = {
            "class": self.class_weight * entropy / jnp.maximum(weight, _TINY),
            "l1": self.l1_weight * l1 / jnp.maximum(objects, 1),
            "giou": self.giou_weight * giou / jnp.maximum(objects, 1),
        }
        last = {name: x[-1] for name, x in terms.items()}
        if len(objects) == 1:
            return last
        return last | {"auxiliary": jnp.stack(list(terms.values()))[:, :-1].sum()}

    def _sums(
        self,
        logits: jax.Array,
        predicted: jax.Array,
        boxes: jax.Array,
        labels: jax.Array,
        crowd: jax.Array,
    ) -> tuple[jax.Array, ...]:
        """For one layer and one image. Everything is computed per pair, so nothing is gathered."""
        corners, log_p = to_corners(predicted), jax.nn.log_softmax(logits)
        sides = boxes[:, 2:] - boxes[:, :2]
        centred = jnp.concatenate([boxes[:, :2] + sides / 2, sides], -1)
        log_right = log_p.T[labels + 1]
        l1 = jnp.abs(centred[:, None] - predicted).sum(-1)
        giou = 1 - generalised_iou(boxes[:, None], corners)
        costs = (
            self.l1_weight * l1 + self.giou_weight * giou - self.class_weight * jnp.exp(log_right)
        )
        pairs = match(jax.lax.stop_gradient(costs), (sides > 0).all(-1) & ~crowd)
        in_crowd = crowd[:, None] & (
            intersection(boxes[:, None], corners) > _IN_CROWD * area(corners)
        )
        background = self.no_object_weight * ~(pairs | in_crowd).any(0)
        # A loose box's probability is shared with no-object, so that tight ones rank first.
        quality = (
            jax.lax.stop_gradient(jnp.clip(1 - giou, _LEAST_QUALITY, 1)) if self.iou_targets else 1
        )
        matched = quality * log_right + (1 - quality) * log_p[:, 0]
        entropy = -(pairs * matched).sum() - (background * log_p[:, 0]).sum()
        objects = pairs.sum(dtype=logits.dtype)
        return (
            entropy,
            objects + background.sum(),
            (pairs * l1).sum(),
            (pairs * giou).sum(),
            objects,
        )
