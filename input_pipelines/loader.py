"""The training stream, in which a batch is a pure function of the seed and the step."""

import contextlib
import dataclasses
import functools
import multiprocessing
import multiprocessing.resource_tracker
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np

from input_pipelines.allocator import keep_freed_memory
from input_pipelines.example import Example, Record, Sample

Transform = Callable[[Example, np.random.Generator], Sample]
_ORDER, _AUGMENTATION = range(2)
_SHARED_MEMORY, _BATCHES_PER_WORKER = "/dev/shm", 6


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


def workers_that_fit(batch_bytes: int) -> int | None:
    """How many workers' batches fit the free shared memory, or None if it has no such limit."""
    if not os.path.isdir(_SHARED_MEMORY):
        return None
    return int(0.9 * shutil.disk_usage(_SHARED_MEMORY).free / (_BATCHES_PER_WORKER * batch_bytes))


@contextlib.contextmanager
def batches(stream: Interleaved, steps: range, workers: int) -> Iterator[Iterator[Sample]]:
    """The batches of `steps`, made ahead by `workers` processes, or by a thread if that is 0."""
    import grain  # Slow to import, and only training needs it.

    # Grain deals out whole batches here, so the number of workers cannot change them.
    source = grain.MapDataset.source(steps).map(stream.batch)
    ahead = grain.ReadOptions(num_threads=1, prefetch_buffer_size=2)
    dataset = source.to_iter_dataset(ahead)
    if workers and steps:
        options = grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=2)
        dataset = dataset.mp_prefetch(options, worker_init_fn=_start_worker)
    iterator = iter(dataset)
    try:
        with _children_sheltered() if workers else contextlib.nullcontext():
            iterator.start_prefetch()
        yield iterator
    finally:
        iterator.close()


@contextlib.contextmanager
def _children_sheltered() -> Iterator[None]:
    """Processes started inside see no stop signal sent to the whole group.

    They have to outlive such a signal, because the trainer finishes its step first.
    """
    # The tracker ignores the other two signals itself, and unblocks them here as it starts.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    multiprocessing.resource_tracker.ensure_running()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _start_worker(index: int, count: int) -> None:
    # A worker that used JAX would otherwise take the accelerator's memory, or fail to lock it.
    os.environ["JAX_PLATFORMS"] = "cpu"
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_platforms", "cpu")
    cv2.setNumThreads(0)
    keep_freed_memory()
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
