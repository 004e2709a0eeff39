"""The learning rate as a function of the number of finished steps."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from trainers.config.config import Config

_CHUNK = 1024  # Steps whose values are computed together, as each fetch waits for the device.


def _decay(rate: float, options: Mapping[str, Any]) -> optax.Schedule:
    """The schedule that the `schedule` keys in `options` name, from `rate` on, without warm-up."""
    match options["name"]:
        case "multistep":
            drops = collections.Counter(options["milestones"])
            factors = {step: options["factor"] ** count for step, count in drops.items()}
            return optax.piecewise_constant_schedule(rate, factors)
        case "exponential":
            return optax.exponential_decay(
                rate, options["every"], options["factor"], staircase=True
            )
        case "phases":
            return lambda step: _phased(rate, jnp.asarray(step), options["phases"])
        case "constant":
            return optax.constant_schedule(rate)
    start = options["warmup_steps"] if options["after_warmup"] else 0
    length, end_rate = max(options["steps"] - start, 1), options["end_rate"]
    if options["name"] == "polynomial":
        return optax.polynomial_schedule(rate, end_rate, options["power"], length, start)
    cosine = optax.cosine_decay_schedule(rate, length, end_rate / rate)
    return lambda step: cosine(step - start)


def _phased(rate: float, now: jax.Array, phases: Sequence[Mapping[str, Any]]) -> jax.Array:
    """Each phase ramps or jumps to its rate, which it updates every `every` steps."""
    value, start = jnp.asarray(rate), 0
    for phase in phases:
        every, length = phase.get("every") or 1, phase["length"]
        elapsed = now // every * every - start
        share = jnp.clip(elapsed / length, 0, 1) if phase["kind"] == "ramp" else elapsed > 0
        share = jnp.where(now >= start + length, 1, share)
        value = jnp.where(now > start, (1 - share) * rate + share * phase["rate"], value)
        rate, start = phase["rate"], start + length
    return value


def _restarted(peak: float, floor: ArrayLike, now: jax.Array, span: int) -> jax.Array:
    """A short warm-up and a cosine decay of their own, from the schedule's last rate and back."""
    warmup = min(span // 20, 1000)
    decay = optax.cosine_decay_schedule(1.0, span - warmup)(jnp.maximum(now - warmup, 0))
    return jnp.maximum(peak - floor, 0) * jnp.minimum((now + 1) / (warmup + 1), decay) + floor


def make_schedule(config: Config) -> optax.Schedule:
    """The schedule of a resolved config, in which every time is in steps."""
    schedule, rate, batch = config.schedule, config.optimizer.learning_rate, config.train.batch_size
    warmup = optax.linear_schedule(schedule.warmup_rate, rate, max(schedule.warmup_steps, 1))
    decay, scale = _decay(rate, schedule), batch / (config.optimizer.base_batch_size or batch)

    def rate_after(steps: ArrayLike) -> jax.Array:
        now = jnp.asarray(steps)
        main = decay(now)
        for start, end in itertools.pairwise((*(schedule.restarts or ()), config.train.steps)):
            anew = _restarted(rate / 2, main, now - start, end - start)
            main = jnp.where(now >= start, anew, main)
        return scale * jnp.where(now < schedule.warmup_steps, warmup(now), main)

    return rate_after


def other_settings(config: Config, step: ArrayLike) -> dict[str, ArrayLike]:
    """The value after `step` steps of each optimizer setting scheduled in `schedule.others`."""
    beta1, beta2 = config.optimizer.betas
    starts = {**config.optimizer, "beta1": beta1, "beta2": beta2}
    others = {other["setting"]: other for other in config.schedule.others}
    return {name: _decay(float(starts[name]), other)(step) for name, other in others.items()}


class Schedule:
    """Each step's `rate` and other scheduled settings, as float32 scalars on the host.

    They are the compiled step's arguments, so runs of different lengths share one program.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._first: int | None = None
        self._values: dict[str, np.ndarray] = {}

    def __call__(self, step: int) -> dict[str, np.float32]:
        """The values after `step` finished steps."""
        first = step // _CHUNK * _CHUNK
        if first != self._first:
            self._first, self._values = first, self._from(first)
        return {name: values[step - first] for name, values in self._values.items()}

    @property
    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        names = ("rate", *(other["setting"] for other in self._config.schedule.others))
        return dict.fromkeys(names, jax.ShapeDtypeStruct((), np.float32))

    def _from(self, first: int) -> dict[str, np.ndarray]:
        rate_after = make_schedule(self._config)

        def values(step: jax.Array) -> dict[str, ArrayLike]:
            return {"rate": rate_after(step), **other_settings(self._config, step)}

        steps = np.arange(first, first + _CHUNK, dtype=np.int32)
        return {n: np.asarray(x, np.float32) for n, x in jax.jit(jax.vmap(values))(steps).items()}
