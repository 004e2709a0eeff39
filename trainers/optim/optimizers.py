"""Optimizers as optax chains over flat dictionaries of tensors.

The stages' names are part of the checkpoint format.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from ml_collections import ConfigDict

from trainers.optim import patterns
from trainers.optim.options import options_for

Stage = tuple[str, optax.GradientTransformation]


class Shared(NamedTuple):
    """The stages that every optimizer has, and orders in its own way."""

    decay: Stage
    rate: Stage


def sgd(
    shared: Shared, *, momentum: float = 0.9, nesterov: bool = False, rate_in_velocity: bool = False
) -> list[Stage]:
    """With the rate in the velocity, a drop in the rate fades in and does not apply at once."""
    velocity = ("velocity", optax.trace(momentum, nesterov))
    if rate_in_velocity:
        return [shared.decay, shared.rate, velocity]
    return [shared.decay, velocity, shared.rate]


def adam(
    shared: Shared,
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    epsilon: float = 1e-8,
    uncorrected_epsilon: bool = False,
) -> list[Stage]:
    """Weight decay joins the gradient, as an L2 penalty would."""
    return [shared.decay, _moments(betas, epsilon, uncorrected_epsilon), shared.rate]


def adamw(
    shared: Shared,
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    epsilon: float = 1e-8,
    uncorrected_epsilon: bool = False,
) -> list[Stage]:
    return [_moments(betas, epsilon, uncorrected_epsilon), shared.decay, shared.rate]


def lamb(
    shared: Shared, *, betas: tuple[float, float] = (0.9, 0.999), epsilon: float = 1e-6
) -> list[Stage]:
    trust = ("trust", optax.scale_by_trust_ratio())
    return [_moments(betas, epsilon, False), shared.decay, trust, shared.rate]


OPTIMIZERS: dict[str, Callable[..., list[Stage]]] = {
    "sgd": sgd,
    "adam": adam,
    "adamw": adamw,
    "lamb": lamb,
}


def _moments(betas: tuple[float, float], epsilon: float, uncorrected_epsilon: bool) -> Stage:
    plain = optax.scale_by_adam(*betas, epsilon)

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        # Adding epsilon before the bias correction equals adding this larger one after it.
        larger = epsilon / jnp.sqrt(1 - betas[1] ** (state.count + 1))
        return optax.scale_by_adam(*betas, larger).update(grads, state, params)

    return "moments", plain._replace(update=update) if uncorrected_epsilon else plain


def make_optimizer(
    config: ConfigDict, names: Collection[str], rate: ArrayLike, **changed: ArrayLike
) -> optax.GradientTransformation:
    """The chain for `config.optimizer` over the trainable tensors `names`, as it is at one step."""
    now = dict(config) | changed
    if config.betas:
        now["betas"] = tuple(changed.get(f"beta{n + 1}", x) for n, x in enumerate(config.betas))

    def multiplier(name: str) -> float:
        pairs = config.rate_multipliers
        return next((factor for pattern, factor in pairs if patterns.matches(name, [pattern])), 1.0)

    def decay(updates: Any, params: Any) -> dict[str, jax.Array]:
        decayed = [name for name in names if not patterns.matches(name, config.no_decay)]
        return updates | {
            name: updates[name] + now["weight_decay"] * params[name] for name in decayed
        }

    def descend(updates: Any, params: Any) -> dict[str, jax.Array]:
        return {name: updates[name] * (-multiplier(name) * rate) for name in names}

    decays = config.weight_decay or "weight_decay" in changed
    shared = Shared(
        decay=("decay", optax.stateless(decay) if decays else optax.identity()),
        rate=("rate", optax.stateless(descend)),
    )
    stages = []
    if config.clip_value:
        stages.append(("clip_value", optax.clip(now["clip_value"])))
    if config.clip_norm:
        stages.append(("clip_norm", optax.clip_by_global_norm(now["clip_norm"])))
    kind = OPTIMIZERS[config.name]
    return optax.named_chain(*stages, *kind(shared, **options_for(kind, now)))
