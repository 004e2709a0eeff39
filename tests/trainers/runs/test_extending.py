import shutil

from tests.support import jobs


def resume(workdir, *flags, status=0):
    arguments = f"--workdir={workdir}", "--import=tests.support.toy_task", *flags
    assert jobs.run(*arguments) == status


def test_a_run_resumes_from_its_workdir_alone(tiny_run, tmp_path, capsys):
    workdir = shutil.copytree(tiny_run("centernet"), tmp_path / "run")
    (workdir / "summary.json").unlink()
    shutil.rmtree(workdir / "checkpoints/step_12")
    capsys.readouterr()
    resume(workdir)
    assert jobs.summary(workdir) == jobs.summary(tiny_run("centernet"))
    said = capsys.readouterr()
    assert "Changed" not in said.out
    assert "no effect" not in said.err
    resume(tmp_path / "nothing", status=2)


def test_an_extended_run_learns_and_resumes_exactly(toy_run, tmp_path):
    first, second = (shutil.copytree(toy_run, tmp_path / name) for name in "ab")
    steps = jobs.summary(toy_run)["step"]
    jobs.train_toy(first, {"train.steps": 2 * steps})
    rates = [row["train/lr"] for row in jobs.log(first) if row["step"] > steps]
    peak = jobs.config(first)["optimizer"]["learning_rate"]
    assert 0.4 * peak < max(rates) <= 0.5 * peak
    assert rates[-1] < 0.05 * peak
    resume(second, f"--config.train.steps={2 * steps}")
    (second / "summary.json").unlink()
    shutil.rmtree(second / f"checkpoints/step_{2 * steps}")
    resume(second)
    assert jobs.summary(second)["params_sha256"] == jobs.summary(first)["params_sha256"]
    resume(second, f"--config.train.steps={3 * steps}")
    assert jobs.config(second)["schedule"]["restarts"] == [steps, 2 * steps]
