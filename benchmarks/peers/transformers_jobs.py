"""DINOv2 and DETR in transformers, with PyTorch's fused attention and optimizer.

DETR has transformers' own ResNet-50 and random weights, which do the same work as the published
ones. Those would need timm, and so torchvision, which only adds to the peer's start.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers
from PIL import Image

from benchmarks.peers import serving

Job = tuple[torch.nn.Module, Callable[[], object]]


def dinov2(batch: int, size: list[int], gradients: bool, wrap: Callable[..., Any]) -> Job:
    """`size` is in Foveal's pixels, of which 16 make the 14 of a patch."""
    model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small").to(
        torch.get_default_device()
    )
    images, forward = torch.rand(batch, 3, *(side // 16 * 14 for side in size)), wrap(model)

    def step() -> None:
        with torch.set_grad_enabled(gradients):
            loss = forward(images).last_hidden_state.float().square().mean()
        if gradients:
            model.zero_grad()
            loss.backward()

    return model, step


def new_detr(classes: int) -> Any:
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    options = {"num_labels": classes, "dropout": 0.0, "auxiliary_loss": True}
    return transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=backbone, **options)
    )


def detected(model: Any, processor: Any, photo: str) -> Any:
    image = Image.open(photo).convert("RGB")
    with torch.inference_mode():
        outputs = model(**processor(image, return_tensors="pt").to(torch.get_default_device()))
    return processor.post_process_object_detection(outputs, 0.3, [image.size[::-1]])


def detr_prediction(photo: str, wrap: Callable[..., Any], save_to: str | None = None) -> Job:
    model, processor = new_detr(91).eval(), transformers.DetrImageProcessor()
    if save_to:
        model.save_pretrained(save_to)
    forward = wrap(model)
    return model, lambda: detected(forward, processor, photo)


def detr_step(batch: int, size: list[int], classes: int, wrap: Callable[..., Any]) -> Job:
    """The transformer and the heads train, and the frozen backbone runs at every step."""
    model = new_detr(classes).train()
    model.model.backbone.requires_grad_(False)
    trained = [x for x in model.parameters() if x.requires_grad]
    update, images, forward = (
        torch.optim.AdamW(trained, 1e-5, fused=True),
        torch.rand(batch, 3, *size),
        wrap(model),
    )
    boxes = torch.tensor([[0.3, 0.3, 0.2, 0.2], [0.6, 0.6, 0.3, 0.3]])
    labels = [{"class_labels": torch.zeros(2, dtype=torch.long), "boxes": boxes}] * batch

    def step() -> None:
        update.zero_grad()
        forward(images, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 0.1)
        update.step()

    return model, step


def main(job: str, device: str, precision: str, compiled: bool, **options: Any) -> None:
    half = precision == "bfloat16"
    if device == "cuda" and not torch.cuda.is_available():
        return serving.answer({"refused": "this PyTorch sees no GPU"})
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")  # As in JAX.
    torch.set_default_device(device)

    def wrap(model: torch.nn.Module) -> Any:
        return torch.autocast(device, torch.bfloat16, enabled=half)(
            torch.compile(model, disable=not compiled).__call__
        )

    jobs: dict[str, Any] = {x.__name__: x for x in (dinov2, detr_prediction, detr_step)}
    model, step = jobs[job](wrap=wrap, **options)
    parameters = sum(x.numel() for x in model.parameters())
    return serving.serve(step, parameters, getattr(torch, device).synchronize)


if __name__ == "__main__":
    if sys.argv[1] == "script":  # As a user would write it: load, predict on a photo, print.
        loaded = transformers.DetrForObjectDetection.from_pretrained(sys.argv[2])
        print(detected(loaded, transformers.DetrImageProcessor(), sys.argv[3]))
    else:
        main(**serving.options())
