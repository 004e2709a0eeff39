"""Renders this folder's Jinja templates. Every value is escaped, so users' text stays text."""

import base64
from typing import Any

from trainers.reporting import console


def render(template: str, **values: Any) -> str:
    import jinja2  # Commands that write no page need not wait for it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("foveal", "reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
    )
    environment.filters["base64"] = to_base64
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(template).render(values)


def _printable(value: Any) -> Any:
    """Spells out control characters in text. Jinja's `Markup`, a subclass, is left as it is."""
    return console.printable(value) if type(value) is str else value


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
