"""PaddleSeg's own PP-LiteSeg-T and OHEM loss, as a bare train step on the CPU."""

import importlib
import os

from benchmarks.peers import serving


def main(batch: int, size: list[int], classes: int, min_kept: int, cores: int) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", str(cores))  # Or it takes one core.
    # Imported after Paddle, these crash on the zlib that it brings.
    for module in ("sklearn.metrics", "scipy.ndimage", "cv2"):
        importlib.import_module(module)
    import paddle
    from paddleseg import models

    widths = {"arm_out_chs": [32, 64, 128], "seg_head_inter_chs": [32, 64, 64]}
    model = models.PPLiteSeg(classes, models.backbones.STDC1(), **widths)
    ohem = models.losses.OhemCrossEntropyLoss(min_kept=min_kept)
    update = paddle.optimizer.Momentum(0.005, 0.9, model.parameters(), weight_decay=5e-4)
    images, labels = paddle.rand([batch, 3, *size]), paddle.randint(0, classes, [batch, *size])

    def loss() -> paddle.Tensor:
        return sum(ohem(logits, labels) for logits in model(images))

    def step() -> None:
        loss().backward()
        update.step()
        model.clear_gradients()

    loss().backward()  # Its STDC has layers that nothing calls, and they do not count.
    serving.serve(step, sum(int(x.size) for x in model.parameters() if x.grad is not None))


if __name__ == "__main__":
    main(**serving.options())
