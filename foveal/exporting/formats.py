"""Each format turns a function into a file's bytes, and those back into a function."""

import contextlib
import importlib.util
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from trainers.errors import ConfigError

Arrays = Sequence[np.ndarray]
_OPSET = 21


class Format(NamedTuple):
    write: Callable[[Callable[..., Any], Arrays, dict[str, Any]], bytes]  # With the contract.
    run: Callable[[bytes, Arrays], Arrays]
    modules: tuple[str, ...] = ()

    def require(self) -> None:
        if missing := [name for name in self.modules if not importlib.util.find_spec(name)]:
            raise ConfigError(f"This format needs {missing[0]}: pip install 'foveal[onnx]'.")


def _write_stablehlo(
    function: Callable[..., Any], inputs: Arrays, contract: dict[str, Any]
) -> bytes:
    # By default a GPU would multiply in TF32 and a TPU in bfloat16, and give other results.
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))(*inputs)
    return bytes(exported.serialize())


def _run_stablehlo(file: bytes, inputs: Arrays) -> Arrays:
    return jax.device_get(jax.export.deserialize(bytearray(file)).call(*inputs))


def _write_onnx(function: Callable[..., Any], inputs: Arrays, contract: dict[str, Any]) -> bytes:
    with _quietly():
        import jax2onnx
        from jax._src import core

        # jax2onnx 0.17 looks for this name where jax 0.12 no longer has it.
        vars(core).setdefault("ClosedJaxpr", ClosedJaxpr)

        # Traced here, since the converter's stand-ins for JAX's functions get `vmap` wrong.
        traced = jax.make_jaxpr(function)(*inputs)
        model = jax2onnx.to_onnx(
            lambda *arrays: tuple(jaxpr_as_fun(traced)(*arrays)),
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs],
            model_name=contract["task"],
            opset=_OPSET,
            input_names=list(contract["inputs"]),
            output_names=list(contract["outputs"]),
        )
    model.metadata_props.add(key="foveal", value=json.dumps(contract))
    return model.SerializeToString()


def _run_onnx(file: bytes, inputs: Arrays) -> Arrays:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # What goes wrong is raised.
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    return session.run(None, dict(zip((x.name for x in session.get_inputs()), inputs, strict=True)))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


FORMATS = {
    "stablehlo": Format(_write_stablehlo, _run_stablehlo),
    "onnx": Format(_write_onnx, _run_onnx, ("jax2onnx", "onnxruntime")),
}
