"""The learning rate as a function of the number of finished steps."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from ml_collections import ConfigDict

from trainers.optim.options import options_for

Schedule = Callable[[ArrayLike], jax.Array]


class Clock(NamedTuple):
    """The current step, the length of the warm-up and that of the schedule, all in steps."""

    now: jax.Array
    warmup: int
    span: int

    def remaining(self, after_warmup: bool) -> jax.Array:
        """The fraction of the decay that is still to come, from 1 down to 0."""
        start = self.warmup if after_warmup else 0
        return jnp.clip((self.span - self.now) / max(self.span - start, 1), 0, 1)


def constant(rate: float, clock: Clock) -> ArrayLike:
    return rate


def cosine(
    rate: float, clock: Clock, *, end_rate: float = 0.0, after_warmup: bool = True
) -> ArrayLike:
    return end_rate + (rate - end_rate) * jnp.sin(jnp.pi / 2 * clock.remaining(after_warmup)) ** 2


def polynomial(
    rate: float,
    clock: Clock,
    *,
    power: float = 0.9,
    end_rate: float = 0.0,
    after_warmup: bool = True,
) -> ArrayLike:
    return end_rate + (rate - end_rate) * clock.remaining(after_warmup) ** power


def multistep(
    rate: float, clock: Clock, *, milestones: Sequence[int], factor: float = 0.1
) -> ArrayLike:
    return rate * factor ** (clock.now >= jnp.array(milestones)).sum()


def exponential(rate: float, clock: Clock, *, every: int, factor: float = 0.1) -> ArrayLike:
    return rate * factor ** (clock.now // every)


def phased(rate: float, clock: Clock, *, phases: Sequence[Mapping[str, Any]]) -> ArrayLike:
    """Piecewise schedule: each phase ramps or jumps to its rate, updated every `every` steps."""
    value, start = jnp.asarray(rate), 0
    for phase in phases:
        every, length = phase.get("every") or 1, phase["length"]
        elapsed = clock.now // every * every - start
        share = jnp.clip(elapsed / length, 0, 1) if phase["kind"] == "ramp" else elapsed > 0
        share = jnp.where(clock.now >= start + length, 1, share)
        value = jnp.where(clock.now > start, (1 - share) * rate + share * phase["rate"], value)
        rate, start = phase["rate"], start + length
    return value


SCHEDULES: dict[str, Callable[..., ArrayLike]] = {
    "constant": constant,
    "cosine": cosine,
    "polynomial": polynomial,
    "multistep": multistep,
    "exponential": exponential,
    "phases": phased,
}


def _restarted(peak: float, floor: ArrayLike, now: jax.Array, span: int) -> jax.Array:
    """A short warm-up and a cosine decay of their own, from the schedule's last rate and back."""
    clock = Clock(now, min(span // 20, 1000), span)
    share = jnp.minimum((now + 1) / (clock.warmup + 1), cosine(1, clock))
    return jnp.maximum(peak - floor, 0) * share + floor


def make_schedule(config: ConfigDict) -> Schedule:
    """The schedule of a resolved config, in which every time is in steps."""
    schedule, rate = config.schedule, config.optimizer.learning_rate
    kind, warmup = SCHEDULES[schedule.name], schedule.warmup_steps
    batch = config.train.batch_size
    scale = batch / (config.optimizer.base_batch_size or batch)

    def rate_after(steps: ArrayLike) -> jax.Array:
        now = jnp.asarray(steps)
        rising = schedule.warmup_rate + (rate - schedule.warmup_rate) * now / max(warmup, 1)
        main = kind(rate, Clock(now, warmup, schedule.steps), **options_for(kind, schedule))
        for start, end in itertools.pairwise((*(schedule.restarts or ()), config.train.steps)):
            main = jnp.where(
                now >= start, _restarted(rate / 2, main, now - start, end - start), main
            )
        return scale * jnp.where(now < warmup, rising, main)

    return rate_after


def other_settings(config: ConfigDict, step: ArrayLike) -> dict[str, ArrayLike]:
    """The value after `step` steps of each optimizer setting scheduled in `schedule.others`."""
    betas = zip(("beta1", "beta2"), config.optimizer.betas or (), strict=False)
    starts = dict(config.optimizer) | dict(betas)
    clock, values = Clock(jnp.asarray(step), 0, config.schedule.steps), {}
    for other in config.schedule.others:
        kind, name = SCHEDULES[other["name"]], other["setting"]
        values[name] = kind(float(starts[name]), clock, **options_for(kind, other))
    return values
