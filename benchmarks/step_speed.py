"""Times the train step in turns with the same network in PyTorch (float32, channels-last)."""

import argparse
import json
import subprocess
import time

import jax
import numpy as np

from benchmarks.common import ROOT, make_plan
from trainers import start
from trainers.reporting import overview

BATCH, SIDE, HEAD = 8, 256, 64
WARM_UP, ROUNDS = 2, 10


def compare(peer_python: str, neck: tuple[int, int, int]) -> None:
    network = {
        "model.width": 64,
        "model.neck": neck,
        "model.head_width": HEAD,
        "model.skips": False,
    }
    training = {"train.batch_size": BATCH, "train.precision": "float32", "optimizer.name": "adam"}
    plain = {"optimizer.clip_norm": None, "optimizer.weight_decay": 0, "optimizer.average_decay": 0}
    plan = make_plan("centernet", {"data.image_size": SIDE} | network | training | plain)
    state = plan.layout.put_state(start.fresh_state(plan))
    step, batch = plan.lower().compile(), plan.layout.put_batch(plan.stream.batch(0))
    options = {
        "batch": BATCH,
        "side": SIDE,
        "neck": neck,
        "head": HEAD,
        "classes": len(plan.task.classes),
    }
    command = [
        peer_python,
        "-P",
        str(ROOT / "benchmarks/torch_peer.py"),
        "serve",
        json.dumps(options),
    ]
    seconds = []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        assert peer.stdin is not None
        assert peer.stdout is not None
        assert int(peer.stdout.readline()) == overview.count(state.weights.params), (
            "not one network"
        )
        for _ in range(WARM_UP + ROUNDS):
            time.sleep(0.3)  # Lets the other side's idle threads stop spinning.
            began = time.perf_counter()
            state, _ = jax.block_until_ready(step(state, [batch]))
            ours = time.perf_counter() - began
            time.sleep(0.3)
            print(file=peer.stdin, flush=True)
            seconds.append((ours, float(peer.stdout.readline())))
    foveal, pytorch = BATCH / np.array(seconds[WARM_UP:]).T
    low, ratio, high = np.percentile(foveal / pytorch, [25, 50, 75])
    print(
        f"ResNet-18 CenterNet, neck {neck}, batch {BATCH} at {SIDE}x{SIDE}: "
        f"Foveal {np.median(foveal):.1f} images/s, PyTorch {np.median(pytorch):.1f}, "
        f"ratio {ratio:.2f} (quartiles {low:.2f} to {high:.2f})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python that has PyTorch")
    for widths in ((256, 128, 64), (256, 256, 256)):
        compare(parser.parse_args().peer, widths)
