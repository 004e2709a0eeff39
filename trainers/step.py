"""The train step: a pure function from a state and a batch to the next state and metrics."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax.typing import ArrayLike

from models.layers.feature_cache import FEATURES
from trainers.optim import patterns
from trainers.optim.loss_scale import LossScale
from trainers.optim.optimizers import make_optimizer
from trainers.state import Tensors, TrainState, Weights, nested
from trainers.task import Batch, Task

Carry = TypeVar("Carry")
#: The learning `rate` at one step, and the optimizer settings that `schedule.others` changes.
Scheduled = Mapping[str, ArrayLike]


class Metrics(NamedTuple):
    """Scalars of one step."""

    terms: dict[str, jax.Array]  # The weighted loss terms.
    rate: jax.Array
    gradient_norm: jax.Array
    loss_scale: jax.Array
    applied: jax.Array  # False if the update was skipped for not being finite.
    settings: dict[str, ArrayLike]  # Of the optimizer, where `schedule.others` changes them.


class Gradients(NamedTuple):
    grads: Tensors
    terms: dict[str, jax.Array]
    batch_stats: Tensors


class TrainStep:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._config = config = task.config
        self._frozen = (*config.optimizer.freeze, *task.frozen_patterns())
        self._optimizer = dict(config.optimizer)
        self._optimizer["rate_multipliers"] += tuple(task.fine_tuning.layer_rates())

    def trainable(self, tensors: Tensors) -> Tensors:
        return {n: x for n, x in tensors.items() if not patterns.matches(n, self._frozen)}

    def features(self, weights: Weights, batch: Batch) -> Batch:
        """What the network marks for the feature cache, as batch entries."""
        inputs = self._task.inputs(batch)
        _, marked = self._task.model.apply(weights.variables(), *inputs, mutable=[FEATURES])
        return traverse_util.flatten_dict(marked, sep="/")

    def first_state(self, weights: Weights) -> TrainState:
        params, optimizer = self.trainable(weights.params), self._optimizer
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            weights=weights,
            optimizer=make_optimizer(optimizer, params, rate=0.0).init(params),
            average=Weights(*map(self.trainable, weights)) if optimizer["average_decay"] else None,
            loss_scale=LossScale.create(self._config.train.loss_scale),
        )

    def __call__(
        self, state: TrainState, batch: Batch, scheduled: Scheduled
    ) -> tuple[TrainState, Metrics]:
        grads, terms, batch_stats = self.gradients(state, batch)
        params, rate = self.trainable(state.weights.params), jnp.asarray(scheduled["rate"])
        settings = {name: value for name, value in scheduled.items() if name != "rate"}
        optimizer = make_optimizer(self._optimizer, params, rate, **settings)
        updates, optimizer_state = optimizer.update(grads, state.optimizer, params)
        weights = Weights(state.weights.params | optax.apply_updates(params, updates), batch_stats)
        decay = settings.get("average_decay", self._config.optimizer.average_decay)
        updated = state._replace(
            weights=weights, optimizer=optimizer_state, average=_updated_ema(state, weights, decay)
        )
        norm = optax.tree.norm(grads)
        # A norm, because XLA would copy a plain sum into every tensor's update, and a deep network
        # would compile for minutes.
        finite = jnp.isfinite(optax.tree.norm((norm, terms, batch_stats)))
        kept = jax.tree.map(
            lambda new, old: new if new is old else jnp.where(finite, new, old), updated, state
        )
        scale = state.loss_scale
        if self._config.train.loss_scale == "dynamic":
            kept = kept._replace(loss_scale=scale.adapted(finite))
        metrics = Metrics(terms, rate, norm, scale.value, finite, settings)
        return kept._replace(step=state.step + 1), metrics

    def several(
        self, state: TrainState, batches: Sequence[Batch], scheduled: Sequence[Scheduled]
    ) -> tuple[TrainState, list[Metrics]]:
        """One step per batch, in a single dispatch."""
        if len(batches) == 1:
            state, metrics = self(state, batches[0], scheduled[0])
            return state, [metrics]
        inputs = jax.tree.map(lambda *x: jnp.stack(x), *zip(batches, scheduled, strict=True))
        state, stacked = _scan(lambda state, pair: self(state, *pair), state, inputs)
        return state, [jax.tree.map(operator.itemgetter(i), stacked) for i in range(len(batches))]

    def gradients(self, state: TrainState, batch: Batch) -> Gradients:
        """Of the trainable tensors, as the mean over the `train.accumulate` parts of the batch."""
        parts = self._config.train.accumulate
        key = jax.random.fold_in(jax.random.key(self._config.seed), state.step)
        if parts == 1:
            return self._gradients(state.weights, state.loss_scale, batch, key)

        def add_part(carry: tuple[Tensors, Tensors], part: tuple[Batch, jax.Array]) -> Any:
            # Without the barrier XLA may compute all the parts at once, and save no memory.
            (total, batch_stats), part = jax.lax.optimization_barrier((carry, part))
            weights = state.weights._replace(batch_stats=batch_stats)
            grads, terms, batch_stats = self._gradients(weights, state.loss_scale, *part)
            return (optax.tree.add_scale(total, 1 / parts, grads), batch_stats), terms

        # Every `parts`-th image goes together, so each device keeps the images that it has.
        split = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), batch)
        start = (
            optax.tree.zeros_like(self.trainable(state.weights.params)),
            state.weights.batch_stats,
        )
        (grads, batch_stats), terms = _scan(add_part, start, (split, jax.random.split(key, parts)))
        return Gradients(grads, jax.tree.map(jnp.mean, terms), batch_stats)

    def losses(
        self, params: Tensors, weights: Weights, batch: Batch, key: jax.Array
    ) -> tuple[dict[str, jax.Array], Tensors]:
        """The loss terms and the new batch statistics, with `params` in place among `weights`."""
        frozen = weights.batch_stats.keys() - self.trainable(weights.batch_stats).keys()

        def forward(batch: Batch, key: jax.Array) -> tuple[Any, Tensors]:
            model_key, loss_key = jax.random.split(key)
            variables = weights._replace(params=weights.params | params).variables()
            variables |= nested({n: x for n, x in batch.items() if n.startswith(f"{FEATURES}/")})
            variables["frozen"] = nested(dict.fromkeys(frozen, True))
            outputs, changed = self._task.model.apply(
                variables,
                *self._task.inputs(batch),
                mutable=["batch_stats"],
                rngs={"dropout": model_key},
            )
            return self._task.losses(outputs, batch, loss_key), Weights.of(changed).batch_stats

        terms, stats = _mean_over_groups(forward, batch, key, self._config.train.group_size)
        return terms, stats | {name: weights.batch_stats[name] for name in frozen}

    def _gradients(
        self, weights: Weights, scale: LossScale, batch: Batch, key: jax.Array
    ) -> Gradients:
        def scaled_loss(params: Tensors) -> tuple[jax.Array, Any]:
            terms, stats = self.losses(params, weights, batch, key)
            return scale.value * sum(terms.values()), (terms, stats)

        grads, extras = jax.grad(scaled_loss, has_aux=True)(self.trainable(weights.params))
        return Gradients(optax.tree.scale(1 / scale.value, grads), *extras)


def _updated_ema(state: TrainState, weights: Weights, decay: ArrayLike) -> Weights | None:
    if state.average is None:
        return None
    # EMA warm-up, or the starting weights would linger through a short run.
    decay = jnp.minimum(decay, (1 + state.step) / (10 + state.step))
    pairs = zip(state.average, weights, strict=True)
    latest = Weights(*({name: new[name] for name in old} for old, new in pairs))
    return jax.tree.map(lambda old, new: old + (1 - decay) * (new - old), state.average, latest)


def _mean_over_groups(
    function: Callable[[Batch, jax.Array], Any], batch: Batch, key: jax.Array, size: int | None
) -> Any:
    """As if each `size` images were on a device of their own, however many devices there are."""
    images = len(next(iter(batch.values())))
    if size is None or size >= images:
        return function(batch, key)
    groups = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), batch)
    results = jax.vmap(function)(groups, jax.random.split(key, images // size))
    return jax.tree.map(lambda x: x.mean(0), results)


def _scan(
    body: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, xs: Any
) -> tuple[Carry, Any]:
    # On CPU, convolution gradients inside a loop run about 50 times slower than unrolled.
    return jax.lax.scan(body, carry, xs, unroll=jax.default_backend() == "cpu")
