import errno
import fcntl
import os
import subprocess
import sys
from unittest import mock

import pytest
from etils import epath

from tests.support import jobs
from trainers.errors import ConfigError
from trainers.runs.lock import Lock

HOLDER = """
import sys
from etils import epath
from trainers.runs.lock import Lock
lock = Lock(epath.Path(sys.argv[1]))
lock.acquire()
print(flush=True)
sys.stdin.read()
"""


def test_lock_names_its_holder_and_dies_with_it(tmp_path):
    command, lock = [sys.executable, "-c", HOLDER, tmp_path], Lock(epath.Path(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=jobs.ROOT, **pipes) as holder:
        holder.stdout.readline()
        for _ in range(2):  # A refused job leaves the holder's name in the file.
            with pytest.raises(ConfigError, match=f"process {holder.pid} on"):
                lock.acquire()
        holder.kill()
    lock.acquire()
    assert f"process {os.getpid()} on" in (tmp_path / ".lock").read_text()
    lock.release()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_file_system_without_locks_gets_one_warning(code, tmp_path, capsys):
    lock = Lock(epath.Path(tmp_path))
    with mock.patch.object(fcntl, "flock", side_effect=OSError(code, os.strerror(code))):
        lock.acquire()
        lock.acquire()
        lock.release()
    assert capsys.readouterr().err.count("cannot be locked") == 1
