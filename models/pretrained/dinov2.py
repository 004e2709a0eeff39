"""The hub's DINOv2 tensors (transformers' `Dinov2Model`) under our names."""

import functools

import numpy as np

from models.pretrained.hub import Arrays, PublishedWeights

_REVISIONS = {
    "dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    "dinov2-with-registers-small": "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    "dinov2-with-registers-base": "a1d738ccfa7ae170945f210395d99dde8adb1805",
    "dinov2-with-registers-large": "e4c89a4e05589de9b3e188688a303d0f3c04d0f3",
}
_HEADS = {"small": 6, "base": 12, "large": 16}
_LINEARS = {"out": "attention.output.dense", "mlp1": "mlp.fc1", "mlp2": "mlp.fc2"}
_REGISTERS = "embeddings.register_tokens"


def published(size: str, registers: bool = False) -> PublishedWeights:
    name = f"dinov2-with-registers-{size}" if registers else f"dinov2-{size}"
    architecture = {
        "model_type": "dinov2_with_registers" if registers else "dinov2",
        "num_attention_heads": _HEADS[size],
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-6,
        "use_swiglu_ffn": False,
    }
    converter = functools.partial(convert, registers=registers)
    return PublishedWeights(f"facebook/{name}", converter, _REVISIONS[name], architecture)


def convert(tensors: Arrays, registers: bool = False) -> Arrays:
    """Parameters under flat names such as `block3/qkv/kernel`.

    Blocks count from 0, and kernels are `[inputs, outputs]`. The mask token, which only
    pre-training uses, is left out. Raises `KeyError` with the name of a missing or unknown tensor.
    """
    if _REGISTERS in tensors and not registers:
        raise KeyError(f"{_REGISTERS}, which needs a backbone such as dinov2_registers_small")
    blocks = sum(name.endswith(".norm1.weight") for name in tensors)
    left = {name: x for name, x in tensors.items() if name != "embeddings.mask_token"}
    projection = "embeddings.patch_embeddings.projection"
    weights = {
        "embedding/kernel": left.pop(f"{projection}.weight").transpose(2, 3, 1, 0),
        "embedding/bias": left.pop(f"{projection}.bias"),
        "embedding/class_token": left.pop("embeddings.cls_token")[0, 0],
        "embedding/positions": left.pop("embeddings.position_embeddings")[0],
        "norm/scale": left.pop("layernorm.weight"),
        "norm/bias": left.pop("layernorm.bias"),
    }
    if registers:
        weights["embedding/registers"] = left.pop(_REGISTERS)[0]
    for index in range(blocks):
        block = _take_block(left, f"encoder.layer.{index}")
        weights |= {f"block{index}/{name}": value for name, value in block.items()}
    if left:
        raise KeyError(min(left))
    return weights


def _take_block(left: Arrays, layer: str) -> Arrays:
    """Removes one block's tensors from `left`, and converts them."""
    qkv = [f"{layer}.attention.attention.{part}" for part in ("query", "key", "value")]
    weights = {
        "qkv/kernel": np.concatenate([left.pop(f"{part}.weight") for part in qkv]).T,
        "qkv/bias": np.concatenate([left.pop(f"{part}.bias") for part in qkv]),
    }
    for ours, theirs in _LINEARS.items():
        weights[f"{ours}/kernel"] = left.pop(f"{layer}.{theirs}.weight").T
        weights[f"{ours}/bias"] = left.pop(f"{layer}.{theirs}.bias")
    for number in (1, 2):
        weights[f"norm{number}/scale"] = left.pop(f"{layer}.norm{number}.weight")
        weights[f"norm{number}/bias"] = left.pop(f"{layer}.norm{number}.bias")
        weights[f"layer_scale{number}"] = left.pop(f"{layer}.layer_scale{number}.lambda1")
    return weights
