"""The training stream, in which a batch is a pure function of the seed and the step."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from input_pipelines import workers as worker_processes
from input_pipelines.example import Example, Record, Sample

Transform = Callable[[Example, np.random.Generator], Sample]
_ORDER, _AUGMENTATION = range(2)
_BATCHES_AHEAD = 2


@functools.lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(size)


def transformed(
    transform: Any, records: Sequence[Record], index: int, rng: np.random.Generator
) -> Sample:
    """A record's sample. A transform that `mixes` also gets a function to draw other examples."""
    example = records[index].load()
    if getattr(transform, "mixes", False):
        return transform(example, rng, lambda: records[int(rng.integers(len(records)))].load())
    return transform(example, rng)


def stack(samples: Sequence[Sample]) -> Sample:
    return {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}


def mixed(levels: Sequence[list[Record]], share: float | None) -> list[Record]:
    """All the records, with some repeated so that the last level has about `share` of the list."""
    earlier, newest = [record for level in levels[:-1] for record in level], levels[-1]
    if not earlier or share is None:
        return earlier + newest
    repeats = share / (1 - share) * len(earlier) / len(newest)
    sides = ((earlier, max(1, 1 / repeats)), (newest, max(1, repeats)))
    return [x[i % len(x)] for x, times in sides for i in range(round(times * len(x)))]


@dataclasses.dataclass(frozen=True)
class Stream:
    """Sample i of step s is position `s * batch_size + i` in a stream reshuffled each epoch."""

    records: Sequence[Record]
    transform: Transform
    batch_size: int
    seed: int
    shuffle: bool = True
    host: int = 0
    hosts: int = 1

    def sample(self, position: int) -> Sample:
        epoch, index = divmod(position, len(self.records))
        if self.shuffle:
            index = _epoch_order(self.seed, epoch, len(self.records))[index]
        rng = np.random.default_rng([self.seed, _AUGMENTATION, position])
        return transformed(self.transform, self.records, index, rng)

    def batch(self, step: int) -> Sample:
        """This host's slice of the batch that follows `step` finished steps."""
        share = self.batch_size // self.hosts
        first = step * self.batch_size + self.host * share
        return stack([self.sample(position) for position in range(first, first + share)])


class Interleaved:
    """Takes each batch from one of several streams, in turns that follow their sizes."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self.streams = streams
        sizes = [len(stream.records) for stream in streams]
        turns = np.concatenate([np.c_[np.full(n, i), np.arange(n)] for i, n in enumerate(sizes)])
        times = (turns[:, 1] + 0.5) / np.repeat(sizes, sizes)
        self._turns = turns[np.argsort(times, kind="stable")]

    def batch(self, step: int) -> Sample:
        cycle, place = divmod(step, len(self._turns))
        index, turn = self._turns[place].tolist()
        stream = self.streams[index]
        return stream.batch(cycle * len(stream.records) + turn)


@contextlib.contextmanager
def batches(stream: Interleaved, steps: range, workers: int) -> Iterator[Iterator[Sample]]:
    """The batches of `steps`, made ahead by `workers` processes, or by a thread if that is 0.

    A worker makes whole batches, so their number cannot change them.
    """
    if workers:
        with worker_processes.mapping(stream.batch, steps, workers) as made:
            yield made
        return
    thread = ThreadPoolExecutor(1, thread_name_prefix="loader")
    waiting = collections.deque(thread.submit(stream.batch, x) for x in steps[:_BATCHES_AHEAD])

    def in_order() -> Iterator[Sample]:
        for step in steps[_BATCHES_AHEAD:]:
            waiting.append(thread.submit(stream.batch, step))
            yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    try:
        yield in_order()
    finally:
        thread.shutdown(cancel_futures=True)
