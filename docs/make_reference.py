"""Writes reference.md, and the command line's index of keys, from the keys' declarations."""

import json
from collections.abc import Iterable
from pathlib import Path

from foveal.quick_checks import KEYS_FILE
from trainers.config.keys import Condition, Key
from trainers.config.loading import load_recipe
from trainers.config.shared_keys import SHARED_KEYS
from trainers.config.values import Values
from trainers.methods import BUILT_IN, find_task

PAGE = Path(__file__).with_name("reference.md")
_INTRODUCTION = """# Config reference

`python -m docs.make_reference` writes this page from the keys' declarations. A default of `None` is
derived from the data and the machine, or is off; a run prints what it derived. The last column says
whether a run resumes over a change of the key, and which commands take it besides `train`, `check`,
`describe` and `fetch`. `review` takes the keys of `eval`, and `convert` those of `pack`.
[Configuration](config.md) explains how the keys work together.
"""


def _condition(condition: Condition) -> str:
    state = " or ".join(condition.values) or "set"
    return f" {'Not if' if condition.negated else 'Only if'} `{condition.key}` is {state}."


def _table(title: str, keys: Iterable[Key], values: Values) -> str:
    rows = []
    for key in sorted(keys, key=lambda key: list(values).index(key.name)):
        takes = key.rule.wants if len(key.rule.wants) < 260 else "see the method's page"
        resume = ["resume, in some cases" if callable(key.resume) else "resume"] * bool(key.resume)
        meaning = key.help + "".join(map(_condition, key.applies))
        cells = f"`{key.name}`", f"`{values[key.name]!r}`", takes, meaning
        rows.append(f"| {' | '.join(cells)} | {', '.join([*resume, *key.commands])} |\n")
    head = "| Key | Default | Takes | Meaning | Also |\n|---|---|---|---|---|\n"
    return f"\n## {title}\n\n{head}{''.join(rows)}"


def page() -> str:
    shared = {name: key.default for name, key in SHARED_KEYS.items()}
    text = _INTRODUCTION + _table("Every task", SHARED_KEYS.values(), shared)
    for task in BUILT_IN:
        values, keys = load_recipe(task).values | {"task": ""}, find_task(task).declared_keys()
        own = (x for n, x in keys.items() if x != SHARED_KEYS.get(n) or values[n] != shared[n])
        text += _table(f"`{task}`", own, values)
    return text


def key_index() -> str:
    """The keys' names alone, with which the command line refuses a mistyped one at once."""
    own = {x: [n for n in find_task(x).declared_keys() if n not in SHARED_KEYS] for x in BUILT_IN}
    return json.dumps({"shared": list(SHARED_KEYS)} | own, indent=0) + "\n"


if __name__ == "__main__":
    KEYS_FILE.write_text(key_index())
    PAGE.write_text(page())
