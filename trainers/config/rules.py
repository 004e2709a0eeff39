"""The types and ranges that a config key can have."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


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
        f"a list, each item {rule.wants}",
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


def mapping(wants: str, values: Rule) -> Rule:
    """A dict with texts as its keys, or the pairs of one."""
    pairs = many(row("", TEXT, values))
    return Rule(wants, lambda x: pairs.accepts(tuple(x.items()) if isinstance(x, dict) else x))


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
