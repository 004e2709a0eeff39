"""Foveal's published networks in PyTorch, layer for layer."""

import torch
from torch import nn
from torch.nn import functional

from benchmarks.peers.torch_resnet import TorchResNet


def unit(
    inputs: int,
    outputs: int,
    size: int = 3,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = False,
    relu: bool = True,
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2 * dilation, dilation, groups, bias)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *[nn.ReLU(True)] * relu)


def resized(x: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(x, like.shape[2:], mode="bilinear")


def with_relus(*layers: nn.Module) -> list[nn.Module]:
    return [part for layer in layers for part in (layer, nn.ReLU(True))]


class TorchCenterNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.backbone, self.neck = TorchResNet(), nn.Sequential()
        for inputs in (512, 256, 128):
            up = nn.ConvTranspose2d(inputs, inputs // 2, 4, 2, 1, bias=False)
            self.neck.extend([up, nn.BatchNorm2d(inputs // 2), nn.ReLU(True)])
        self.heads = nn.ModuleList(
            nn.Sequential(*with_relus(nn.Conv2d(64, 64, 3, padding=1)), nn.Conv2d(64, outputs, 1))
            for outputs in (classes, 2, 2)
        )

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        x = self.neck(self.backbone(x)[-1])
        return [head(x) for head in self.heads]


def ggcnn() -> nn.Module:
    """Here and in `ggcnn2` the four heads are one layer, as in Foveal, which is faster."""
    down = nn.Conv2d(1, 32, 9, 3, 3), nn.Conv2d(32, 16, 5, 2, 2), nn.Conv2d(16, 8, 3, 2, 1)
    shapes = (8, 8, 3, 2, 1), (8, 16, 5, 2, 2), (16, 32, 9, 3, 3)
    up = [nn.ConvTranspose2d(*shape, output_padding=1) for shape in shapes]
    return nn.Sequential(*with_relus(*down, *up), nn.Conv2d(32, 4, 2))


def ggcnn2() -> nn.Module:
    def conv(inputs: int, outputs: int, size: int, dilation: int = 1) -> nn.Module:
        return nn.Conv2d(inputs, outputs, size, 1, size // 2 * dilation, dilation)

    return nn.Sequential(
        *with_relus(conv(1, 16, 11), conv(16, 16, 5)),
        nn.MaxPool2d(2),
        *with_relus(conv(16, 16, 5), conv(16, 16, 5)),
        nn.MaxPool2d(2),
        *with_relus(conv(16, 32, 5, 2), conv(32, 32, 5, 4)),
        nn.UpsamplingBilinear2d(scale_factor=2),
        *with_relus(conv(32, 16, 3)),
        nn.UpsamplingBilinear2d(scale_factor=2),
        *with_relus(conv(16, 16, 3)),
        conv(16, 4, 1),
    )


class UNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()

        def levels(*shapes: tuple[int, int]) -> nn.ModuleList:
            return nn.ModuleList(unit(a, b, bias=True) + unit(b, b, bias=True) for a, b in shapes)

        self.down = levels((3, 64), (64, 128), (128, 256), (256, 512), (512, 512))
        self.up = levels((1024, 256), (512, 128), (256, 64), (128, 64))
        self.logits = nn.Conv2d(64, classes, 3, padding=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        maps: list[torch.Tensor] = []
        for level in self.down:
            maps.append(level(functional.max_pool2d(maps[-1], 2) if maps else x))
        x = maps.pop()
        for level, fine in zip(self.up, reversed(maps), strict=True):
            x = level(torch.cat([resized(x, fine), fine], 1))
        return self.logits(x)


class PooledBottleneck(nn.Module):
    """ResNet-vd's block."""

    def __init__(self, inputs: int, width: int, stride: int, dilation: int) -> None:
        super().__init__()
        self.main = unit(inputs, width, 1) + unit(width, width, 3, stride, dilation)
        self.main += unit(width, 4 * width, 1, relu=False)
        self.shortcut = nn.Sequential(*[nn.AvgPool2d(2)] * (stride > 1))
        if inputs != 4 * width:
            self.shortcut += unit(inputs, 4 * width, 1, relu=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.main(x) + self.shortcut(x)).relu_()


class DeepLab(nn.Module):
    """DeepLabV3+ on ResNet-50-vd, at a stride of 8."""

    def __init__(self, classes: int) -> None:
        super().__init__()

        def stage(inputs: int, width: int, stride: int, dilations: list[int]) -> nn.Sequential:
            later = [PooledBottleneck(4 * width, width, 1, rate) for rate in dilations[1:]]
            return nn.Sequential(PooledBottleneck(inputs, width, stride, dilations[0]), *later)

        def separable(inputs: int, dilation: int = 1) -> nn.Sequential:
            depthwise = unit(inputs, inputs, 3, 1, dilation, inputs, bias=True, relu=False)
            return depthwise + unit(inputs, 256, 1, bias=True)

        self.early = unit(3, 32, 3, 2) + unit(32, 32) + unit(32, 64)
        self.early.extend([nn.MaxPool2d(3, 2, 1), stage(64, 64, 1, [1] * 3)])
        self.late = stage(256, 128, 2, [1] * 4) + stage(512, 256, 1, [2] * 6)
        self.late += stage(1024, 512, 1, [4, 8, 16])
        atrous = [separable(2048, dilation) for dilation in (12, 24, 36)]
        self.branches = nn.ModuleList([unit(2048, 256, 1, bias=True), *atrous])
        self.whole = unit(2048, 256, 1)
        self.reduce = unit(5 * 256, 256, 1, bias=True).append(nn.Dropout(0.1))
        self.detail = unit(256, 48, 1, bias=True)
        self.head = (separable(304) + separable(256)).append(nn.Conv2d(256, classes, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.late(fine := self.early(images))
        whole = self.whole(x.mean((2, 3), keepdim=True)).expand(-1, -1, *x.shape[2:])
        whole = whole.contiguous(memory_format=torch.channels_last)
        x = self.reduce(torch.cat([*(branch(x) for branch in self.branches), whole], 1))
        return resized(self.head(torch.cat([resized(x, fine), self.detail(fine)], 1)), images)
