"""Weights for a network that only resembles ours are refused."""

import json
import types

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from models.errors import ModelError
from models.pretrained import detr, dinov2, hub, timm

# Any file has the right tensors for this one, so only its config can be at fault.
DETR = detr.RESNET50._replace(convert=dict)
EMBEDDINGS = {
    "embeddings.patch_embeddings.projection.weight": (2, 3, 14, 14),
    "embeddings.patch_embeddings.projection.bias": (2,),
    "embeddings.cls_token": (1, 1, 2),
    "embeddings.mask_token": (1, 2),
    "embeddings.position_embeddings": (1, 5, 2),
    "layernorm.weight": (2,),
    "layernorm.bias": (2,),
}


def save(folder, shapes, config=None, name="model.safetensors"):
    tensors = {key: np.zeros(shape, np.float32) for key, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, folder / name)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    return str(folder / name)


@pytest.mark.parametrize(
    ("extra", "message"),
    [("embeddings.register_tokens", "dinov2_registers_small"), ("pooler.bias", "pooler.bias")],
)
def test_a_dinov2_tensor_that_has_no_use_is_refused(extra, message, tmp_path):
    assert dinov2.published("small").load(save(tmp_path, EMBEDDINGS))
    with pytest.raises(ModelError, match=message):
        dinov2.published("small").load(save(tmp_path, EMBEDDINGS | {extra: (1, 4, 2)}))


def test_a_backbone_with_registers_needs_them(tmp_path):
    with pytest.raises(ModelError, match="register_tokens"):
        dinov2.published("small", registers=True).load(save(tmp_path, EMBEDDINGS))


@pytest.mark.parametrize("extra", ["conv1.bias", "conv2.weight"])
def test_a_resnet_tensor_that_has_no_use_is_refused(extra, tmp_path):
    file = save(tmp_path, {"conv1.weight": (2, 3, 7, 7), extra: (2,)})
    with pytest.raises(ModelError, match="conv"):
        timm.imagenet("resnet18").load(file)


@pytest.mark.parametrize(
    ("weights", "config", "message"),
    [
        (DETR, {"model_type": "detr", "dilation": True}, "dilation is true, not false"),
        (DETR, {"backbone_config": {"output_stride": 16}}, "output_stride is 16, not 32"),
        (dinov2.published("small"), {"hidden_act": "relu"}, 'hidden_act is "relu"'),
        (timm.imagenet("resnet50"), {"architecture": "resnetblur50"}, "resnetblur50"),
    ],
)
def test_a_config_for_another_network_is_refused(weights, config, message, tmp_path):
    file = save(tmp_path, {"x": (1,)}, config)
    for source in (file, str(tmp_path)):
        with pytest.raises(ModelError, match=message):
            weights._replace(convert=dict).load(source)


def test_a_config_counts_only_for_the_file_that_it_describes(tmp_path):
    renamed = save(tmp_path, {"x": (1,)}, {"dilation": True}, "renamed.safetensors")
    with pytest.raises(ModelError, match="dilation"):
        DETR.load(renamed)
    standard = save(tmp_path, {"x": (1,)})
    assert DETR.load(renamed)
    (tmp_path / "config.json").write_text('{"dilation": null, "dropout": 0.3}')
    assert DETR.load(standard)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ModelError, match="not a readable JSON"):
        DETR.load(standard)


@pytest.mark.filterwarnings("error")
def test_the_config_of_a_model_on_the_hub_is_fetched(tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError

    def absent(*_):
        response = types.SimpleNamespace(status_code=404, headers={}, request=None)
        raise huggingface_hub.errors.HfHubHTTPError("", response=response)

    def served(repository, name, revision):
        assert (repository, revision) == ("some/model", tmp_path.name)
        (tmp_path / name).write_text('{"dilation": true}')

    file = save(tmp_path, {"x": (1,)})
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: file)
    monkeypatch.setattr(hub, "_download", offline)
    with pytest.warns(UserWarning, match="only the names and shapes"):
        assert DETR.load("some/model")
    monkeypatch.setattr(hub, "_download", absent)
    assert DETR.load("some/model")
    monkeypatch.setattr(hub, "_download", served)
    with pytest.raises(ModelError, match="dilation"):
        DETR.load("some/model")
