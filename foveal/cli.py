"""The command line: from arguments to a command, and from its errors to an exit status."""

import argparse
import enum
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from foveal import arguments


class Status(enum.IntEnum):
    DONE = 0
    FAILED = 1  # The run could not go on.
    REFUSED = 2  # A flag, the config or the data.
    STOPPED = 75  # Asked to stop, and saved: run it again. This is EX_TEMPFAIL.
    ABORTED = 130  # Ctrl-C before the training began, or twice.


def main(argv: Sequence[str] | None = None) -> int:
    options = arguments.parse(sys.argv[1:] if argv is None else argv)
    # Until the loop listens for these itself, there is nothing to save.
    numbers = (signal.SIGTERM, signal.SIGUSR1) if options.command == "train" else ()
    previous = {n: signal.signal(n, lambda *_: os._exit(Status.STOPPED)) for n in numbers}
    try:
        return _run(options)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _run(options: argparse.Namespace) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # XLA's own log, which is read at import.
    # The imports below take seconds, which `--help` and a wrong flag have not waited for.
    import jax

    from foveal.commands import dispatch
    from input_pipelines.errors import DataError
    from models.errors import ModelError
    from trainers.errors import ConfigError, Interrupted, RunError
    from trainers.reporting import console

    try:
        dispatch.run(options)
    except Interrupted as stop:
        console.say(str(stop))
        return Status.STOPPED
    except KeyboardInterrupt:
        status = Status.ABORTED
    except (ConfigError, DataError, ModelError, RunError) as error:
        print(f"Error: {console.printable(str(error))}", file=sys.stderr)
        status = Status.FAILED if isinstance(error, RunError) else Status.REFUSED
    except Exception:
        traceback.print_exc()
        status = Status.FAILED
    else:
        return Status.DONE
    if jax.distributed.is_initialized():
        # A normal exit would wait for the other hosts, while they wait for this one.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status
