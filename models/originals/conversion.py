"""Moving an original's tensors to our names and layouts, with an account of every tensor."""

from collections.abc import Mapping

import numpy as np

from models.errors import ModelError

Arrays = dict[str, np.ndarray]
_CHAINER_NORM = {"scale": "gamma", "bias": "beta", "mean": "avg_mean", "var": "avg_var"}
_MOST_LISTED = 6


class Source:
    """A file's tensors. It notes what does not fit, so that `finish` can name it all at once."""

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        self._tensors, self._unused = tensors, set(tensors)
        self._missing: list[str] = []
        self._misfits: list[str] = []

    def has(self, prefix: str) -> bool:
        """Whether any tensor's name starts so."""
        return any(name.startswith(prefix) for name in self._tensors)

    def side(self, name: str, axis: int, published: int) -> int:
        """A tensor's length along an axis. Without such a tensor it is the `published` one."""
        shape = self._tensors[name].shape if name in self._tensors else ()
        return shape[axis] if axis < len(shape) else published

    def take(self, name: str, *shape: int) -> np.ndarray:
        """The tensor as float32. Zeros stand in for one that is missing or does not fit."""
        self._unused.discard(name)
        if (tensor := self._tensors.get(name)) is None:
            self._missing.append(name)
        elif tensor.shape != shape:
            self._misfits.append(f"{name} has the shape {tensor.shape} and not {shape}")
        elif tensor.dtype.kind != "f" or not np.isfinite(tensor).all():
            self._misfits.append(f"{name} does not hold finite floats")
        else:
            return tensor.astype(np.float32)
        return np.zeros(shape, np.float32)

    def kernel(self, name: str, outputs: int, inputs: int, size: int) -> np.ndarray:
        """A kernel `[outputs, inputs, size, size]` as `[size, size, inputs, outputs]`."""
        return self.take(name, outputs, inputs, size, size).transpose(2, 3, 1, 0)

    def drop(self, *names: str) -> None:
        """Accounts for tensors that no output depends on, if the file has them."""
        self._unused -= set(names)

    def finish(self, network: str) -> None:
        """Raises unless the tensors taken were all there, all fitted, and were all of the file."""
        faults = {
            "Missing": self._missing,
            "Unfit": self._misfits,
            "Unused": sorted(self._unused),
        }
        if lines := [f"{kind}: {_listed(names)}." for kind, names in faults.items() if names]:
            raise ModelError(f"its tensors are not those of {network}. {' '.join(lines)}")


def under(module: str, tensors: Arrays) -> Arrays:
    return {f"{module}/{name}": x for name, x in tensors.items()}


def chainer_conv(source: Source, link: str, outputs: int, inputs: int, size: int) -> Arrays:
    """The `kernel` and `bias` of one of Chainer's `Convolution2D` links."""
    return {
        "kernel": source.kernel(f"{link}/W", outputs, inputs, size),
        "bias": source.take(f"{link}/b", outputs),
    }


def chainer_norm(source: Source, link: str, width: int) -> Arrays:
    """The `scale`, `bias`, `mean` and `var` of one of Chainer's `BatchNormalization` links."""
    source.drop(f"{link}/N")  # A count of batches.
    return {ours: source.take(f"{link}/{theirs}", width) for ours, theirs in _CHAINER_NORM.items()}


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
