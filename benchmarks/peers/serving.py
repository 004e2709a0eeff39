"""A peer's side of the exchange: one line of stats, then as many timed steps as each line asks."""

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


def serve(
    step: Callable[[], object], parameters: int, wait: Callable[[], None] = lambda: None
) -> None:
    """`wait` returns once the device has finished."""
    answer({"parameters": parameters})
    for count in sys.stdin:
        began = time.perf_counter()
        for _ in range(int(count)):
            step()
        wait()
        answer(time.perf_counter() - began)
