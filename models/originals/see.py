"""SEE's SVHN form, from the `model_N.npz` files that its training script saves with Chainer."""

import numpy as np

from models.originals.conversion import Arrays, Source, chainer_conv, chainer_norm, under

#: The characters of the converted classifier, after the blank.
ALPHABET = "0123456789"
# Their class for each of ours. They have the digit 0 last.
_CLASSES = [0, 10, *range(1, 10)]
_LSTM_WIDTH = 256
# Their gates are (new, input, forget, output), and ours (input, forget, output, new).
_GATES = [1, 2, 3, 0]


def recognises(source: Source) -> bool:
    return source.has("localization_net/") or source.has("recognition_net/")


def convert(source: Source) -> Arrays:
    """The tensors of a `TextNetwork` for images of 200x200 and crops of 50x50."""
    tensors = under("localiser", _localiser(source)) | under("recogniser", _recogniser(source))
    source.finish("SEE's SVHN form, the only one that converts")
    return tensors


def _localiser(source: Source) -> Arrays:
    net = "localization_net"
    return {
        **under("trunk/stem", _unit(source, net, 0, 32, 3)),
        **under("trunk/block1", _block(source, f"{net}/rs1", 32, 32)),
        **under("trunk/block2", _block(source, f"{net}/rs2", 48, 32)),
        **under("block3", _block(source, f"{net}/rs3", 48, 48)),
        **under("lstm", _lstm(source, f"{net}/lstm", (48, 11, 11))),
        **under("crops", _dense(source, f"{net}/transform_2", 6, (_LSTM_WIDTH,))),
    }


def _recogniser(source: Source) -> Arrays:
    net = "recognition_net"
    _unit(source, net, 1, 32, 32)  # It is saved, but their network never calls it.
    characters = _dense(source, f"{net}/classifier", len(_CLASSES), (_LSTM_WIDTH,))
    return {
        **under("input_norm", chainer_norm(source, f"{net}/data_bn", 3)),
        **under("stem", _unit(source, net, 0, 32, 3)),
        **under("block1", _block(source, f"{net}/rs1", 32, 32)),
        **under("block2", _block(source, f"{net}/rs2", 64, 32)),
        **under("block3", _block(source, f"{net}/rs3", 128, 64)),
        **under("reduce", _dense(source, f"{net}/fc1", 256, (128, 2, 2))),
        **under("lstm", _lstm(source, f"{net}/lstm", (256,))),
        **under("characters", {name: x[..., _CLASSES] for name, x in characters.items()}),
    }


def _unit(
    source: Source, chain: str, number: int, outputs: int, inputs: int, size: int = 3
) -> Arrays:
    """A chain's convolution and batch norm of this number."""
    conv = chainer_conv(source, f"{chain}/conv{number}", outputs, inputs, size)
    return under("conv", conv) | under("norm", chainer_norm(source, f"{chain}/bn{number}", outputs))


def _block(source: Source, chain: str, outputs: int, inputs: int) -> Arrays:
    tensors = under("unit1", _unit(source, chain, 0, outputs, inputs))
    tensors |= under("unit2", _unit(source, chain, 1, outputs, outputs))
    if outputs != inputs:
        tensors |= under("shortcut", _unit(source, chain, 2, outputs, inputs, size=1))
    return tensors


def _dense(source: Source, link: str, outputs: int, inputs: tuple[int, ...]) -> Arrays:
    """`inputs` is the shape that they flatten. It has the channels first, and ours last."""
    matrix = source.take(f"{link}/W", outputs, int(np.prod(inputs))).reshape(outputs, *inputs)
    kernel = np.moveaxis(matrix, 1, -1).reshape(outputs, -1).T
    return {"kernel": kernel, "bias": source.take(f"{link}/b", outputs)}


def _lstm(source: Source, link: str, inputs: tuple[int, ...]) -> Arrays:
    # They keep each unit's four gates together, and we each gate's units.
    order = np.arange(4 * _LSTM_WIDTH).reshape(-1, 4).T[_GATES].ravel()
    upward = _dense(source, f"{link}/upward", 4 * _LSTM_WIDTH, inputs)
    lateral = source.take(f"{link}/lateral/W", 4 * _LSTM_WIDTH, _LSTM_WIDTH).T
    bias = upward["bias"][order]
    bias[_LSTM_WIDTH : 2 * _LSTM_WIDTH] -= 1  # Our LSTM adds 1 to its forget gate.
    return {
        "project/kernel": upward["kernel"][:, order],
        "project/bias": bias,
        "kernel": lateral[:, order],
    }
