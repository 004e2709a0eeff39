"""Finding objects in a large image tile by tile, and joining those that cross a seam."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from input_pipelines import instance_masks
from input_pipelines.boxes import box_areas, box_intersections, box_iou
from input_pipelines.instance_masks import ROIMasks
from input_pipelines.predictions import Detections, Instances, Keypoints
from trainers.inference.tiling import window_starts

D = TypeVar("D", bound=Detections)
_SAME_IOU = 0.5  # Of what two tiles show of an object, where both can see it.
_AT_THE_EDGE = 0.02  # A side this near a tile's edge, as a share of the tile, was cut by it.
_STRONG = 0.5  # Only parts with this share of the best one's score shape the object.
_OUTWARD = np.array([-1, -1, 1, 1])


def windows(size: Sequence[int], window: Sequence[int], stride: Sequence[int] | None) -> np.ndarray:
    """The tiles `[T, 4]` as (x0, y0, x1, y1). The arguments are (height, width) in pixels."""
    stride = stride or [max(1, 2 * side // 3) for side in window]
    starts = itertools.product(*map(window_starts, size, window, stride))
    corners = np.array([(x, y) for y, x in starts])
    return np.hstack([corners, np.minimum(corners + window[::-1], size[::-1])])


def joined(parts: Sequence[D], tiles: np.ndarray, size: tuple[int, ...]) -> D:
    """The objects of an image of `size` (height, width), from those in each tile's own pixels.

    An object's score is the mean over the tiles that show it, weighted by how much each shows. So
    a fragment at a tile's edge counts for little, unless the next tile confirms it.
    """
    placed = [moved(part, tile, size) for part, tile in zip(parts, tiles, strict=True)]
    found = type(parts[0]).concatenate(placed)
    if not len(found):
        return found
    tile_of = np.repeat(np.arange(len(tiles)), [len(part) for part in parts])
    own = tiles[tile_of]
    margin = _AT_THE_EDGE * np.tile(own[:, 2:] - own[:, :2], 2)
    cut = (np.abs(found.boxes - own) <= margin) & (own != (0, 0, *size[::-1]))
    boxes, scores, clearest, crops, whole = [], [], [], [], []
    for members in _groups(found, tile_of, tiles):
        strong = members[found.scores[members] >= _STRONG * found.scores[members].max()]
        box, is_whole = _box_of(
            found.boxes[strong], found.scores[strong], cut[strong], margin[strong]
        )
        if isinstance(found, Instances):
            box, crop = _mask_of(found.select(strong), own[strong])
            crops.append(crop)
        shown = (box_intersections(box[None], tiles)[0] / max(box_areas(box[None])[0], 1e-6)) ** 2
        score = shown[tile_of[members]] @ found.scores[members] / max(shown.sum(), 1e-6)
        boxes.append(box)
        whole.append(is_whole)
        scores.append(score if is_whole else score / 2)
        # Corners and keypoints are not averaged, but come from the tile that shows them best.
        clarity = shown[tile_of[members]] * found.scores[members]
        clearest.append(members[clarity.argmax()])
        if isinstance(found, Keypoints):
            surest = members[(clarity[:, None] * found.keypoints[members, :, 2]).argmax(0)]
            found.keypoints[clearest[-1]] = found.keypoints[surest, np.arange(len(surest))]
    merged = dataclasses.replace(
        found.select(clearest), boxes=np.array(boxes), scores=np.array(scores)
    )
    if isinstance(merged, Instances):
        merged.masks = ROIMasks(merged.boxes, crops, size)
    return merged.select((box_areas(merged.boxes) > 0) & ~_slivers(merged, np.array(whole)))


def _slivers(found: Detections, whole: np.ndarray) -> np.ndarray:
    """Which objects are cut off, and lie within a better one of their class."""
    slivers = np.zeros_like(whole)
    for index in np.flatnonzero(~whole):
        box = found.boxes[index, None]
        better = (found.scores > found.scores[index]) & (found.labels == found.labels[index])
        slivers[index] = (box_intersections(box, found.boxes[better]) >= 0.8 * box_areas(box)).any()
    return slivers


def moved(part: D, tile: np.ndarray, size: tuple[int, ...]) -> D:
    """The objects of a `tile` (x0, y0, x1, y1), in an image of `size` (height, width)."""
    part = part.shifted(tile[:2])
    if isinstance(part, Instances):
        part.masks = ROIMasks(part.boxes, part.masks.crops, size)
    return part


def _groups(found: Detections, tile_of: np.ndarray, tiles: np.ndarray) -> Iterator[np.ndarray]:
    """The detections of each object, at most one per tile. The surest pairs are joined first."""
    in_tile = [np.flatnonzero(tile_of == tile) for tile in range(len(tiles))]
    pairs: list[tuple[float, int, int]] = []
    for a, b in zip(*np.nonzero(np.triu(box_intersections(tiles, tiles), 1)), strict=True):
        low, high = np.maximum(tiles[a], tiles[b])[:2], np.minimum(tiles[a], tiles[b])[2:]
        first, second = in_tile[a], in_tile[b]
        seen = (found.boxes[x].clip(np.tile(low, 2), np.tile(high, 2)) for x in (first, second))
        iou = box_iou(*seen) * (found.labels[first, None] == found.labels[second])
        rows, columns = np.nonzero(iou >= _SAME_IOU)
        first, second = first[rows], second[columns]
        sure = iou[rows, columns] * np.minimum(found.scores[first], found.scores[second])
        pairs += zip(sure.tolist(), first.tolist(), second.tolist(), strict=True)
    group_of = [{tile: index} for index, tile in enumerate(tile_of.tolist())]
    for _, one, other in sorted(pairs, reverse=True):
        if not group_of[one].keys() & group_of[other].keys():
            both = group_of[one] | group_of[other]
            for index in both.values():
                group_of[index] = both
    for group in {id(group): group for group in group_of}.values():
        yield np.array(list(group.values()))


def _box_of(
    boxes: np.ndarray, scores: np.ndarray, cut: np.ndarray, margin: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Each side from the tiles that show it, and whether every side was shown by some tile."""
    reach = boxes * _OUTWARD
    # The object goes at least as far as any tile's edge that cuts it.
    least = np.where(cut, reach - margin, -np.inf).max(0)
    shown = ~cut & (reach >= least)
    # A part that is cut at the top or bottom may miss the object's widest point, and vice versa.
    cut_across = np.roll(cut, 1, 1) | np.roll(cut, -1, 1)
    votes = (shown & ~cut_across) * scores[:, None]
    mean = (votes * reach).sum(0) / np.maximum(votes.sum(0), 1e-12)
    return np.where(votes.any(0), mean, reach.max(0)) * _OUTWARD, bool(shown.any(0).all())


def _mask_of(parts: Instances, tiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The box and the mask within, of the pixels that at least half of their tiles vote for."""
    corner = np.tile(parts.boxes[:, :2].min(0), 2)
    votes = np.zeros((parts.boxes[:, 2:].max(0) - corner[:2])[::-1], np.float32)
    rows = zip(parts.boxes - corner, tiles - corner, parts.masks.crops, parts.scores, strict=True)
    for (x0, y0, x1, y1), tile, crop, score in rows:
        left, top, right, bottom = tile.clip(0)
        votes[top:bottom, left:right] -= 0.499 * score
        votes[y0:y1, x0:x1] += score * crop
    box, crop = instance_masks.cut(votes > 0)
    return corner + box, crop
