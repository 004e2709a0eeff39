"""The keypoints of a data set: their names, which mirror which, and which are joined."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

# The words of `left_eye`, `LEFT EYE`, `LShoulder` or `forelegL2`.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class Skeleton(NamedTuple):
    names: tuple[str, ...]
    # For each point, the one that it becomes in a mirror image. None if that is not known.
    flip_idx: tuple[int, ...] | None = None
    edges: tuple[tuple[int, int], ...] = ()  # Pairs of points to join in a picture, from 0.

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        mirrors: Mapping[str, str] | None = None,
        edges: Sequence[Sequence[str]] = (),
    ) -> Self:
        """`mirrors` and `edges` name their points. Without `mirrors`, the names tell the sides."""
        index = {name: number for number, name in enumerate(names)}
        mirrors = mirrors or _mirrors_by_name(names)
        is_settled = all(mirrors.get(name) in index for name in names)
        flip_idx = tuple(index[mirrors[name]] for name in names) if is_settled else None
        pairs = ((index[a], index[b]) for a, b in edges if a in index and b in index)
        return cls(tuple(names), flip_idx, tuple(dict.fromkeys(pairs)))

    @classmethod
    def of_json(cls, fields: Sequence[Any]) -> Self:
        names, flip_idx, edges = fields
        return cls(tuple(names), flip_idx and tuple(flip_idx), tuple(map(tuple, edges)))

    def only(self, names: Sequence[str]) -> "Skeleton":
        """The skeleton of these points, in their order."""
        own = self.names
        mirrors = {own[a]: own[b] for a, b in enumerate(self.flip_idx or ())}
        return Skeleton.of(names, mirrors, [(own[a], own[b]) for a, b in self.edges])


def numbered_points(count: int) -> tuple[str, ...]:
    """Names for points that a format only numbers."""
    return tuple(f"point_{number}" for number in range(count))


def _mirrors_by_name(names: Sequence[str]) -> dict[str, str]:
    """Empty if no name has a side, since `p1` and `p2` may mirror each other all the same."""
    by_words = {tuple(word.lower() for word in _WORD.findall(name)): name for name in names}
    others = {name: tuple(_OTHER_SIDE.get(x, x) for x in words) for words, name in by_words.items()}
    mirrors = {name: by_words[words] for name, words in others.items() if words in by_words}
    # Two names such as `leftear` and `rightear` may be sides in a way that the words do not show.
    middle = [
        re.sub("left|right|l|r", "|", x.lower()) for x, other in mirrors.items() if x == other
    ]
    return mirrors if len(set(middle)) == len(middle) < len(mirrors) else {}
