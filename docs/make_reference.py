"""Writes reference.md, and the command line's index of keys, from the keys' declarations."""

import json
from collections.abc import Iterable
from pathlib import Path

from foveal.quick_checks import KEYS_FILE
from trainers.config.files import base_config, default_config
from trainers.config.keys import Key
from trainers.config.shared_keys import SHARED_KEYS
from trainers.config.values import Values, flatten
from trainers.methods import BUILT_IN, find_task
from trainers.task import declared_keys

PAGE = Path(__file__).with_name("reference.md")
_INTRODUCTION = """# Config reference

`python -m docs.make_reference` writes this page from the keys' declarations. A default of `None` is
off, or comes from the recipe, the data or the machine; `describe` shows which. The last column says
whether a run resumes over a change of the key, and which commands take it besides `train`, `check`,
`describe` and `fetch`. `review` takes the keys of `eval`, and `convert` those of `pack`.
[Configuration](config.md) explains how the keys work together.
"""


def _meaning(key: Key) -> str:
    sentences = [key.help, *(f"Only if {condition.text}." for condition in key.applies)]
    if key.recipe_needs:
        sentences.append(
            f"A recipe sets it only if {' and '.join(x.text for x in key.recipe_needs)}."
        )
    if key.follows:
        sentences.append(f"Unless set, it follows {', '.join(f'`{x}`' for x in key.follows)}.")
    return " ".join(sentences)


def _table(title: str, keys: Iterable[Key], values: Values) -> str:
    rows = []
    for key in sorted(keys, key=lambda key: list(values).index(key.name)):
        takes = key.rule.wants if len(key.rule.wants) < 260 else "see the method's page"
        also = list(key.commands)
        if key.resume:
            also.insert(0, "resume, in some cases" if callable(key.resume) else "resume")
        cells = f"`{key.name}`", f"`{values[key.name]!r}`", takes, _meaning(key)
        rows.append(f"| {' | '.join(cells)} | {', '.join(also)} |\n")
    head = "| Key | Default | Takes | Meaning | Also |\n|---|---|---|---|---|\n"
    return f"\n## {title}\n\n{head}{''.join(rows)}"


def page() -> str:
    shared = flatten(base_config(""))
    text = _INTRODUCTION + _table("Every task", SHARED_KEYS.values(), shared)
    for task in BUILT_IN:
        values, keys = flatten(default_config(task)) | {"task": ""}, declared_keys(find_task(task))
        own = (x for n, x in keys.items() if x != SHARED_KEYS.get(n) or values[n] != shared[n])
        text += _table(f"`{task}`", own, values)
    return text


def key_index() -> str:
    """The keys' names alone, with which the command line refuses a mistyped one at once."""
    own = {x: [n for n in declared_keys(find_task(x)) if n not in SHARED_KEYS] for x in BUILT_IN}
    return json.dumps({"shared": list(SHARED_KEYS)} | own, indent=0) + "\n"


if __name__ == "__main__":
    KEYS_FILE.write_text(key_index())
    PAGE.write_text(page())
