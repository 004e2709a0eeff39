"""What scoring and predicting need of a model, whether JAX or ONNX Runtime runs it."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from input_pipelines.example import Example, Record
from input_pipelines.splitting.history import SeenImages
from trainers.config.config import Config
from trainers.runs.folder import RunFolder
from trainers.task import Task

T = TypeVar("T")
U = TypeVar("U")
_LOADING_THREADS = 4


class InferenceOutput(NamedTuple):
    example: Example
    prediction: Any
    losses: dict[str, float]  # Means over this example's views; empty unless asked for.
    seconds: float | None = None  # From its pixels to the prediction, if it ran alone.


#: Gives one output per example, in order.
Infer = Callable[[Iterable[Example]], Iterator[InferenceOutput]]


class TrainedModel(Protocol):
    @property
    def config(self) -> Config: ...

    @property
    def task(self) -> Task: ...

    @property
    def folder(self) -> RunFolder | None:
        """None unless the model is a run's checkpoint."""

    @property
    def location(self) -> str | None:
        """Its file or checkpoint. None for a method's published model."""

    @property
    def step(self) -> int: ...

    @property
    def description(self) -> str:
        """Completes "Scoring ...", as "step 400" does."""

    def inference(self, batch_size: int, with_losses: bool = False) -> Infer: ...

    def with_room_for(self, records: Sequence[Record]) -> Self:
        """The model with the limits that Foveal chose raised to what scoring `records` needs."""

    def seen_images(self) -> SeenImages | None:
        """The images that it must not be scored on, if they are known."""


def prefetch_map(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Like `map`, but a few items ahead in threads."""
    with ThreadPoolExecutor(_LOADING_THREADS) as pool:
        futures: collections.deque[Future[U]] = collections.deque()
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > 2 * _LOADING_THREADS:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
