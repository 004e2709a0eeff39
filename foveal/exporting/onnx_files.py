"""From a converted network to the ONNX file that is shipped, and timing that."""

import dataclasses
import itertools
import json
import statistics
import time
from typing import Any

import numpy as np

from trainers import onnx_model
from trainers.inference.framing import Framing

_WARM_UP_RUNS, TIMED_RUNS = 2, 21


@dataclasses.dataclass(frozen=True)
class OnnxFile:
    network: bytes  # With fixed shapes.
    framing: Framing | None  # None leaves the shapes fixed.
    metadata: dict[str, str] = dataclasses.field(default_factory=dict)

    def serialised(self, contract: dict[str, Any] | None = None) -> bytes:
        import onnx

        from foveal.exporting import any_size

        file = any_size.around(self.network, self.framing) if self.framing else self.network
        model = onnx.load_from_string(file)
        entries = {onnx_model.CONTRACT: json.dumps(contract)} if contract else {}
        onnx.helper.set_model_props(model, self.metadata | entries)
        return model.SerializeToString()

    def session(self) -> Any:
        """In ONNX Runtime, on one thread."""
        return onnx_model.open_session(self.serialised(), threads=1)


def latencies_ms(sessions: list[Any], batches: list[np.ndarray]) -> list[float]:
    """Each session's median time on `batches`, each `[N, H, W, 3]`. The sessions take turns."""
    seconds: list[list[float]] = [[] for _ in sessions]
    for images in itertools.islice(itertools.cycle(batches), _WARM_UP_RUNS + TIMED_RUNS):
        for session, times in zip(sessions, seconds, strict=True):
            started = time.perf_counter()
            session.run(None, {"image": images})
            times.append(time.perf_counter() - started)
    return [round(1000 * statistics.median(times[_WARM_UP_RUNS:]), 1) for times in seconds]


def signature(session: Any) -> dict[str, Any]:
    """The `inputs` and `outputs` of a contract. A side that may vary has a name for its length."""

    def specs(values: list[Any]) -> dict[str, Any]:
        types = (x.type.removeprefix("tensor(").removesuffix(")") for x in values)
        return {
            x.name: {"shape": x.shape, "dtype": "float32" if dtype == "float" else dtype}
            for x, dtype in zip(values, types, strict=True)
        }

    return {"inputs": specs(session.get_inputs()), "outputs": specs(session.get_outputs())}
