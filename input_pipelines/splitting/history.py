"""What a run remembers of its data: the split that it began with, and the images that it saw."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from input_pipelines.dataset import Dataset
from input_pipelines.disk import fingerprint
from input_pipelines.example import Record
from input_pipelines.splitting import groups
from input_pipelines.splitting.groups import Identities


class StoredSplit(NamedTuple):
    """The names of one curriculum level's images, in order."""

    train: Sequence[str]
    val: Sequence[str]
    # None if the run did not record them. An image in neither split is then taken to be left out.
    left_out: Sequence[str] | None

    @classmethod
    def of_levels(cls, saved: fingerprint.Fingerprint, count: int) -> list["StoredSplit"]:
        """One for each of the `count` levels that were opened, or none if nothing validated.

        A task may have cut the last of them into several, and put one without `val` in front.
        """
        levels = [level for level in fingerprint.names_by_level(saved) if "val" in level]
        if len(levels) < count:
            return []
        splits = []
        for parts in [*([level] for level in levels[: count - 1]), levels[count - 1 :]]:
            train, val, left_out = (
                [name for part in parts for name in part.get(role, ())]
                for role in ("train", "val", fingerprint.LEFT_OUT)
            )
            splits.append(cls(train, val, left_out if fingerprint.LEFT_OUT in parts[0] else None))
        return splits

    def applied_to(self, level: Dataset) -> Dataset:
        """The level with each known image on its stored side. New ones keep theirs."""
        known = {*self.train, *self.val, *(self.left_out or ())}
        splits: dict[str, Sequence[Record]] = {}
        for role, other, names in (("train", "val", self.train), ("val", "train", self.val)):
            # Two splits may use one name for different images, so the role's own come first.
            by_name = collections.defaultdict[str, list[Record]](list)
            for record in (*level.splits[role], *level.left_out, *level.splits[other]):
                by_name[record.name].append(record)
            stored = [by_name[name].pop(0) for name in names if by_name[name]]
            new = [record for record in level.splits[role] if record.name not in known]
            splits[role] = stored if self.left_out is None else stored + new
        if all(list(map(id, x)) == list(map(id, level.splits[role])) for role, x in splits.items()):
            return level
        used = {id(record) for records in splits.values() for record in records}
        every = (*level.splits["train"], *level.splits["val"], *level.left_out)
        left_out = [record for record in every if id(record) not in used]
        note = "The run keeps the split that it began with, and not the one described above."
        return dataclasses.replace(
            level, splits=splits, left_out=left_out, notes=(*level.notes, note)
        )


@dataclasses.dataclass(frozen=True)
class SeenImages:
    """The images that a model must not be scored on, known by their content."""

    #: Those that it trained on, and those that were left out for being too close to them.
    identities: Identities = dataclasses.field(default_factory=lambda: Identities.of([]))
    #: Exact hashes of images that are known to be apart from those, however alike they look.
    held_out: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    #: Of runs without hashes: the checksums of the records, by the bytes that those cover.
    checksums: Mapping[int, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, levels: Sequence[Dataset]) -> "SeenImages":
        """Those of a run on these levels."""
        real = [{**x.splits, fingerprint.LEFT_OUT: x.left_out} for x in levels if x.is_scanned]

        def identities(*roles: str) -> Identities:
            return Identities.of([x for y in real for role in roles for x in y.get(role, ())])

        val = identities("val")
        apart = val.exact[~cls(identities("train"))._matches(val)]
        return cls(identities("train", fingerprint.LEFT_OUT), apart)

    @classmethod
    def of_fingerprint(cls, saved: fingerprint.Fingerprint) -> "SeenImages":
        """For a run that kept only checksums, which cover each image's file and its labels."""
        checksums: dict[int, list[int]] = collections.defaultdict(list)
        trained = [pairs for title, pairs in saved.items() if title.endswith("train")]
        for pairs in trained:
            checksums[fingerprint.former_limit(len(pairs))] += [checksum for _, checksum in pairs]
        return cls(checksums={size: np.array(x, np.int64) for size, x in checksums.items()})

    def after(self, earlier: "SeenImages") -> "SeenImages":
        """These, for a model that began from one that had seen the `earlier` ones."""
        checksums = dict(earlier.checksums)
        for size, values in self.checksums.items():
            checksums[size] = np.union1d(values, checksums.get(size, values))
        identities = Identities.concatenate([self.identities, earlier.identities])
        rows = np.unique(np.c_[identities.exact, identities.group], axis=0, return_index=True)[1]
        return SeenImages(identities.select(rows), self.held_out, checksums)

    def among(self, records: Sequence[Record]) -> np.ndarray:
        """For each scanned record, whether it or a copy of it was seen."""
        found = self._matches(Identities.of(records))
        for size, checksums in self.checksums.items():
            found |= np.isin([record.digest(size) for record in records], checksums)
        return found

    def _matches(self, others: Identities) -> np.ndarray:
        both, count = Identities.concatenate([self.identities, others]), len(self.identities)
        group = groups.connect(len(both), both.copy_links())
        return np.isin(group[count:], group[:count]) & ~np.isin(others.exact, self.held_out)

    def to_arrays(self) -> dict[str, np.ndarray]:
        identities = dataclasses.asdict(self.identities)
        checksums = {f"checksums/{size}": values for size, values in self.checksums.items()}
        return identities | {"held_out": self.held_out} | checksums

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "SeenImages":
        identities = Identities(arrays["exact"], arrays["perceptual"], arrays["group"])
        names = [name for name in arrays if name.startswith("checksums/")]
        checksums = {int(name.removeprefix("checksums/")): arrays[name] for name in names}
        return cls(identities, arrays["held_out"], checksums)
