"""The text network: an optional localiser, a spatial transformer and a recogniser."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.see import sampler
from models.see.localisers import Localiser


class Reading(NamedTuple):
    log_probabilities: jax.Array  # [N, T, steps, 1 + characters], the blank first.
    crops: jax.Array | None = None  # [N, views, T, 2, 3]
    counts: jax.Array | None = None  # [N, characters]


class TextNetwork(nn.Module):
    recogniser: nn.Module
    localiser: Localiser | None = None
    crop_size: tuple[int, int] = (50, 50)
    views: int = 1  # Side by side in each image.
    dtype: DTypeLike = jnp.float32

    def __call__(self, images: jax.Array, regions: int) -> Reading:
        """`images [N, H, W, 3]` are RGB in 0..255. No parameter's shape depends on `regions`."""
        n, height, _, _ = images.shape
        x = (images / 255).astype(self.dtype).reshape(n, height, self.views, -1, 3).swapaxes(1, 2)
        if self.localiser is None:
            return Reading(nn.log_softmax(self.recogniser(x[:, :, None])))
        x = jax.lax.collapse(x, 0, 2)
        crops, presence, counts = self.localiser(x, regions)
        cut = sampler.sample(x, crops, self.crop_size)
        read = nn.log_softmax(self.recogniser(cut.reshape(n, self.views, *cut.shape[1:])))
        if presence is not None:  # Where the localiser found nothing, the region is blank.
            read += nn.log_sigmoid(presence)[..., None, None]
            blank = jnp.logaddexp(read[..., :1], nn.log_sigmoid(-presence)[..., None, None])
            read = jnp.concatenate([blank, read[..., 1:]], -1)
        return Reading(read, crops.reshape(n, self.views, regions, 2, 3), counts)
