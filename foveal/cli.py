"""The command line: from arguments to a command, and from its errors to an exit status."""

import argparse
import contextlib
import enum
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence

import foveal
from foveal import arguments, quick_checks


class Status(enum.IntEnum):
    DONE = 0
    FAILED = 1  # The run could not go on, or did not reproduce its published score.
    REFUSED = 2  # A flag, the config or the data.
    STOPPED = 75  # Asked to stop, and saved: run it again. This is EX_TEMPFAIL.
    ABORTED = 130  # Ctrl-C before the training began, or twice.


_CTRL_C, _SHOW_CURSOR = {signal.SIGINT: Status.ABORTED}, b"\x1b[?25h\n"


def main(argv: Sequence[str] | None = None) -> int:
    options = arguments.parse(sys.argv[1:] if argv is None else argv)
    if mistake := quick_checks.mistake_in(options):
        print(f"Error: {mistake}", file=sys.stderr)
        return Status.REFUSED
    # Until the loop listens for these itself, there is nothing to save.
    stops = dict.fromkeys((signal.SIGTERM, signal.SIGUSR1), Status.STOPPED)
    with _exiting_on(stops | _CTRL_C if options.command in ("train", "reproduce") else {}):
        return _run(options)


@contextlib.contextmanager
def _exiting_on(statuses: Mapping[signal.Signals, Status]) -> Iterator[None]:
    """Exits at once on these signals, since an import may swallow a `KeyboardInterrupt`."""

    def leave(number: int, frame: object) -> None:
        if sys.stderr.isatty():
            os.write(2, _SHOW_CURSOR)  # A progress bar hides it.
        os._exit(statuses[signal.Signals(number)])

    wanted = statuses if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, leave) for number in wanted}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _run(options: argparse.Namespace) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # XLA's own log, which is read at import.
    # By default Python looks for garbage every 700 objects, of which imports, tracing and a large
    # set's labels make millions.
    gc.set_threshold(100_000)
    # The imports below take seconds, which `--help` and a wrong flag have not waited for.
    with _exiting_on(_CTRL_C):
        from foveal.commands import dispatch
        from input_pipelines.errors import DataError
        from models.errors import ModelError
        from trainers.distributed import hosts
        from trainers.errors import ConfigError, Interrupted, RunError
        from trainers.reporting import console

        command = getattr(foveal, options.command)

    try:
        dispatch.run(command, options)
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
    if hosts.have_joined():
        # A normal exit would wait for the other hosts, while they wait for this one.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status
