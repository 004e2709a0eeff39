"""Signals and time limits that make a run save, or save and stop, on all hosts together."""

import contextlib
import enum
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

import jax
import jax.numpy as jnp
import numpy as np

from trainers.distributed.mesh import DeviceMesh

_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
# Launchers such as `make` and `srun` may pass one Ctrl-C on, so that it arrives twice.
_ECHO_SECONDS = 1.0


class Request(enum.IntEnum):
    NOTHING = 0
    SAVE = 1
    NEXT_LEVEL = 2
    STOP = 3


class Interrupts:
    def __init__(
        self,
        mesh: DeviceMesh,
        max_minutes: float | None,
        save_minutes: float | None,
        started: float,
    ) -> None:
        """`started` is when the job began, by `time.monotonic`."""
        self.started = started
        self.asked = False  # Whether a callback has asked to stop.
        self._mesh = mesh
        self._deadline = started + 60 * (max_minutes or np.inf)
        self._save_seconds = 60 * (save_minutes or np.inf)
        self._last_save = time.monotonic()
        self._signalled: tuple[str, float] | None = None
        self._vote: jax.Array | None = None
        self._done: set[Request] = set()  # Requests served since the last vote; not to repeat.
        self._most_urgent = jax.jit(jnp.max, out_shardings=mesh.replicated)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Handles signals in the block: the first asks to stop, a second Ctrl-C aborts unsaved."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        previous = {n: signal.signal(n, self._handle) for n in _SIGNALS if on_main_thread}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._signalled is None:
            self._signalled = (signal.Signals(number).name, time.monotonic())
        elif number == signal.SIGINT and time.monotonic() > self._signalled[1] + _ECHO_SECONDS:
            raise KeyboardInterrupt

    def ask_to_stop(self) -> None:
        self.asked = True

    def stops_at_once(self) -> bool:
        """Whether a callback's stop applies now: a single host need not wait for `poll`."""
        return self.asked and jax.process_count() == 1

    def stop_wanted(self) -> bool:
        """Whether this host got a signal or ran out of time. The others may not know yet."""
        return self._signalled is not None or time.monotonic() > self._deadline

    @property
    def reason(self) -> str:
        if self._signalled:
            return self._signalled[0]
        return "train.max_minutes" if self.stop_wanted() else "another host"

    def saved(self) -> None:
        self._last_save = time.monotonic()
        self._done.add(Request.SAVE)

    def level_changed(self) -> None:
        self._done.add(Request.NEXT_LEVEL)

    def poll(self, next_level: bool = False) -> Request:
        """The most urgent request of any host. Every host must call it once per dispatch.

        `next_level` says whether this host was asked to move to the next curriculum level.
        """
        request = Request.NOTHING
        if self.stop_wanted() or self.asked:
            request = Request.STOP
        elif next_level:
            request = Request.NEXT_LEVEL
        elif time.monotonic() > self._last_save + self._save_seconds:
            request = Request.SAVE
        if jax.process_count() == 1:
            return request
        # Reading the previous dispatch's vote, and not this one's, leaves the devices busy.
        ballots = np.full(len(self._mesh.local_devices), request, np.int32)
        previous, self._vote = self._vote, self._most_urgent(self._mesh.put_batch(ballots))
        agreed = Request.NOTHING if previous is None else Request(int(previous))
        outdated, self._done = agreed in self._done, set()
        return Request.NOTHING if outdated else agreed
