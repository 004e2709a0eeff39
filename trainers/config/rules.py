"""What each config key may hold. Tasks describe their own keys with the same rules."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from trainers.config.values import Values, did_you_mean
from trainers.errors import ConfigError


class Rule(NamedTuple):
    wants: str
    accepts: Callable[[Any], bool]


def whole(least: int = 1, most: float = math.inf) -> Rule:
    wants = f"a whole number from {least} " + ("up" if most == math.inf else f"to {most}")
    return Rule(wants, lambda x: type(x) is int and least <= x <= most)


def number(least: float = 0, most: float = math.inf) -> Rule:
    wants = f"a number from {least:g} " + ("up" if most == math.inf else f"to {most:g}")
    return Rule(wants, lambda x: type(x) in (int, float) and least <= x <= most and x < math.inf)


def one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda x: isinstance(x, str) and x in choices)


def either(*rules: Rule) -> Rule:
    wants = " or ".join(rule.wants for rule in rules)
    return Rule(wants, lambda x: any(rule.accepts(x) for rule in rules))


def optional(rule: Rule) -> Rule:
    return Rule(rule.wants, lambda x: x is None or rule.accepts(x))


def many(rule: Rule, least: int = 0) -> Rule:
    return Rule(
        f"a list in which each is {rule.wants}",
        lambda x: isinstance(x, tuple) and len(x) >= least and all(map(rule.accepts, x)),
    )


def row(wants: str, *rules: Rule) -> Rule:
    def accepts(x: Any) -> bool:
        fits = isinstance(x, tuple) and len(x) == len(rules)
        return fits and all(rule.accepts(item) for rule, item in zip(rules, x, strict=True))

    return Rule(wants, accepts)


def record(**fields: Rule) -> Rule:
    def accepts(x: Any) -> bool:
        fits = isinstance(x, dict) and x.keys() <= fields.keys()
        return fits and all(rule.accepts(x.get(key)) for key, rule in fields.items())

    wants = "; ".join(f"{key}: {rule.wants}" for key, rule in fields.items())
    return Rule(f"a dict ({wants})", accepts)


FLAG = Rule("True or False", lambda x: isinstance(x, bool))
TEXT = Rule("text", lambda x: isinstance(x, str))
POSITIVE = Rule("a number above 0", lambda x: number().accepts(x) and x > 0)
FRACTION = number(0, 1)
SHARE = Rule("a number above 0 and up to 1", lambda x: FRACTION.accepts(x) and x > 0)
DECAY = Rule("a number from 0 to below 1", lambda x: FRACTION.accepts(x) and x < 1)
PATTERNS = many(TEXT)
SIZE = either(whole(), row("(height, width)", whole(), whole()))
RANGE = Rule(
    "(least, most), both above 0", lambda x: row("", POSITIVE, POSITIVE).accepts(x) and x[0] <= x[1]
)
_PHASE = record(
    kind=one_of("ramp", "hold"), rate=number(), length=POSITIVE, every=optional(POSITIVE)
)
_SETTING = one_of(
    "momentum",
    "beta1",
    "beta2",
    "epsilon",
    "weight_decay",
    "clip_norm",
    "clip_value",
    "average_decay",
)
_OTHER_SCHEDULE = either(
    record(setting=_SETTING, name=one_of("exponential"), every=POSITIVE, factor=POSITIVE),
    record(setting=_SETTING, name=one_of("multistep"), milestones=many(POSITIVE), factor=POSITIVE),
    record(setting=_SETTING, name=one_of("phases"), phases=many(_PHASE, least=1)),
)

SHARED: dict[str, Rule] = {
    "task": TEXT,
    "seed": Rule("a whole number from 0 to 2**32 - 1", lambda x: type(x) is int and 0 <= x < 2**32),
    "description": TEXT,
    "preset.data": optional(TEXT),
    "preset.classes": optional(whole(0)),
    "preset.images": optional(whole()),
    "data.path": optional(TEXT),
    "data.format": optional(TEXT),
    "data.image_size": optional(SIZE),
    "data.workers": optional(whole(0)),
    "data.shuffle": FLAG,
    "data.train_split": optional(TEXT),
    "data.val_split": optional(TEXT),
    "model.name": optional(TEXT),
    "model.pretrained": optional(either(FLAG, TEXT)),
    "model.init_from": optional(TEXT),
    "model.init_only": PATTERNS,
    "train.steps": optional(whole()),
    "train.epochs": optional(POSITIVE),
    "train.steps_per_epoch": optional(whole()),
    "train.batch_size": optional(whole()),
    "train.precision": optional(one_of("float32", "bfloat16", "float16")),
    "train.devices": optional(either(whole(), many(whole(0), least=1))),
    "train.shard_state": FLAG,
    "train.accumulate": whole(),
    "train.group_size": optional(whole()),
    "train.remat": FLAG,
    "train.steps_per_dispatch": whole(),
    "train.all_reduce_mb": optional(POSITIVE),
    "train.deterministic": FLAG,
    "train.loss_scale": optional(either(POSITIVE, one_of("dynamic"))),
    "train.max_nonfinite": whole(),
    "train.max_minutes": optional(POSITIVE),
    "train.compile_cache": either(FLAG, TEXT),
    "optimizer.name": one_of("sgd", "adam", "adamw", "lamb"),
    "optimizer.learning_rate": optional(POSITIVE),
    "optimizer.base_batch_size": optional(whole()),
    "optimizer.weight_decay": number(),
    "optimizer.no_decay": PATTERNS,
    "optimizer.rate_multipliers": many(row("(pattern, factor)", TEXT, number())),
    "optimizer.freeze": optional(PATTERNS),
    "optimizer.clip_norm": optional(POSITIVE),
    "optimizer.clip_value": optional(POSITIVE),
    "optimizer.average_decay": optional(DECAY),
    "optimizer.momentum": optional(DECAY),
    "optimizer.nesterov": optional(FLAG),
    "optimizer.rate_in_velocity": optional(FLAG),
    "optimizer.betas": optional(row("two numbers from 0 to below 1", DECAY, DECAY)),
    "optimizer.epsilon": optional(POSITIVE),
    "optimizer.uncorrected_epsilon": optional(FLAG),
    "schedule.name": one_of(
        "constant", "cosine", "polynomial", "multistep", "exponential", "phases"
    ),
    "schedule.unit": one_of("steps", "epochs"),
    "schedule.steps": optional(whole()),
    "schedule.warmup_steps": optional(whole(0)),
    "schedule.warmup_epochs": optional(number()),
    "schedule.warmup_rate": number(),
    "schedule.end_rate": optional(number()),
    "schedule.power": optional(POSITIVE),
    "schedule.after_warmup": optional(FLAG),
    "schedule.milestones": optional(many(POSITIVE)),
    "schedule.factor": optional(POSITIVE),
    "schedule.every": optional(POSITIVE),
    "schedule.phases": optional(many(_PHASE, least=1)),
    "schedule.others": many(_OTHER_SCHEDULE),
    "curriculum.paths": many(TEXT),
    "curriculum.steps": optional(whole()),
    "curriculum.share": optional(number(0.01, 0.99)),
    "curriculum.window": whole(2),
    "curriculum.tolerance": number(),
    "curriculum.min_score": number(),
    "curriculum.stop_when_settled": optional(FLAG),
    "log.every": optional(whole()),
    "log.tensorboard": FLAG,
    "log.report": FLAG,
    "log.profile": optional(row("(first step, last step)", whole(), whole())),
    "log.graph": FLAG,
    "eval.enabled": FLAG,
    "eval.every": optional(whole()),
    "eval.at_steps": optional(many(whole())),
    "eval.at_epochs": optional(many(POSITIVE)),
    "eval.batch_size": optional(whole()),
    "eval.max_batches": optional(whole()),
    "eval.fast_every": optional(whole()),
    "eval.fast_batches": optional(whole()),
    "eval.patience": optional(whole()),
    "checkpoint.enabled": FLAG,
    "checkpoint.every": optional(whole()),
    "checkpoint.every_minutes": optional(POSITIVE),
    "checkpoint.keep": whole(0),
}


def check(values: Values, task_rules: Mapping[str, Rule]) -> None:
    """Refuses a missing key, a key that nothing reads, and a value that breaks its rule."""
    rules = SHARED | dict(task_rules)
    for key in values.keys() - rules.keys():
        raise ConfigError(f"Nothing reads the config key {key}.{did_you_mean(key, rules)}")
    for key, rule in rules.items():
        if key not in values:
            raise ConfigError(f"The config lacks {key}. Start yours from a packaged config.")
        if not rule.accepts(values[key]):
            raise ConfigError(f"{key} must be {rule.wants}, not {values[key]!r}.")
