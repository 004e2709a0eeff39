"""How long a save holds up the loop, beside one step and the copy of the state to the host."""

import tempfile
import time

import jax
import numpy as np

from benchmarks.common import make_plan
from trainers import initialization
from trainers.runs.checkpoint_manager import CheckpointManager
from trainers.runs.folder import RunFolder
from trainers.state import by_name

ROUNDS, STEPS = 6, 4


def main(folder: RunFolder) -> None:
    experiment = make_plan(
        "centernet", {"model.width": 64, "data.image_size": (256, 320), "train.batch_size": 4}
    )
    state, step = (
        experiment.mesh.put_state(initialization.fresh_state(experiment)),
        experiment.lower().compile(),
    )
    batch, keeper = (
        experiment.mesh.put_batch(experiment.stream.batch(0)),
        CheckpointManager(folder, keep=1),
    )
    scheduled = [experiment.schedule(0)]

    def time_steps() -> float:
        nonlocal state
        began = time.perf_counter()
        for _ in range(STEPS):
            state, _ = jax.block_until_ready(step(state, [batch], scheduled))
        return time.perf_counter() - began

    rounds = []
    for number in range(ROUNDS):
        alone, began = time_steps(), time.perf_counter()
        arrays = by_name(experiment.mesh.fetch(state))
        copied = time.perf_counter()
        keeper.save(arrays, {"step": number})
        keeper.rotate()
        handed_over, beside_the_write = time.perf_counter(), time_steps()
        keeper.wait()
        rounds.append(
            (alone / STEPS, copied - began, handed_over - copied, beside_the_write - alone)
        )
    size = sum(x.nbytes for x in arrays.values())
    one_step, copy, handover, slowdown = 1000 * np.median(rounds[1:], axis=0)
    print(f"State of {size / 2**20:.0f} MiB; one step {one_step:.0f} ms.")
    print(f"The loop waits {copy:.0f} ms for the copy to the host, and {handover:.1f} ms more.")
    print(f"The next {STEPS} steps share cores with the write, and lose {slowdown:.0f} ms in all.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(RunFolder(scratch))
