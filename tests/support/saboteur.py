"""Imported into a training process, signals it at an exact moment.

SABOTAGE is MOMENT:STEP:SIGNAL. The moment is `step` (on reaching it), `save` (between writing its
arrays and committing them), `ask` (as `step`, but it asks for the next level and sends nothing) or
`eval`. The signal goes to the process's own group, workers included.
"""

import os
import signal

from trainers.evaluation import Validator
from trainers.loop import Loop
from trainers.runs.checkpoint import Checkpoint
from trainers.runs.checkpoint_manager import CheckpointManager

moment, step, name = os.environ["SABOTAGE"].split(":")


def strike_before(owner, method, is_now):
    original = getattr(owner, method)

    def patched(self, *arguments, **options):
        if is_now(self):
            assert os.getpgrp() == os.getpid(), "the group must be this job's own"
            setattr(owner, method, original)
            (os.kill if name == "SIGKILL" else os.killpg)(os.getpid(), signal.Signals[name])
        return original(self, *arguments, **options)

    setattr(owner, method, patched)


if moment == "step":
    strike_before(Loop, "_train", lambda loop: loop.progress.step >= int(step))
elif moment == "ask":
    train = Loop._train

    def train_and_ask(loop, steps):
        train(loop, steps)
        if loop.progress.step == int(step):
            loop._folder.next_level.touch()

    Loop._train = train_and_ask
elif moment == "save":
    # Otherwise the loop would run on beside the write, and the step that is struck would vary.
    save = CheckpointManager.save
    CheckpointManager.save = lambda keeper, *arguments: (save(keeper, *arguments), keeper.wait())
    strike_before(
        Checkpoint, "_commit", lambda x: x.path.parent.name != "frozen" and x.step >= int(step)
    )
else:
    strike_before(Validator, "__call__", lambda validator: True)
