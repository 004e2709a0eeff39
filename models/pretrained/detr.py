"""DETR's published weights, from transformers' safetensors file, fitted to any classes."""

import re
from collections.abc import Sequence

import numpy as np

from models.pretrained import timm
from models.pretrained.hub import Arrays, PublishedWeights

_NAMES_BY_ID = (
    ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,"
    "backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,fork,knife,spoon,"
    "bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)
#: COCO's 80 classes with their ids, which are also their rows in the published class head.
COCO_IDS = {name: number for number, name in enumerate(_NAMES_BY_ID.split(",")) if name}
_VOC_NAMES = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
# The mean of COCO's rows alone would give a new class almost no probability.
_NEW_CLASS_BIAS = 4.0
_BACKBONE = "model.backbone.conv_encoder.model."
_MODULES = {
    r"model\.input_projection": "encoder/projection",
    r"model\.decoder\.layernorm": "decoder/norm",
    r"class_labels_classifier": "class_head",
    r"bbox_predictor\.layers\.(\d)": r"box_head/layer\1",
    **{
        rf"model\.(encoder|decoder)\.layers\.(\d+)\.{theirs}": rf"\1/layer\2/{ours}"
        for theirs, ours in {
            "fc1": "expand",
            "fc2": "contract",
            "final_layer_norm": "feedforward_norm",
            **{
                attention + part: f"{kind}_{role}"
                for attention, kind in (("self_attn", "self"), ("encoder_attn", "cross"))
                for part, role in (
                    (".q_proj", "query"),
                    (".k_proj", "key"),
                    (".v_proj", "value"),
                    (".out_proj", "output"),
                    ("_layer_norm", "norm"),
                )
            },
        }.items()
    },
}


def convert(tensors: Arrays) -> Arrays:
    """Under our names. The class head keeps the file's rows: COCO's ids, and then no-object."""
    resnet = {k.removeprefix(_BACKBONE): x for k, x in tensors.items() if k.startswith(_BACKBONE)}
    weights = {f"backbone/{name}": x for name, x in timm.convert(resnet).items()}
    weights["decoder/queries"] = tensors[queries := "model.query_position_embeddings.weight"]
    for key, value in tensors.items():
        if key.startswith(_BACKBONE) or key == queries:
            continue
        module, _, kind = key.rpartition(".")
        pattern = next((x for x in _MODULES if re.fullmatch(x, module)), None)
        if pattern is None or kind not in ("weight", "bias"):
            raise KeyError(key)
        place = re.sub(pattern, _MODULES[pattern], module)
        if value.ndim > 1:
            weights[f"{place}/kernel"] = np.ascontiguousarray(value.reshape(len(value), -1).T)
        else:
            weights[f"{place}/{'scale' if kind == 'weight' else 'bias'}"] = value
    if len(tensors["class_labels_classifier.bias"]) != max(COCO_IDS.values()) + 2:
        raise KeyError("class_labels_classifier, which is not for COCO's classes")
    return weights


_ARCHITECTURE = {
    "model_type": "detr",
    "backbone": "resnet50",
    "backbone_config.backbone": "resnet50",
    "dilation": False,  # DETR-DC5 has the same tensors.
    "backbone_config.output_stride": 32,
    "position_embedding_type": "sine",
    "activation_function": "relu",
    "encoder_attention_heads": 8,
    "decoder_attention_heads": 8,
}
RESNET50 = PublishedWeights(
    "facebook/detr-resnet-50", convert, "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", _ARCHITECTURE
)


def coco_id(name: str) -> int | None:
    """Of the class with this name or Pascal VOC's for it, whatever its case and separators."""

    def plain(text: str) -> str:
        return re.sub(r"[\s_-]", "", text.lower())

    wanted = _VOC_NAMES.get(plain(name), plain(name))
    return next((number for known, number in COCO_IDS.items() if plain(known) == wanted), None)


def adapted(weights: Arrays, class_names: Sequence[str], queries: int) -> Arrays:
    """The converted `weights` for other classes, with no-object first, and another query count.

    A class that COCO lacks starts from the mean of COCO's rows. Further queries are the published
    ones again, with noise to tell them apart.
    """
    ids, changed = list(map(coco_id, class_names)), {}
    for name, offset in (("class_head/kernel", 0.0), ("class_head/bias", _NEW_CLASS_BIAS)):
        head = weights[name]
        new = head[..., list(COCO_IDS.values())].mean(-1) + offset
        rows = [head[..., -1], *(new if number is None else head[..., number] for number in ids)]
        changed[name] = np.stack(rows, -1).astype(np.float32)
    published = weights["decoder/queries"]
    repeated = published[np.arange(queries) % len(published)]
    further = repeated[len(published) :]
    further += np.random.default_rng(0).normal(0, published.std() / 2, further.shape)
    return weights | changed | {"decoder/queries": repeated}
