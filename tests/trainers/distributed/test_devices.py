"""The number of devices and hosts changes a result by rounding alone."""

import ast
import signal
import socket

import numpy as np
import pytest

from tests.support import jobs, probe
from tests.trainers.distributed import pod

pytestmark = pytest.mark.slow
PROBE = ("-m", "tests.support.probe")


@pytest.mark.parametrize(
    ("task", "hosts", "shard_state"),
    [
        ("toy", 1, False),
        ("toy", 2, False),
        ("toy", 2, True),
        *((x, 1, True) for x in jobs.default_paths()),
    ],
)
def test_four_devices_agree_with_one(task, hosts, shard_state, tiny_run, tmp_path):
    """On the loss, the gradients and the scores."""
    workdir, output = tiny_run(task), tmp_path / "found.npz"
    arguments, options = (
        (task, workdir, output, shard_state),
        {"devices": 4 // hosts, "program": PROBE},
    )
    processes = (
        jobs.start_two(*arguments, **options) if hosts == 2 else [jobs.start(*arguments, **options)]
    )
    expected = probe.measure(task, workdir, shard_state=False)
    for process in processes:
        jobs.finish(process)

    largest = max(np.abs(x).max() for key, x in expected.items() if key.startswith("grad/"))
    assert largest > 0
    found = np.load(output)
    assert set(found) == set(expected)
    for key, value in expected.items():
        if key.startswith("grad/"):
            assert found[key].dtype == np.float64
            np.testing.assert_allclose(found[key], value, 0, 1e-7 * largest, err_msg=key)
        else:
            np.testing.assert_allclose(found[key], value, 1e-4, 1e-6, err_msg=key)


@pytest.mark.parametrize("task", jobs.default_paths())
def test_devices_exchange_only_gradients_and_a_few_sums(task):
    code = (
        "from benchmarks.speed.collectives import traffic; from tests.support import jobs; "
        f"print(traffic(jobs.experiment({task!r})))"
    )
    output = jobs.finish(jobs.start(devices=4, program=("-c", code)))
    assert ast.literal_eval(output.splitlines()[-1]) == {"all-reduce": pytest.approx(1, abs=0.1)}


def assert_logs_close(workdir, other):
    for row, expected in zip(jobs.log(workdir), jobs.log(other), strict=True):
        assert row == pytest.approx(expected, rel=2e-3)


def test_a_run_moves_between_one_host_and_two(toy_run, tmp_path):
    command = [*jobs.TOY_FLAGS, f"--workdir={tmp_path}"]
    # Only the second host is signalled, and yet both must save and stop.
    sharded = "--config.train.shard_state=True"
    hosts = jobs.start_two(*command, sharded, devices=2, sabotage=("", "step:1:SIGTERM"))
    first, second = (jobs.finish(host, 75) for host in hosts)
    assert "Stopped at step 3 by another host" in first
    assert "step" not in second

    jobs.train_toy(tmp_path, {"train.max_minutes": 1e-6}, status=75)
    assert jobs.steps_in(tmp_path / "checkpoints") == [3, 4]
    first, _ = (jobs.finish(host) for host in jobs.start_two(*command, devices=2))
    assert "4 cpu on 2 host(s)" in first
    assert "from step 4" in first
    assert_logs_close(tmp_path, toy_run)


def test_the_hosts_of_a_tpu_pod_save_and_resume(toy_run, tmp_path, monkeypatch):
    """No flag or variable tells them of each other."""

    def run_on_pod(status, sabotage=""):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            monkeypatch.setenv("JAX_COORDINATOR_PORT", str(free.getsockname()[1]))
        command, program = [*jobs.TOY_FLAGS, f"--workdir={tmp_path}"], ("-m", pod.__name__)
        hosts = [jobs.start(n, *command, program=program, sabotage=sabotage) for n in (0, 1)]
        first, _ = (jobs.finish(host, status) for host in hosts)
        assert "2 cpu on 2 host(s)" in first
        return first

    run_on_pod(75, "step:1:SIGTERM")
    (step,) = jobs.steps_in(tmp_path / "checkpoints")
    assert f"from step {step}" in run_on_pod(0)
    assert_logs_close(tmp_path, toy_run)


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_host_dies_the_other_exits(victim, tmp_path):
    sabotage = ["", ""]
    sabotage[victim] = "step:6:SIGKILL"
    hosts = jobs.start_two(*jobs.TOY_FLAGS, f"--workdir={tmp_path}", sabotage=sabotage)
    jobs.finish(hosts[victim], -signal.SIGKILL)
    jobs.finish(hosts[1 - victim], None)
    assert hosts[1 - victim].returncode not in (0, 75)


def test_some_of_the_devices_with_sharded_state(toy_run, tmp_path):
    overrides = {"train.devices": (1, 3), "train.shard_state": True}
    process = jobs.start(
        *jobs.TOY_FLAGS, *jobs.flags(overrides), f"--workdir={tmp_path}", devices=4
    )
    assert "2 cpu on 1 host(s)" in jobs.finish(process)
    assert_logs_close(tmp_path, toy_run)
