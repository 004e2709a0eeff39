"""`metrics.jsonl`: one line of JSON for each logged step."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from etils import epath

from trainers.runs import storage


def read(path: epath.Path) -> list[dict[str, Any]]:
    if not path.exists():
        return []
    rows = []
    for line in path.read_bytes().splitlines():
        with contextlib.suppress(ValueError):  # A crash can cut the last line short.
            rows.append(json.loads(line))
    return rows


def rewrite(path: epath.Path, rows: Iterable[Mapping[str, Any]]) -> None:
    storage.write(path, "".join(storage.to_json(dict(row)) for row in rows))


def append(path: epath.Path, row: Mapping[str, Any]) -> None:
    if not storage.is_local(path):  # An object in a bucket cannot grow.
        rewrite(path, [*read(path), row])
        return
    with storage.writing(path), open(path, "ab") as file:
        file.write(storage.to_json(dict(row)).encode(errors="backslashreplace"))
