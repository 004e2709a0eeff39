"""Random weights under the names and in the layouts that the original programs save."""

import numpy as np

HEADS = ("pos_output", "cos_output", "sin_output", "width_output")


def ggcnn(name, seed=0, inputs=1):
    """A state dict, drawn as for `net_ggcnn` and `net_ggcnn2` in tests/reference/ggcnn.npz."""
    # Each layer's kernel as PyTorch has it, but for its last side.
    layers = {
        "ggcnn": {
            **{"conv1": (32, inputs, 9), "conv2": (16, 32, 5), "conv3": (8, 16, 3)},
            **{"convt1": (8, 8, 3), "convt2": (8, 16, 5), "convt3": (16, 32, 9)},
            **dict.fromkeys(HEADS, (1, 32, 2)),
        },
        "ggcnn2": {
            "features.0": (16, inputs, 11),
            **{f"features.{index}": (16, 16, 5) for index in (2, 5, 7)},
            **{"features.10": (32, 16, 5), "features.12": (32, 32, 5)},
            **{"features.15": (16, 32, 3), "features.18": (16, 16, 3)},
            **dict.fromkeys(HEADS, (1, 16, 1)),
        },
    }[name]
    rng, tensors = np.random.RandomState(seed), {}
    for layer, shape in layers.items():
        tensors[f"{layer}.weight"] = rng.uniform(-0.1, 0.1, (*shape, shape[-1]))
        tensors[f"{layer}.bias"] = rng.uniform(-0.1, 0.1, shape[layer.startswith("convt")])
    return {name: x.astype(np.float32) for name, x in tensors.items()}


class Links(dict):
    """The arrays of Chainer's links, by their paths."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def layer(self, path, *shape, bias=True):
        self[f"{path}/W"] = self.rng.standard_normal(shape, np.float32) / np.prod(shape[1:]) ** 0.5
        if bias:
            self[f"{path}/b"] = self.rng.standard_normal(shape[0], np.float32)

    def norm(self, path, width):
        for name in ("gamma", "beta", "avg_mean", "avg_var"):
            self[f"{path}/{name}"] = self.rng.uniform(0.5, 1, width).astype(np.float32)
        self[f"{path}/N"] = np.array(0)


def fcis(classes=20, anchors=9):
    """ChainerCV's FCISResNet101, with a width of 2 and a head of 4 channels."""
    links = Links()

    def unit(path, outputs, inputs, size):
        links.layer(f"extractor/{path}/conv", outputs, inputs, size, size, bias=False)
        links.norm(f"extractor/{path}/bn", outputs)

    unit("conv1", 2, 3, 7)
    for stage, depth, inputs, inner in ((2, 3, 2, 2), (3, 4, 8, 4), (4, 23, 16, 8), (5, 3, 32, 16)):
        unit(f"res{stage}/a/residual_conv", 4 * inner, inputs, 1)
        for block in ("a", *(f"b{index}" for index in range(1, depth))):
            unit(f"res{stage}/{block}/conv1", inner, inputs if block == "a" else 4 * inner, 1)
            unit(f"res{stage}/{block}/conv2", inner, inner, 3)
            unit(f"res{stage}/{block}/conv3", 4 * inner, inner, 1)
    links.layer("rpn/conv1", 2, 32, 3, 3)
    links.layer("rpn/score", 2 * anchors, 2, 1, 1)
    links.layer("rpn/loc", 4 * anchors, 2, 1, 1)
    links.layer("head/conv1", 4, 64, 1, 1)
    links.layer("head/cls_seg", 98 * (1 + classes), 4, 1, 1)
    links.layer("head/ag_loc", 392, 4, 1, 1)
    return dict(links)


def see():
    """SEE's SVHN form."""
    links = Links()

    def unit(chain, number, outputs, inputs, size=3):
        links.layer(f"{chain}/conv{number}", outputs, inputs, size, size)
        links.norm(f"{chain}/bn{number}", outputs)

    nets = ("localization_net", (32, 48, 48), 5808), ("recognition_net", (32, 64, 128), 256)
    for net, widths, features in nets:
        unit(net, 0, 32, 3)
        for number, inputs, outputs in zip((1, 2, 3), (32, *widths), widths, strict=False):
            unit(f"{net}/rs{number}", 0, outputs, inputs)
            unit(f"{net}/rs{number}", 1, outputs, outputs)
            if inputs != outputs:
                unit(f"{net}/rs{number}", 2, outputs, inputs, 1)
        links.layer(f"{net}/lstm/upward", 1024, features)
        links.layer(f"{net}/lstm/lateral", 1024, 256, bias=False)
    links.layer("localization_net/transform_2", 6, 256)
    links.norm("recognition_net/data_bn", 3)
    unit("recognition_net", 1, 32, 32)
    links.layer("recognition_net/fc1", 256, 512)
    links.layer("recognition_net/classifier", 11, 256)
    return dict(links)
