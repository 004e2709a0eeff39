"""TensorBoard's event file, kept as a mirror of `metrics.jsonl` and `pictures/`.

clu's writer imports TensorFlow, which is slow and noisy and would claim the GPUs. So it runs in a
process of its own: `tensorboard_writer`. Rewriting the mirror at each start shows each step once.
"""

import contextlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import zlib

from etils import epath

from trainers.reporting import console
from trainers.runs import storage
from trainers.runs.folder import RunFolder

_CLOSE_TIMEOUT_S = 120


def events_folder(folder: RunFolder, root: str | None) -> epath.Path:
    """The run's own folder, or one for it under `root`."""
    if root is None:
        return folder.path
    # The writer clears its folder of events, so two runs of the same name must not share one.
    checksum = zlib.crc32(os.fsencode(folder.path))
    return storage.absolute(root) / f"{folder.path.name}-{checksum:08x}"


class TensorBoardMirror:
    def __init__(self, folder: RunFolder, root: str | None = None) -> None:
        self._folder, self._events = folder, events_folder(folder, root)
        self._process: subprocess.Popen[bytes] | None = None
        self._installed = all(map(importlib.util.find_spec, ("tensorflow", "tensorboard")))
        if not self._installed:
            console.say("TensorBoard is off, as it needs the tensorflow and tensorboard packages.")
        elif root:
            with storage.writing(self._events):
                self._events.mkdir(parents=True, exist_ok=True)
            console.say(f"TensorBoard's events go to {self._events}.")

    def _start(self) -> None:
        folder = self._folder
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        script = os.path.join(os.path.dirname(__file__), "tensorboard_writer.py")
        paths = map(str, (self._events, folder.metrics, folder.pictures))
        self._process = subprocess.Popen(
            # -P keeps this file from shadowing the tensorboard package.
            [sys.executable, "-P", script, str(os.getpid()), *paths],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=self._output,
            bufsize=0,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"},
            start_new_session=True,
        )

    def refresh(self) -> None:
        # Not earlier, or importing TensorFlow would take a core from compiling the step.
        if self._installed and self._process is None:
            self._start()
        if self._process and self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(b"\n")

    def close(self, wait: bool = True) -> None:
        """Ends the writer process. Without `wait`, it is left to finish in the background."""
        if self._process is None or self._process.stdin is None:
            return
        self._process.stdin.close()
        with self._output, contextlib.suppress(subprocess.TimeoutExpired):
            if self._process.wait(_CLOSE_TIMEOUT_S if wait else 1):
                self._output.seek(0)
                cause = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
                warning = f"TensorBoard's events are incomplete; metrics.jsonl is whole. {cause}"
                console.warn(warning)
