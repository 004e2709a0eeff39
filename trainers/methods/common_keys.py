"""Config keys that several methods have."""

from trainers.config import rules
from trainers.config.keys import Key

BY_FOUR = rules.Rule(
    "a multiple of 4, from 8 up", lambda x: rules.whole(8).accepts(x) and x % 4 == 0
)
ZOOM = Key("augment.zoom", (1.0, 1.0), rules.RANGE, "The zoom, where 1 shows the whole image.")
FLIP = Key("augment.flip", 0.5, rules.FRACTION, "The chance of a left-right flip.")
FLIP_VERTICAL = Key("augment.flip_vertical", 0.0, rules.FRACTION, "The chance of an up-down flip.")
COLOUR = Key(
    "augment.colour",
    0.25,
    rules.FRACTION,
    "The largest change of brightness, contrast, saturation.",
)
