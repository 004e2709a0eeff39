"""Each format turns a function into a file's bytes, and those back into a function."""

import contextlib
import importlib.util
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from trainers.errors import ConfigError
from trainers.onnx_model import open_session

Arrays = Sequence[np.ndarray]
Named = dict[str, Any]
OPSET = 21


class Format(NamedTuple):
    # Takes a function and its inputs. The file lists the outputs in the order of their names.
    write: Callable[[Callable[..., Named], Named], bytes]
    run: Callable[[bytes, Arrays], Arrays]
    modules: tuple[str, ...] = ()

    def require(self) -> None:
        if missing := [name for name in self.modules if not importlib.util.find_spec(name)]:
            raise ConfigError(f"This format needs {missing[0]}: pip install 'foveal[onnx]'.")


def _write_stablehlo(function: Callable[..., Named], inputs: Named) -> bytes:
    listed = jax.jit(lambda *arrays: tuple(jax.tree.leaves(function(*arrays))))
    # By default a GPU would multiply in TF32 and a TPU in bfloat16, and give other results.
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(listed, platforms=("cpu", "cuda", "tpu"))(*inputs.values())
    return bytes(exported.serialize())


def _run_stablehlo(file: bytes, inputs: Arrays) -> Arrays:
    return jax.device_get(jax.export.deserialize(bytearray(file)).call(*inputs))


def _write_onnx(function: Callable[..., Named], inputs: Named) -> bytes:
    with quietly():
        import jax2onnx
        from jax._src import core

        from foveal.exporting.simplifying import simplified

        # jax2onnx 0.17 looks for this name where jax 0.12 no longer has it.
        vars(core).setdefault("ClosedJaxpr", ClosedJaxpr)

        # Traced here, since the converter's stand-ins for JAX's functions get `vmap` wrong.
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs.values())
        model = jax2onnx.to_onnx(
            lambda *arrays: tuple(jaxpr_as_fun(traced)(*arrays)),
            [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs.values()],
            model_name="foveal",
            opset=OPSET,
            input_names=list(inputs),
            output_names=list(outputs),
        )
    return simplified(model)


def _run_onnx(file: bytes, inputs: Arrays) -> Arrays:
    session = open_session(file)
    return session.run(None, dict(zip((x.name for x in session.get_inputs()), inputs, strict=True)))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hides the converters' logs and warnings, as the result is checked anyway."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


FORMATS = {
    "stablehlo": Format(_write_stablehlo, _run_stablehlo),
    "onnx": Format(_write_onnx, _run_onnx, ("jax2onnx", "onnxruntime", "onnxscript")),
}
