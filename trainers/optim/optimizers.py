"""Optimizers as optax chains over flat dictionaries of tensors.

The stages' names are part of the checkpoint format.
"""

import inspect
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from trainers.config.spelling import did_you_mean
from trainers.errors import ConfigError
from trainers.optim import patterns

Stage = tuple[str, optax.GradientTransformation]
Factory = Callable[..., optax.GradientTransformation]
_REGISTERED: dict[str, Factory] = {}


def register_optimizer(name: str, make: Factory) -> None:
    """Offers `make(learning_rate, **optimizer.options)` as an `optimizer.name`.

    It is called at each step with that step's rate. Clipping, decoupled weight decay, the factors
    on some tensors' rates and the EMA are added around it.
    """
    _REGISTERED[name] = make


def make_optimizer(
    options: Mapping[str, Any], names: Collection[str], rate: Any, **changed: ArrayLike
) -> optax.GradientTransformation:
    """The chain for the `optimizer` keys over the trainable tensors `names`, as it is at one step.

    `changed` are the settings that `schedule.others` has moved.
    """
    now = {**options, **changed}
    decayed = [name for name in names if not patterns.matches(name, now["no_decay"])]
    if not (options["weight_decay"] or "weight_decay" in changed):
        decayed = []

    def decay(factor: ArrayLike) -> Stage:
        def add(updates: Any, params: Any) -> dict[str, jax.Array]:
            return updates | {name: updates[name] + factor * params[name] for name in decayed}

        return "decay", optax.stateless(add)

    def scale(factor: ArrayLike) -> Stage:
        def multiplier(name: str) -> float:
            pairs = now["rate_multipliers"]
            return next((x for pattern, x in pairs if patterns.matches(name, [pattern])), 1.0)

        def multiply(updates: Any, params: Any) -> dict[str, jax.Array]:
            return {name: updates[name] * (multiplier(name) * factor) for name in names}

        return "rate", optax.stateless(multiply)

    stages: list[Stage] = []
    if options["clip_value"]:
        stages.append(("clip_value", optax.clip(now["clip_value"])))
    if options["clip_norm"]:
        stages.append(("clip_norm", optax.clip_by_global_norm(now["clip_norm"])))
    l2, descend = decay(now["weight_decay"]), scale(-rate)
    velocity = ("velocity", optax.trace(now["momentum"], now["nesterov"]))
    match now["name"]:
        case "sgd" if now["rate_in_velocity"]:  # A drop in the rate then fades in.
            stages += [l2, descend, velocity]
        case "sgd":
            stages += [l2, velocity, descend]
        case "adam":
            stages += [l2, _moments(now), descend]
        case "adamw":
            stages += [_moments(now), l2, descend]
        case "lamb":
            stages += [_moments(now), l2, ("trust", optax.scale_by_trust_ratio()), descend]
        case name:
            whole = _by_name(name, rate, dict(now["options"]))
            stages += [("optimizer", whole), decay(-rate * now["weight_decay"]), scale(1.0)]
    return optax.named_chain(*stages)


def _moments(options: Mapping[str, Any]) -> Stage:
    betas = [options.get(f"beta{n + 1}", beta) for n, beta in enumerate(options["betas"])]
    plain = optax.scale_by_adam(*betas, options["epsilon"])

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        # Adding epsilon before the bias correction equals adding this larger one after it.
        larger = options["epsilon"] / jnp.sqrt(1 - betas[1] ** (state.count + 1))
        return optax.scale_by_adam(*betas, larger).update(grads, state, params)

    return "moments", plain._replace(update=update) if options["uncorrected_epsilon"] else plain


def _by_name(name: str, rate: ArrayLike, options: dict[str, Any]) -> optax.GradientTransformation:
    """A registered optimizer or one of optax's, without a weight decay of its own."""
    try:
        make = _REGISTERED.get(name) or operator.attrgetter(name)(optax)
        parameters = inspect.signature(make).parameters
    except (AttributeError, TypeError):
        known = [*_REGISTERED, *dir(optax), *(f"contrib.{x}" for x in dir(optax.contrib))]
        raise ConfigError(
            f"optimizer.name: optax has no {name}.{did_you_mean(name, known)} "
            "For an optimizer of your own, pass --import=MODULE."
        ) from None
    if "weight_decay" in parameters:
        options = {"weight_decay": 0.0} | options
    return make(learning_rate=rate, **options)


def require_usable(options: Mapping[str, Any], params: Mapping[str, Any]) -> None:
    """Raises for wrong options, or for an optimizer that needs more than gradients."""

    def one_update(params: Any) -> Any:
        optimizer = make_optimizer(options, params, jnp.ones(()))
        return optimizer.update(params, optimizer.init(params), params)

    try:
        jax.eval_shape(one_update, params)
    except TypeError as error:
        raise ConfigError(f"optimizer.name={options['name']} cannot be used: {error}") from error
