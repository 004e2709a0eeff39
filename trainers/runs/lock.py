"""A file lock that keeps a second job out of a run folder."""

import errno
import os
import socket

import filelock
from etils import epath

from trainers.errors import ConfigError
from trainers.reporting import console
from trainers.runs import storage

_NO_LOCKING = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)


class Lock:
    """The operating system drops this lock when its process dies, so it is never left stale."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._lock: filelock.BaseFileLock | None = None

    def acquire(self) -> None:
        if self._lock is not None or not storage.is_local(self._folder):
            return
        file = self._folder / ".lock"
        lock = filelock.FileLock(
            file, thread_local=False, fallback_to_soft=False, on_acquired=_write_holder
        )
        with storage.writing(self._folder):
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise ConfigError(
                    f"Another job ({file.read_text().strip()}) is training in {self._folder}. "
                    "Stop it, or choose another --workdir."
                ) from None
            except OSError as error:
                if error.errno not in _NO_LOCKING:
                    raise
                console.warn(
                    f"{self._folder} cannot be locked, so a second job would not be noticed."
                )
        self._lock = lock

    def release(self) -> None:
        if self._lock is not None:
            self._lock.release()
            self._lock = None


def _write_holder(descriptor: int) -> None:
    os.ftruncate(descriptor, 0)
    os.write(descriptor, f"process {os.getpid()} on {socket.gethostname()}\n".encode())
