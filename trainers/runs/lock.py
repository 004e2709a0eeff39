"""A file lock that keeps a second job out of a run folder."""

import errno
import fcntl
import os
import socket
from typing import TextIO

from etils import epath

from trainers.errors import ConfigError
from trainers.reporting import console
from trainers.runs import storage


class Lock:
    """The operating system drops this lock when its process dies, so it is never left stale."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._file: TextIO | None = None

    def acquire(self) -> None:
        if self._file is not None or not storage.is_local(self._folder):
            return
        with storage.writing(self._folder):
            file = open(self._folder / ".lock", "a+")  # noqa: SIM115 - open for as long as it is held
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                with file:
                    file.seek(0)
                    holder = file.read().strip()
                message = f"Another job ({holder}) is training in {self._folder}."
                raise ConfigError(f"{message} Stop it, or choose another --workdir.") from None
            console.warn(f"{self._folder} cannot be locked, so a second job would not be noticed.")
        self._file = file
        with storage.writing(self._folder):
            file.truncate(0)
            os.write(file.fileno(), f"process {os.getpid()} on {socket.gethostname()}\n".encode())

    def release(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None
