"""Localisation networks, which predict T crops for each of the images `[N, H, W, 3]`."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from models.layers import Conv, ConvNorm, avg_pool
from models.layers.ops import at_least_float32
from models.see import sampler
from models.see.layers import LSTM, ResidualBlock, Unit, halve

_IDENTITY = np.eye(2, 3, dtype=np.float32)
_ZEROS = nn.initializers.zeros


class Located(NamedTuple):
    crops: jax.Array  # [N, T, 2, 3]
    presence: jax.Array | None = None  # [N, T]: the logit that a crop holds any text.
    counts: jax.Array | None = None  # [N, characters]: how many of each the image seems to hold.


class Localiser(nn.Module):
    start: tuple[float, float]  # An untrained crop's (height, width), as fractions of the image.
    keep_rotation: float

    def drop_rotation(self, crops: jax.Array) -> jax.Array:
        key = self.make_rng("dropout") if self.has_rng("dropout") else None
        return sampler.drop_rotation(crops, self.keep_rotation, key)

    def starting_crop(self) -> np.ndarray:
        return _IDENTITY * np.array([*self.start[::-1], 0], np.float32)


class CountingLocaliser(Localiser):
    """Finds characters by learning to count them, and puts each crop on a cluster of them.

    The published localiser learns from the text loss alone, which gives no signal until a crop
    happens to hold readable text. The transcription also tells how often each character occurs, and
    a map whose sum must match that lights up on the characters within a few hundred steps.
    """

    characters: int = 10
    width: int = 32

    @nn.compact
    def __call__(self, images: jax.Array, regions: int) -> Located:
        x = ConvNorm(self.width // 2, 3, 2, name="unit1")(images)
        x = ConvNorm(self.width, 3, 2, name="unit2")(x)
        for number in (3, 4):
            x = ConvNorm(self.width, name=f"unit{number}")(x)
        x = ConvNorm(2 * self.width, 3, 2, name="unit5")(x)
        prior = nn.initializers.constant(np.log(3 / (x.shape[1] * x.shape[2] * self.characters)))
        logits = Conv(self.characters, 1, bias_init=prior, name="characters")(x)
        found = nn.sigmoid(at_least_float32(logits))

        centres, spreads, masses = self._clusters(jax.lax.stop_gradient(found.sum(-1)), regions)
        state = LSTM(self.width, name="lstm")(jnp.dstack([10 * spreads, masses / 4]))
        changes = nn.Dense(6, kernel_init=_ZEROS, precision="highest", name="corrections")(state)
        changes = changes.reshape(-1, regions, 2, 3)
        # Corrections are in the crop's own units, and scale it by a factor, so none can flip it.
        own = jnp.where(_IDENTITY == 1, jnp.exp(changes / 4), changes / 4)
        crops = own * np.array(self.start[::-1], np.float32)[:, None]
        crops += centres[..., None] * np.array([0, 0, 1], np.float32)
        return Located(self.drop_rotation(crops), 8 * (masses - 0.5), found.sum((1, 2)))

    @nn.nowrap
    def _clusters(self, density: jax.Array, regions: int) -> tuple[jax.Array, ...]:
        """Centres and spreads `[N, T, 2]` as (x, y) and masses `[N, T]`, in reading order."""
        n, rows, columns = density.shape
        places = np.indices((rows, columns))[::-1].reshape(2, -1).T * 2 / (columns, rows) - 1
        places, left = places.astype(np.float32), density.reshape(n, -1)
        reach = np.array(self.start[::-1], np.float32) * (1.3, 0.8)

        def near(centre: jax.Array) -> jax.Array:
            return jnp.exp(-(((places - centre[..., None, :]) / reach) ** 6).sum(-1))

        clusters = []
        for _ in range(regions):
            centre = jnp.asarray(places)[left.argmax(-1)]
            for _ in range(2):  # From the strongest cell to the middle of its cluster.
                window = near(centre)
                mass = (left * window).sum(-1, keepdims=True)
                shares = (left * window / (mass + 1e-6))[..., None]
                centre = (shares * places).sum(1)
            spread = jnp.sqrt((shares * (places - centre[:, None]) ** 2).sum(1))
            clusters.append(jnp.hstack([centre, spread, mass]))
            left *= 1 - window
        table = jnp.stack(clusters, 1)
        order = table[..., 1] + 0.1 * table[..., 0] + 10 * (table[..., 4] < 0.5)
        table = jnp.take_along_axis(table, order.argsort(1)[..., None], 1)
        return table[..., :2], table[..., 2:4], table[..., 4]


class _Trunk(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = avg_pool(nn.relu(Unit(self.width, name="stem")(x)), size=2, stride=2)
        x = halve(ResidualBlock(self.width, name="block1")(x))
        return halve(ResidualBlock(self.width * 3 // 2, name="block2")(x))


class PublishedLocaliser(Localiser):
    """SEE's localiser: one feature vector of the whole image is fed to an LSTM once per region."""

    width: int = 32  # Channels of the first convolutions, as published.
    pool_stride: int = 2
    recurrent_output: bool = False  # The six numbers come from a second LSTM.
    spread_over: int = 0  # Each of this many crops starts at a place of its own.
    refine_size: tuple[int, int] | None = None  # Correct each crop from a look at it, at this size.

    @nn.compact
    def __call__(self, images: jax.Array, regions: int) -> Located:
        x = _Trunk(self.width, name="trunk")(images)
        x = ResidualBlock(x.shape[-1], name="block3")(x)
        x = avg_pool(x, 5, self.pool_stride)
        x = nn.relu(LSTM(256, name="lstm")(at_least_float32(x).reshape(len(x), -1), steps=regions))
        if self.recurrent_output:
            crops = LSTM(6, name="crops")(x)
        else:
            start = nn.initializers.constant(self.starting_crop().ravel())
            crops = nn.Dense(
                6, kernel_init=_ZEROS, bias_init=start, precision="highest", name="crops"
            )(x)
        crops = crops.reshape(-1, regions, 2, 3)
        if self.spread_over:
            shifts = self._places(self.spread_over)[:regions]
            crops += self.starting_crop() * self.recurrent_output + shifts
        crops = self.drop_rotation(crops)
        if self.refine_size:
            x = sampler.sample(images, crops, self.refine_size)
            x = _Trunk(self.width, name="refine_trunk")(jax.lax.collapse(x, 0, 2))
            x = x.reshape(*crops.shape[:2], -1)
            change = nn.Dense(6, kernel_init=_ZEROS, precision="highest", name="refine")(x).reshape(
                crops.shape
            )
            crops += jnp.matmul(crops[..., :2], self.drop_rotation(change), precision="highest")
        return Located(crops)

    @nn.nowrap
    def _places(self, regions: int) -> np.ndarray:
        """Shifts `[T, 2, 3]` in reading order, along the side that has more room."""
        room = 1 - np.array(self.start[::-1])
        shifts = np.zeros((regions, 2, 3), np.float32)
        axis = int(room[1] >= room[0])
        shifts[:, axis, 2] = room[axis] * np.linspace(-1, 1, 2 * regions + 1)[1::2]
        return shifts
