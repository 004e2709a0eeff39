"""CenterNet with one loss term changed. Its recipes, and everything else, stay as they are.

foveal --import=examples/changed_loss.py --config=heavy_heatmap [--config.data.path=DIR]
"""

from typing import Any

import jax

from foveal import extend as fv


class HeavyHeatmap(fv.CenterNet, name="heavy_heatmap"):
    config_keys = (
        fv.Key("loss.heatmap_weight", 2.0, fv.rules.number(), "The weight of the heatmap's loss."),
    )

    def losses(self, outputs: Any, batch: Any, key: jax.Array) -> dict[str, jax.Array]:
        terms = super().losses(outputs, batch, key)
        return terms | {"heatmap": self.config.loss.heatmap_weight * terms["heatmap"]}
