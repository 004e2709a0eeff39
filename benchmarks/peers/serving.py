"""A peer's side of the exchange: one line of facts, then one timed step for each line read."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

from input_pipelines.allocator import keep_freed_memory


def options() -> dict[str, Any]:
    """Also gives this process the allocator setting that Foveal gives itself."""
    keep_freed_memory()
    return json.loads(sys.argv[1])


def answer(value: Any) -> None:
    print("answer", json.dumps(value), flush=True)  # Marked, as frameworks log here too.


def serve(step: Callable[[], object], parameters: int) -> None:
    """`step` must wait for its result."""
    answer({"parameters": parameters})
    for _ in sys.stdin:
        began = time.perf_counter()
        step()
        answer(time.perf_counter() - began)
