"""The detectors that can sit under the mask head, and their share of its config."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from trainers.config.keys import REQUIRED, Key, when
from trainers.config.rules import number, one_of
from trainers.config.settings import Settings
from trainers.config.values import Values, flatten, to_config
from trainers.methods import backbones, detr_settings
from trainers.methods.centernet import CenterNetMethod
from trainers.methods.detector import Detector
from trainers.methods.detr import DETRMethod


def _with_pyramid(network: Any, *inputs: Any) -> tuple[Any, Any]:
    outputs = network(*inputs)
    return outputs, outputs.pyramid


class MaskBase(NamedTuple):
    method: type[Detector]
    #: Runs its network, and returns the outputs and the maps that masks are read from.
    run: Callable[..., tuple[Any, Any]]
    #: Its settings that the mask method decides.
    fixed: Values
    #: Its defaults where the detectors differ, or where its own config file gives them.
    defaults: Values

    def _missing(self, values: Values) -> Values:
        keys = self.method.declared_keys().values()
        return {
            x.name: x.default for x in keys if x.name not in values and x.default is not REQUIRED
        }

    def config(self, config: ConfigDict) -> ConfigDict:
        """The detector's own config. Flips are left to the mask method."""
        values = flatten(config)
        return to_config(values | self._missing(values) | self.fixed | {"test.flip": False})

    @contextlib.contextmanager
    def own_keys(self, settings: Settings) -> Iterator[None]:
        """Within the block, `settings` also has the detector's keys that the mask method lacks."""
        lent = self._missing(settings.values) | self.fixed
        settings.values |= lent
        try:
            yield
        finally:
            for name in lent:
                del settings.values[name]
                settings.derived.pop(name, None)


DETECTORS = {
    "detr": MaskBase(
        DETRMethod, lambda network, *x: network.with_maps(*x), {}, {"loss.giou_weight": 2.0}
    ),
    "centernet": MaskBase(
        CenterNetMethod,
        _with_pyramid,
        {"model.boxes": "distances"},
        {
            "loss.giou_weight": 5.0,
            "optimizer.clip_norm": 35.0,
            "data.by_orientation": False,
            "data.whole_cells": False,
        },
    ),
}


def _only_for(detector: str, key: Key) -> Key:
    return dataclasses.replace(key, applies=when("model.detector", detector))


_OF_BOTH = ("model.name", "loss.giou_weight")
KEYS = (
    Key("model.detector", "detr", one_of(*DETECTORS), "The detector under the mask head.",
        inherit=True),
    *backbones.BackboneMethod.config_keys,
    *DETRMethod.config_keys,
    *(_only_for("detr", key) for key in detr_settings.KEYS if key.name not in _OF_BOTH),
    *(_only_for("centernet", CenterNetMethod.declared_keys()[f"model.{name}"])
      for name in ("widths", "head_width", "size_prior")),
    Key("loss.giou_weight", None, number(), "The weight of the boxes' generalised IoU."),
)  # fmt: skip
