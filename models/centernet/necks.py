"""Necks, which turn a backbone's maps into one at stride 4."""

import flax.linen as nn
import jax

from models.layers import BatchNorm, ConvNorm, ConvTranspose, DeformableConvNorm, LearntUpsample


class DeconvNeck(nn.Module):
    """Three doublings from stride 32 to 4, each after a deformable convolution if so asked.

    With `skips`, each also receives the backbone's map of its size. The paper has none, but they
    bring back the detail that small objects need, which matters most in a short run.
    """

    widths: tuple[int, ...] = (256, 128, 64)
    skips: bool = False
    deformable: bool = False

    @nn.compact
    def __call__(self, features: list[jax.Array]) -> jax.Array:
        *finer, x = features[-4:]
        for index, (width, skip) in enumerate(zip(self.widths, reversed(finer), strict=True)):
            if self.deformable:
                x = DeformableConvNorm(width, name=f"deform{index}")(x)
            init = nn.initializers.normal(0.01)
            x = ConvTranspose(width, kernel_init=init, name=f"up{index}")(x)
            # Halving rounds an odd side up, so doubling can overshoot by a cell.
            x = BatchNorm(name=f"norm{index}")(x[:, : skip.shape[1], : skip.shape[2]])
            if self.skips:
                x += ConvNorm(width, 1, relu=False, name=f"skip{index}")(skip)
            x = nn.relu(x)
        return x


class Merge(nn.Module):
    """Brings a coarse map to a finer one's width and size, and adds them."""

    deformable: bool

    @nn.compact
    def __call__(self, coarse: jax.Array, fine: jax.Array) -> jax.Array:
        unit, width = DeformableConvNorm if self.deformable else ConvNorm, fine.shape[-1]
        upsample = LearntUpsample(fine.shape[1] // coarse.shape[1], name="up")
        return unit(width, name="node")(fine + upsample(unit(width, name="project")(coarse)))


class AggregationNeck(nn.Module):
    """DLA's upsampling: each round lifts all the coarser maps by a level, merging them in turn."""

    deformable: bool = True

    @nn.compact
    def __call__(self, features: list[jax.Array]) -> jax.Array:
        lifted, results = [features[-1]], []
        for turn, x in enumerate(reversed(features[-4:-1])):
            coarser, lifted = lifted, [x]
            for index, coarse in enumerate(coarser):
                lifted.append(x := Merge(self.deformable, name=f"round{turn}_{index}")(coarse, x))
            results.append(x)
        x = results.pop()
        for index, coarse in enumerate(reversed(results)):
            x = Merge(self.deformable, name=f"final{index}")(coarse, x)
        return x
