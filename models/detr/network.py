"""The DETR network, and the decoding of its outputs."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.detr.prototypes import ClassPrototypes
from models.detr.transformer import DETRDecoder, DETREncoder, TransformerShape, token_grid
from models.layers import standardise
from models.layers.feature_cache import cached
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD
from models.layers.ops import at_least_float32, top_k_indices
from models.layers.transformer import Linear


class QueryOutputs(NamedTuple):
    """What each query predicts after each decoder layer. The last layer's are the answer."""

    logits: jax.Array  # [N, layers, queries, 1 + classes], with no-object first.
    boxes: jax.Array  # [N, layers, queries, 4] as (cx, cy, w, h), in shares of the extent.
    extent: jax.Array  # [N, 2], the unpadded (width, height) in pixels.
    # [N, queries, classes]: how typical of each class the last layer's box looks, in deviations.
    typicality: jax.Array | None = None


class DETR(nn.Module):
    """`image [N, H, W, 3]` is uint8 RGB, and is padded beyond `extent [N, 2]` (width, height).

    Attributes:
        backbone: Gives a list of maps, of which the encoder reads the last.
        stride: Pixels per cell of that map.
        frozen: The modules whose outputs the trainer may keep: none, the backbone, or the
            backbone and the encoder.
        prototypes: Give the outputs a `typicality`.
    """

    backbone: nn.Module
    classes: int
    shape: TransformerShape = TransformerShape()
    stride: int = 32
    dropout: float = 0.0
    frozen: Sequence[str] = ()
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    dtype: DTypeLike = jnp.float32
    matmul_dtype: DTypeLike = jnp.float32
    prototypes: bool = False

    def __call__(self, image: jax.Array, extent: jax.Array) -> QueryOutputs:
        return self.with_maps(image, extent, levels=0)[0]

    @nn.compact
    def with_maps(
        self, image: jax.Array, extent: jax.Array, levels: int = 3
    ) -> tuple[QueryOutputs, list[jax.Array]]:
        """Also the `levels` maps before the backbone's last, and the encoder's: `[N, h, w, C]`."""
        extent, canvas = at_least_float32(extent), image.shape[1:3]
        cells = tuple(-(-side // self.stride) for side in canvas)
        grid = token_grid(extent, canvas, cells, self.shape.width)

        @functools.cache
        def backbone() -> list[jax.Array]:
            rows, columns = (jnp.arange(canvas[a]) < extent[:, 1 - a, None] for a in (0, 1))
            inside = (rows[:, :, None] & columns[:, None])[..., None]
            pixels = standardise(image, self.dtype, self.mean, self.std)
            return self.backbone(jnp.where(inside, pixels, 0))

        @functools.cache
        def level(index: int) -> jax.Array:
            if "backbone" not in self.frozen:
                return backbone()[index]
            # Only matmuls read it, so it loses nothing in their type.
            return cached(self, f"map{-index}", lambda: backbone()[index].astype(self.matmul_dtype))

        def encode(features: jax.Array, dropout: float) -> jax.Array:
            encoder = DETREncoder(self.shape, self.matmul_dtype, dropout, name="encoder")
            return encoder(features, grid)

        if "encoder" in self.frozen:
            memory = cached(self, "memory", lambda: encode(backbone()[-1], 0))
        else:
            memory = encode(level(-1), self.dropout)
        x = DETRDecoder(self.shape, self.matmul_dtype, self.dropout, name="decoder")(memory, grid)
        leading, x = x.shape[:-1], x.reshape(-1, x.shape[-1])
        logits = Linear(1 + self.classes, x.dtype, name="class_head")(x).reshape(*leading, -1)
        boxes = _BoxHead(name="box_head")(x).reshape(*leading, 4)
        outputs = QueryOutputs(logits, boxes, extent)
        if self.prototypes:
            in_cells = _in_pixels(boxes[:, -1], extent) / self.stride
            seen = jax.lax.stop_gradient((level(-1), in_cells, nn.softmax(logits[:, -1])[..., 1:]))
            outputs = outputs._replace(typicality=ClassPrototypes(name="prototypes")(*seen))
        return outputs, [*map(level, range(-1 - levels, -1)), memory]


class _BoxHead(nn.Module):
    """It multiplies in full precision, as bfloat16 would move a box by pixels."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for index in range(2):
            x = nn.relu(Linear(x.shape[-1], x.dtype, name=f"layer{index}")(x))
        return nn.sigmoid(Linear(4, x.dtype, name="layer2")(x))


def to_corners(boxes: jax.Array) -> jax.Array:
    """`[..., 4]` from (cx, cy, w, h) to (x0, y0, x1, y1)."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return jnp.concatenate([centre - half, centre + half], -1)


def _in_pixels(boxes: jax.Array, extent: jax.Array) -> jax.Array:
    return jnp.clip(to_corners(boxes), 0, 1) * jnp.concatenate([extent, extent], -1)[:, None]


def decode(
    outputs: QueryOutputs, count: int, max_deviation: float = 2.0
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The best `count` queries, each with its likeliest class. DETR needs no NMS.

    Returns boxes `[N, count, 4]` as (x0, y0, x1, y1) in pixels, and scores and labels `[N, count]`.
    A box whose `typicality` is `max_deviation` below its class's mean has its score halved.
    """
    probabilities = nn.softmax(outputs.logits[:, -1])[..., 1:]
    if outputs.typicality is not None:
        probabilities *= nn.sigmoid(2 * (outputs.typicality + max_deviation))

    def of_image(probabilities: jax.Array, boxes: jax.Array) -> tuple[jax.Array, ...]:
        scores, labels = probabilities.max(-1), probabilities.argmax(-1)
        best = top_k_indices(scores, min(count, len(scores)))
        return boxes[best], scores[best], labels[best]

    pixels = _in_pixels(outputs.boxes[:, -1], outputs.extent)
    boxes, scores, labels = jax.vmap(of_image)(probabilities, pixels)
    return boxes, scores, labels
