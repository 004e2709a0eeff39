"""What happens in the command line's first seconds."""

import signal
import subprocess
import sys

import pytest

from tests.support import jobs

# An import that gets a Ctrl-C, and may swallow it as garbage collection callbacks and C modules do.
INTERRUPTED = """
import contextlib, os, signal, sys, time
class Finder:
    def find_spec(self, name, *_):
        if name == "jax":
            with contextlib.suppress({swallowed}):
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(1)
            sys.exit(0)
sys.meta_path.insert(0, Finder())
from foveal import cli
sys.exit(cli.main(sys.argv[1:]))
"""


def until_jax_is_imported(*arguments, swallowed="KeyboardInterrupt"):
    command = [sys.executable, "-c", INTERRUPTED.format(swallowed=swallowed), *arguments]
    return subprocess.run(command, cwd=jobs.ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("swallowed", ["KeyboardInterrupt", ""], ids=["swallowed", "raised"])
@pytest.mark.parametrize("command", ["train", "describe"])
def test_an_early_ctrl_c_aborts_quietly(command, swallowed):
    ended = until_jax_is_imported(command, "--config=centernet", swallowed=swallowed)
    assert (ended.returncode, ended.stderr) == (128 + signal.SIGINT, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config=configs/centernet.py --config.train.step=3", "Did you mean train.steps?"),
        ("check docs --config.model.nmae=x", "Did you mean model.name?"),
        ("check --config=fcis --config.data.path=nowhere", "nowhere does not exist"),
        ("predict --workdir=nowhere --input=docs --output=x", "nowhere does not exist"),
    ],
)
def test_a_typing_error_is_refused_before_jax_is_imported(arguments, message):
    ended = until_jax_is_imported(*arguments.split())
    assert ended.returncode == 2
    assert message in ended.stderr
