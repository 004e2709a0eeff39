"""PyTorch's bare train step: channels-last, a fused optimizer, ready-made inputs and targets."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.peers import serving, torch_networks

Loss = Callable[[Any], torch.Tensor]


def maps(*shape: int) -> torch.Tensor:
    return torch.rand(shape).to(memory_format=torch.channels_last)


def detection_loss(batch: int, classes: int, rows: int, columns: int) -> Loss:
    heatmap = maps(batch, classes, rows, columns)
    heatmap[:, 0, ::16, ::16] = 1
    cells, targets = torch.randint(rows * columns, (batch, 2, 8)), torch.rand(batch, 2, 8)

    def loss(outputs: list[torch.Tensor]) -> torch.Tensor:
        logits, *regressions = (x.float() for x in outputs)
        p, centres = logits.sigmoid().clamp(1e-4, 1 - 1e-4), heatmap == 1
        focal = torch.where(
            centres, (1 - p) ** 2 * p.log(), (1 - heatmap) ** 4 * p**2 * (1 - p).log()
        )
        l1 = sum(functional.l1_loss(x.flatten(2).gather(2, cells), targets) for x in regressions)
        return l1 - focal.sum() / centres.sum()

    return loss


def problem(network: str, batch: int, size: list[int], classes: int) -> tuple[nn.Module, Any, Loss]:
    """The model, its input and its loss."""
    if network.startswith("ggcnn"):
        targets, model = maps(batch, 4, *size), getattr(torch_networks, network)()
        return model, maps(batch, 1, *size), lambda y: functional.mse_loss(y.float(), targets)
    images = maps(batch, 3, *size)
    if network == "resnet18":
        loss = detection_loss(batch, classes, size[0] // 4, size[1] // 4)
        return torch_networks.TorchCenterNet(classes), images, loss
    model = {"unet": torch_networks.UNet, "deeplabv3p": torch_networks.DeepLab}[network](classes)
    labels = torch.randint(classes, (batch, *size))
    return model, images, lambda y: functional.cross_entropy(y.float(), labels, ignore_index=255)


def main(device: str, precision: str, compiled: bool, optimizer: str, **shape: Any) -> None:
    half = precision == "bfloat16"
    if device == "cuda" and not torch.cuda.is_available():
        return serving.answer({"refused": "this PyTorch sees no GPU"})
    if half and device == "cpu" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return serving.answer({"refused": "PyTorch has no bfloat16 kernels for this processor"})
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")  # As in JAX.
    with torch.device(device):
        model, inputs, loss = problem(**shape)
    weights = list(model.to(memory_format=torch.channels_last).parameters())
    update = (
        torch.optim.Adam(weights, 1e-4, fused=True)
        if optimizer == "adam"
        else torch.optim.SGD(weights, 1e-3, momentum=0.9, weight_decay=4e-5, fused=True)
    )
    forward = torch.compile(lambda x: loss(model(x)), disable=not compiled)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=half):
            value = forward(inputs)
        update.zero_grad()
        value.backward()
        update.step()

    return serving.serve(step, sum(x.numel() for x in weights), getattr(torch, device).synchronize)


if __name__ == "__main__":
    main(**serving.options())
