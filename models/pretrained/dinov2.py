"""The hub's DINOv2 tensors (transformers' `Dinov2Model`) under our names."""

import numpy as np

from models.pretrained.hub import Arrays, PublishedWeights

_REVISIONS = {
    "small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
}
_LINEARS = {"out": "attention.output.dense", "mlp1": "mlp.fc1", "mlp2": "mlp.fc2"}


def published(size: str) -> PublishedWeights:
    return PublishedWeights(f"facebook/dinov2-{size}", convert, _REVISIONS[size])


def convert(tensors: Arrays) -> Arrays:
    """Parameters under flat names such as `block3/qkv/kernel`.

    Blocks count from 0, and kernels are `[inputs, outputs]`. The mask token, which only
    pre-training uses, is left out. Raises `KeyError` with the name of a missing tensor.
    """
    projection = "embeddings.patch_embeddings.projection"
    weights = {
        "embedding/kernel": tensors[f"{projection}.weight"].transpose(2, 3, 1, 0),
        "embedding/bias": tensors[f"{projection}.bias"],
        "embedding/class_token": tensors["embeddings.cls_token"][0, 0],
        "embedding/positions": tensors["embeddings.position_embeddings"][0],
        "norm/scale": tensors["layernorm.weight"],
        "norm/bias": tensors["layernorm.bias"],
    }
    for index in range(sum(name.endswith(".norm1.weight") for name in tensors)):
        block = _convert_block(tensors, f"encoder.layer.{index}")
        weights |= {f"block{index}/{name}": value for name, value in block.items()}
    return weights


def _convert_block(tensors: Arrays, layer: str) -> Arrays:
    qkv = [f"{layer}.attention.attention.{part}" for part in ("query", "key", "value")]
    weights = {
        "qkv/kernel": np.concatenate([tensors[f"{part}.weight"] for part in qkv]).T,
        "qkv/bias": np.concatenate([tensors[f"{part}.bias"] for part in qkv]),
    }
    for ours, theirs in _LINEARS.items():
        weights[f"{ours}/kernel"] = tensors[f"{layer}.{theirs}.weight"].T
        weights[f"{ours}/bias"] = tensors[f"{layer}.{theirs}.bias"]
    for number in (1, 2):
        weights[f"norm{number}/scale"] = tensors[f"{layer}.norm{number}.weight"]
        weights[f"norm{number}/bias"] = tensors[f"{layer}.norm{number}.bias"]
        weights[f"layer_scale{number}"] = tensors[f"{layer}.layer_scale{number}.lambda1"]
    return weights
