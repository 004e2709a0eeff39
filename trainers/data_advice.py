"""Things in a data set that can be trained on, but are probably mistakes."""

import collections
import itertools
import re

from input_pipelines.dataset import Dataset
from input_pipelines.disk.scan import stats_of
from input_pipelines.errors import DataIssue

_ALIKE = "Classes that differ only in case or spelling"
IDENTICAL = _ACROSS, _WITHIN = (
    "Identical images in different splits",
    "Identical images in a split",
)
_MIN_LETTERS = 5  # Shorter words often differ by one letter, as `car` and `cat` do.


def alike_classes(dataset: Dataset) -> list[DataIssue]:
    """Pairs of names that differ in case, separators, a plural's s, or one slip of the finger."""
    names = [category.name for category in dataset.classes if len(category.name) > 1]
    by_key: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for name in names:
        plain = re.sub(r"[\s_.-]+", "", name.casefold()).removesuffix("s")
        by_key[plain][name] = None
        # Two words one edit apart become equal by dropping a letter from either or from both.
        for index, letter in enumerate(plain if len(plain) >= _MIN_LETTERS else ""):
            is_own_word = re.search(rf"(^|[\s_.-]){re.escape(letter)}([\s_.-]|$)", name.casefold())
            if letter.isalpha() and index and not is_own_word:
                by_key[plain[:index] + plain[index + 1 :]][name] = None
    pairs = dict.fromkeys(pair for alike in by_key.values() for pair in itertools.pairwise(alike))
    return [
        DataIssue(dataset.source, _ALIKE, f"{a!r} and {b!r}. If they are one, use data.rename.")
        for a, b in pairs
    ]


def identical_images(dataset: Dataset) -> list[DataIssue]:
    """Each image of a scanned set whose pixels another has, with those across splits first."""
    first: dict[int, tuple[str, str]] = {}
    issues, splits = [], dataset.splits
    # These two repeat the other splits on purpose.
    names = [x for x in splits if x not in ("trainval", "trainaug") or "train" not in splits]
    for split in sorted(names, key=lambda name: name.startswith("train")):
        for record in splits[split]:
            if (pixels := stats_of(record).pixels) not in first:
                first[pixels] = split, record.name
            elif (other := first[pixels])[0] == split:
                issues.append(DataIssue(record.name, _WITHIN, f"It is the same as {other[1]}."))
            else:
                detail = f"It is in {split}, and the same as {other[1]} in {other[0]}."
                issues.append(DataIssue(record.name, _ACROSS, detail))
    return sorted(issues, key=lambda issue: issue.kind != _ACROSS)
