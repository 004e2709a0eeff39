"""Imported into a training process, keeps the phase that it is in written in `$PHASE_FILE`."""

import os
import sys
import threading
import time
import traceback

#: A function that some thread is in during each phase. The first that is found counts.
_SIGNS = {
    "Checkpoint.write": "saving",
    "Validator.__call__": "scoring",
    "DeviceLoader.program": "start-up",
    "FeatureCache.batches": "features",
    "DeviceLoader.follow": "start-up",
    "Loop.run": "steps",
    "RunSetup.summarise": "saving",
}


def _phase() -> str:
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    running = {frame.f_code.co_qualname for stack in stacks for frame, _ in stack}
    return next((phase for name, phase in _SIGNS.items() if name in running), "start-up")


def _watch() -> None:
    file = os.open(os.environ["PHASE_FILE"], os.O_WRONLY)
    while True:
        os.pwrite(file, _phase().ljust(10).encode(), 0)
        time.sleep(0.01)


threading.Thread(target=_watch, daemon=True).start()
