"""ResNets in PyTorch. As a script, it prints the features that the ImageNet test expects."""

import json
import sys

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class TorchBlock(nn.Module):
    """A basic or bottleneck block, under timm's names."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        units = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            units = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        self.depth = len(units)
        for number, unit in enumerate(units, start=1):
            self.add_module(f"conv{number}", conv(*unit))
            self.add_module(f"bn{number}", nn.BatchNorm2d(unit[1]))
        self.downsample = nn.Sequential()
        if stride > 1 or inputs != self.outputs:
            self.downsample.extend(
                [conv(inputs, self.outputs, 1, stride), nn.BatchNorm2d(self.outputs)]
            )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x
        for number in range(1, self.depth + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(y))
            y = (y if number < self.depth else y + self.downsample(x)).relu_()
        return y


class TorchResNet(nn.Module):
    def __init__(self, depths: tuple[int, ...] = (2, 2, 2, 2), bottleneck: bool = False) -> None:
        super().__init__()
        self.conv1, self.bn1, channels = conv(3, 64, 7, 2), nn.BatchNorm2d(64), 64
        for stage, depth in enumerate(depths):
            blocks = []
            for index in range(depth):
                blocks.append(
                    TorchBlock(channels, 64 << stage, 2 if stage and not index else 1, bottleneck)
                )
                channels = blocks[-1].outputs
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        maps = [functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)]
        for stage in range(1, 5):
            maps.append(getattr(self, f"layer{stage}")(maps[-1]))
        return maps[1:]


def features(file: str) -> None:
    tensors = {
        k: x for k, x in safetensors.torch.load_file(file).items() if not k.startswith("fc.")
    }
    model = TorchResNet((3, 4, 6, 3), True) if "layer1.0.conv3.weight" in tensors else TorchResNet()
    model.load_state_dict(tensors)
    image = np.sin(np.arange(64 * 96 * 3) ** 1.1 / 50).reshape(1, 64, 96, 3).astype(np.float32)
    maps = model.eval()(torch.from_numpy(image).permute(0, 3, 1, 2))
    values = [[x.mean(), x.max(), x[0, :, 0, -1].sum(), x[0, :, -1, 0].sum()] for x in maps]
    print(json.dumps([[round(value.item(), 5) for value in row] for row in values]))


if __name__ == "__main__":
    features(sys.argv[1])
