"""Writes reference.md from the configs, their comments and their rules."""

import re
from pathlib import Path

import configs
from configs.base import base_config
from trainers.config import rules
from trainers.config.loading import load_recipe
from trainers.config.values import Values, flatten
from trainers.tasks import BUILT_IN, find_task

PAGE = Path(__file__).with_name("reference.md")
_INTRODUCTION = """# Config reference

`python -m docs.make_reference` writes this page from `configs/`. A default of `None` is derived
from the data and the machine, or is off; a run prints what it derived. [Configuration](config.md)
explains how the keys work together.
"""
_SECTION = re.compile(r"config\.(\w+)(?: = section|\.update)\(")
_KEY = re.compile(r"\s*(?:config\.(\w+)\.)?(\w+) ?=.*  # (.*)")


def _comments(name: str) -> dict[str, str]:
    source = Path(configs.__file__).with_name(f"{name}.py").read_text().partition("if preset:")[0]
    found, section = {}, ""
    for line in source.splitlines():
        section = opening[1] if (opening := _SECTION.search(line)) else section
        if match := _KEY.fullmatch(line):
            found[f"{match[1] or section}.{match[2]}"] = match[3]
    return found


def _table(
    title: str, values: Values, known: dict[str, rules.Rule], comments: dict[str, str]
) -> str:
    def takes(key: str) -> str:
        return known[key].wants if len(known[key].wants) < 110 else "see the docs"

    rows = "".join(
        f"| `{key}` | `{value!r}` | {takes(key)} | {comments.get(key, '')} |\n"
        for key, value in values.items()
        if key != "task"
    )
    return f"\n## {title}\n\n| Key | Default | Takes | Note |\n|---|---|---|---|\n{rows}"


def page() -> str:
    shared = flatten(base_config(""))
    text = _INTRODUCTION + _table("Every task", shared, rules.SHARED, _comments("base"))
    for task in BUILT_IN:
        values, own = load_recipe(task).values, find_task(task).rules
        changed = {key: x for key, x in values.items() if key in own or x != shared[key]}
        text += _table(f"`{task}`", changed, rules.SHARED | dict(own), _comments(task))
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
