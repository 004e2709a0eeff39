"""Working out what the values in a user's masks mean, by looking at all of them."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from input_pipelines.dataset import Dataset
from input_pipelines.errors import DataError, DataIssue, InstanceIdsError, summary
from input_pipelines.example import IGNORE, Record
from input_pipelines.formats.masks import blends, class_files, contents, meanings, records
from input_pipelines.formats.masks.class_files import ListedClass
from input_pipelines.formats.masks.contents import Contents
from input_pipelines.formats.masks.meanings import Meaning
from input_pipelines.formats.masks.records import COLOUR, MaskRecord

_SHOWN_CLASSES, _SHOWN_VALUES = 40, 3


class Pair(NamedTuple):
    split: str
    image: Path
    mask: Path


def dataset_of(
    root: Path,
    layout: str,
    pairs: Sequence[Pair],
    meaning: Meaning,
    problems: Sequence[DataIssue] = (),
) -> Dataset:
    splits: dict[str, list[Record]] = collections.defaultdict(list)
    for split, image, mask in pairs:
        name = image.relative_to(root).as_posix() if image.is_relative_to(root) else image.name
        splits[split].append(MaskRecord(name, image, mask, meaning.coding))
    notes = tuple(filter(None, (*summary(problems), meaning.note)))
    return Dataset(str(root), layout, meaning.classes, dict(splits), notes, problems=(*problems,))


def survey(root: Path, pairs: Sequence[Pair], names: Sequence[str] | None) -> Meaning:
    """Infers the masks' classes and encoding. `names` override any class file in `root`."""
    masks = [pair.mask for pair in pairs]
    named = [ListedClass(name) for name in names] if names else class_files.find(root, masks)
    listed = {entry.colour for entry in named or () if entry.colour}
    found = contents.of_masks(root, masks)
    if by_colour := _go_by_colour(found, listed):
        found = [x.in_colour() for x in found]
    colours = {value for x in found for value in x.values if value >= COLOUR}
    all_grey = all(value == COLOUR | (value & 255) * 0x010101 for value in colours)
    if in_colour := not all_grey or bool(colours and colours <= listed):
        _require_colour(pairs, found, colours)
    # A grey level and a colour of that grey are one value.
    as_one = _as_colour if in_colour else _as_grey
    found = [x._replace(values=list(map(as_one, x.values))) for x in found]
    pixels, inner = contents.totals(found)
    grey = by_colour or not any(x.colours for x in found)
    blended = blends.find(pixels, inner, listed if in_colour else ()) if grey else {}
    values = sorted(pixels.keys() - blended.keys())
    by_mask = [{*x.values} - blended.keys() for x in found]
    if not named and _look_like_instances(by_mask):
        raise InstanceIdsError(
            f"Each mask in {root} has numbers or colours of its own, as instance ids do. If "
            "they are, set data.format=instance_maps. If not, name them in data.classes."
        )
    names = [entry.name for entry in named or ()]
    if in_colour:
        meaning = _with_blends(meanings.of_colours(root, values, named), blended, pixels)
    elif len(names) <= 2 and _is_blurred_binary(values, blended):
        meaning = meanings.binary(names, {value: value // 128 for value in range(256)})
    elif named and named[0].value is not None:
        meaning = _with_blends(meanings.of_listed_values(named, values), blended, pixels)
    else:
        meaning = meanings.of_numbers(root, values, by_mask, names, grey)
        meaning = _with_blends(meaning, blended, pixels)
    if len(meaning.classes) > IGNORE:
        raise DataError(
            f"The masks in {root} hold {len(meaning.classes)} different values, and the limit is "
            f"{IGNORE} classes. Were they resized smoothly, or saved as JPEG once?"
        )
    for pair, x in zip(pairs, found, strict=True):
        meaning.coding.require_known(x.values, pair.mask)
    coding = dataclasses.replace(meaning.coding, by_colour=by_colour)
    return Meaning(meaning.classes, coding, f"{meaning.note} {_mapping(meaning, pixels)}".strip())


def _as_colour(value: int) -> int:
    return COLOUR | (value * 0x010101 if value < 256 else value)


def _as_grey(value: int) -> int:
    return value & 255 if value >= COLOUR else value


def _go_by_colour(found: Sequence[Contents], listed: set[int]) -> bool:
    """Whether palette images mean their colours, and not their indices as is usual."""
    with_palette = [x for x in found if x.colours]
    pairs = {pair for x in with_palette for pair in zip(x.values, x.colours, strict=True)}
    indices, colours = {index for index, _ in pairs}, {colour for _, colour in pairs}
    in_rgb = {value for x in found for value in x.values if value >= COLOUR}
    if not pairs or (listed and colours <= listed and len(colours) >= len(indices)):
        return bool(pairs)
    if any(value != COLOUR | (value & 255) * 0x010101 for value in in_rgb):
        return True
    # A program that shrinks PNGs numbers each file's colours anew, and stores only those.
    trimmed = all(x.palette_size == len(x.values) for x in with_palette)
    with_greys = len(with_palette) < sum(bool(x.values) for x in found) and trimmed
    return with_greys or (len(pairs) > len(indices) and (trimmed or len(pairs) > len(colours)))


def _require_colour(pairs: Sequence[Pair], found: Sequence[Contents], colours: set[int]) -> None:
    for pair, x in zip(pairs, found, strict=True):
        odd = [v for v in x.values if 0 < v < COLOUR and COLOUR | v * 0x010101 not in colours]
        if odd:
            other = next(p for p, y in zip(pairs, found, strict=True) if colours & {*y.values})
            raise DataError(
                f"The mask {pair.mask} holds numbers such as {odd[0]}, but {other.mask} holds "
                "colours. Save all the masks in one way.",
                file=pair.mask,
            )


def _look_like_instances(by_mask: Sequence[set[int]]) -> bool:
    counted = [sorted(values - {0, IGNORE}) for values in by_mask]
    gapless = all(values == list(range(1, len(values) + 1)) for values in counted)
    if gapless and len({len(values) for values in counted if values}) >= 4:
        return True
    # Panoptic ids, or a random colour for each object, hardly ever come twice.
    uses = collections.Counter(value for values in by_mask for value in values if value > IGNORE)
    once = sum(count == 1 for count in uses.values())
    return len(by_mask) >= 4 and once >= len(by_mask) and once > 0.8 * len(uses)


def _is_blurred_binary(values: list[int], blended: Mapping[int, int | None]) -> bool:
    if blended:
        return values == [0, IGNORE]
    # No set has this many classes just under 255; a blurred border between 0 and 255 does.
    return sum(200 <= value < IGNORE for value in values) >= 8 and values[-1] == IGNORE


def _with_blends(
    meaning: Meaning, blended: Mapping[int, int | None], pixels: Mapping[int, int]
) -> Meaning:
    if not blended:
        return meaning
    label_of = meaning.coding.label_of
    labels = {value: IGNORE if x is None else label_of(x) for value, x in blended.items()}
    share = sum(pixels[value] for value in blended) / sum(pixels.values())
    note = (
        f"The masks have blended edges ({share:.2%} of the pixels), which take the class that they "
        "nearly are, or else are ignored."
    )
    return meaning.with_labels(labels, note)


def _mapping(meaning: Meaning, pixels: Mapping[int, int]) -> str:
    """What became of each value that occurs, with the share of the pixels."""
    by_label = collections.defaultdict(list)
    for value in sorted(pixels, key=pixels.__getitem__, reverse=True):
        by_label[meaning.coding.label_of(value)].append(value)
    parts, total = [], sum(pixels.values())
    for label, values in sorted(by_label.items()):
        shown = ", ".join(map(records.describe_value, values[:_SHOWN_VALUES]))
        if len(values) > _SHOWN_VALUES:
            shown += f" and {len(values) - _SHOWN_VALUES:,} more"
        name = "ignored" if label == IGNORE else meaning.classes[label].name
        parts.append(f"{shown} = {name} ({sum(pixels[x] for x in values) / total:.1%})")
    if len(parts) > _SHOWN_CLASSES:
        parts[_SHOWN_CLASSES - 2 : -1] = ["..."]
    return f"Mask values: {'; '.join(parts)}."
