"""A second detector: each cell of a coarse grid predicts the object whose centre it holds.

foveal --import=examples/grid_detector.py --config=grid [--config.data.path=DIR]

Formats, augmentation, scoring, flips, NMS, drawing, output files and export come from `Detector`.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from foveal import extend as fv

STRIDE = 16


class GridNetwork(nn.Module):
    """Images to `[N, rows, columns, 4 + classes]`: the centre in its cell, log size, logits."""

    classes: int
    width: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = fv.standardise(images, jnp.float32)
        for level in range(4):
            x = fv.ConvNorm(self.width << level)(fv.ConvNorm(self.width << level, stride=2)(x))
        return fv.Conv(4 + self.classes, 1)(x) - 4 * (jnp.arange(4 + self.classes) >= 4)


class GridDetector(fv.Detector, name="grid"):
    config_keys = (fv.Key("model.width", 16, fv.rules.whole(), "Channels of the first stage."),)

    @property
    def model(self) -> nn.Module:
        return GridNetwork(len(self.classes), self.config.model.width)

    def losses(self, outputs: jax.Array, batch: Any, key: jax.Array) -> dict[str, jax.Array]:
        near, far = jnp.split(batch["boxes"] / STRIDE, 2, axis=-1)
        centres, grid = (near + far) / 2, jnp.array(outputs.shape[2:0:-1])
        used = (far > near).all(-1) & ((centres >= 0) & (centres < grid)).all(-1) & ~batch["crowd"]
        image, (x, y) = jnp.arange(len(outputs))[:, None], jnp.unstack(centres.astype(int), axis=-1)
        present = jnp.zeros_like(outputs[..., 4:]).at[image, y, x, batch["labels"]].max(1.0 * used)
        wanted = jnp.concatenate([centres % 1, jnp.log(jnp.maximum(far - near, 1e-3))], -1)
        errors = jnp.abs(outputs[image, y, x, :4] - wanted).sum(-1)
        count = jnp.maximum(used.sum(), 1)
        return {
            "class": optax.sigmoid_binary_cross_entropy(outputs[..., 4:], present).sum() / count,
            "box": 2 * (errors * used).sum() / count,
        }

    def decode(self, outputs: jax.Array) -> tuple[jax.Array, ...]:
        cells = jnp.indices(outputs.shape[2:0:-1]).T.reshape(-1, 2)
        rows = outputs.reshape(len(outputs), len(cells), -1)
        centres, half = cells + rows[..., :2], jnp.exp(rows[..., 2:4]) / 2
        boxes = STRIDE * jnp.concatenate([centres - half, centres + half], -1)
        return boxes, nn.sigmoid(rows[..., 4:].max(-1)), rows[..., 4:].argmax(-1)
