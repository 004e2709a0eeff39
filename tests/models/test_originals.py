"""Converters of the original programs' weights."""

import jax
import numpy as np
import pytest
from scipy.special import expit

from models.errors import ModelError
from models.ggcnn import bodies
from models.originals import fcis, ggcnn, see
from models.originals.conversion import Source
from models.see.layers import LSTM
from tests.support import originals
from trainers.state import nested


@pytest.mark.reference
@pytest.mark.parametrize(("name", "body"), [("ggcnn", bodies.GGCNN()), ("ggcnn2", bodies.GGCNN2())])
def test_a_state_dict_gives_the_original_networks_outputs(name, body, reference):
    ref = reference("ggcnn")
    weights = ggcnn.convert(Source(originals.ggcnn(name, ref["net_seed"])))
    assert (weights.name, weights.channels, weights.width) == (name, "depth", body.width)
    x = ref["net_input"][None, ..., None].astype(np.float32)
    found = jax.jit(body.apply)({"params": nested(weights.tensors)["body"]}, x)[0]
    np.testing.assert_allclose(np.moveaxis(found, -1, 0), ref[f"net_{name}"], atol=1e-6)


def test_fcis_channels_move_to_our_order():
    theirs = originals.fcis(classes=3)
    ours = fcis.convert(Source(theirs)).tensors
    # Their channel is 49 d + 7 row + column, and their offsets are (dy, dx, dh, dw).
    row, column, d = np.indices((7, 7, 8))
    channels = 49 * d + 7 * row + column
    boxes = np.stack([channels[..., [1, 0, 3, 2]], channels[..., [5, 4, 7, 6]]])
    offsets = 4 * np.arange(9)[:, None] + [1, 0, 3, 2]
    for module, link, order in (
        ("class_maps", "head/cls_seg", channels),
        ("box_maps", "head/ag_loc", boxes),
        ("anchor_offsets", "rpn/loc", offsets),
        ("anchor_logits", "rpn/score", np.arange(18)),
    ):
        kernel, bias = theirs[f"{link}/W"][..., 0, 0], theirs[f"{link}/b"]
        np.testing.assert_allclose(ours[f"{module}/kernel"][0, 0].T, kernel[order.ravel()], 1e-6)
        np.testing.assert_array_equal(ours[f"{module}/bias"], bias[order.ravel()])
    np.testing.assert_allclose(
        ours["backbone/stem/norm/var"] + 1e-5, theirs["extractor/conv1/bn/avg_var"] + 2e-5, 1e-6
    )


def test_sees_lstm_reads_a_map_as_chainers_does():
    theirs = originals.see()
    upward, bias, lateral = (
        theirs[f"localization_net/lstm/{name}"] for name in ("upward/W", "upward/b", "lateral/W")
    )
    x = np.random.default_rng(1).standard_normal((48, 11, 11), np.float32)
    cell, output, expected = np.zeros(256), np.zeros(256), []
    for _ in range(3):
        new, *gates = (upward @ x.ravel() + bias + lateral @ output).reshape(256, 4).T
        input_gate, forget, output_gate = expit(gates)
        cell = forget * cell + input_gate * np.tanh(new)
        expected.append(output := output_gate * np.tanh(cell))
    params = nested(see.convert(Source(theirs)))["localiser"]["lstm"]
    channels_last = x.transpose(1, 2, 0).reshape(1, -1)
    found = jax.jit(LSTM(256).apply, static_argnums=2)({"params": params}, channels_last, 3)
    np.testing.assert_allclose(found[0], expected, atol=1e-5)


def test_sees_last_class_is_the_digit_zero():
    theirs = originals.see() | {"recognition_net/classifier/b": np.arange(11.0)}
    blank, *digits = see.convert(Source(theirs))["recogniser/characters/bias"]
    assert (blank, "".join(str(int(label) % 10) for label in digits)) == (0, see.ALPHABET)


@pytest.mark.parametrize(
    ("converter", "make", "name"),
    [
        (ggcnn, lambda: originals.ggcnn("ggcnn"), "conv1.weight"),
        (ggcnn, lambda: originals.ggcnn("ggcnn2"), "cos_output.weight"),
        (fcis, originals.fcis, "extractor/res4/b22/conv3/bn/avg_var"),
        (see, originals.see, "recognition_net/lstm/lateral/W"),
    ],
    ids=["ggcnn", "ggcnn2", "fcis", "see"],
)
def test_a_missing_unfit_or_unused_tensor_is_named(converter, make, name):
    tensors = make()
    faults = {
        f"Missing: {name}.": {key: x for key, x in tensors.items() if key != name},
        f"Unfit: {name} has the shape": tensors | {name: tensors[name][..., 1:]},
        f"Unfit: {name} does not hold finite": tensors | {name: tensors[name] * np.nan},
        "Unused: extra.": tensors | {"extra": np.zeros(1)},
    }
    for message, faulty in faults.items():
        assert converter.recognises(Source(faulty))
        with pytest.raises(ModelError, match=message):
            converter.convert(Source(faulty))
