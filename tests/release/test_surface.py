"""What the release offered is still there. Additions pass; `record.py` made `surface.json`.

`test_stored_runs.py` checks the keys of each task's outputs, where it has those outputs at hand.
"""

import importlib
import pkgutil

import pytest

import foveal
from tests.release import observe
from tests.support import jobs

SURFACE = observe.read_json(observe.SURFACE)
PRESETS = [
    (task, name) for task, config in SURFACE["configs"].items() for name in config["presets"]
]


def by_position(parameters):
    starred = (n for n, name in enumerate(parameters) if name.startswith("*"))
    return [name.rstrip("=") for name in parameters[: next(starred, None)]]


def assert_takes_every_old_call(function, old):
    new = observe.parameters(function)
    change = f"{function.__qualname__}({', '.join(old)}) is now ({', '.join(new)})"
    assert by_position(new)[: len(by_position(old))] == by_position(old), change
    assert ("/" in new) <= ("/" in old), change
    assert all(name in new or f"{name}=" in new for name in old if name != "*"), change
    assert all(name in old for name in new if name.isidentifier()), change  # None newly required.


@pytest.mark.parametrize("command", SURFACE["commands"], ids=lambda name: name or "top level")
def test_commands_keep_their_flags_and_choices(command):
    assert set(SURFACE["commands"][command]) <= set(observe.usage(*command.split()))


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ("foveal.RunError", 1),
        ("foveal.ConfigError", 2),
        ("foveal.DataError", 2),
        ("foveal.ModelError", 2),
        ("foveal.Interrupted", 75),
        ("KeyboardInterrupt", 130),
    ],
)
def test_each_way_of_ending_keeps_its_exit_status(error, status, tmp_path):
    config = tmp_path / "config.py"
    config.write_text(f"import foveal\ndef get_config():\n    raise {error}('The end.')\n")
    assert jobs.run(f"--config={config}", f"--workdir={tmp_path}/run") == status


def test_an_unknown_flag_is_refused_with_status_2():
    with pytest.raises(SystemExit) as stop:
        jobs.run("--config=centernet", "--no_such_flag")
    assert stop.value.code == 2


@pytest.mark.parametrize("task", SURFACE["configs"])
def test_configs_keep_their_keys(task):
    """Not their values, since a default may get better."""
    module = importlib.import_module(f"configs.{task}")
    for config in (module.get_config(), foveal.extend.packaged_config(task)):
        assert SURFACE["configs"][task]["defaults"].keys() <= observe.config_values(config).keys()


@pytest.mark.parametrize(("task", "preset"), PRESETS)
def test_presets_keep_their_values(task, preset):
    released = SURFACE["configs"][task]["defaults"] | SURFACE["configs"][task]["presets"][preset]
    fixed = {key: value for key, value in released.items() if value is not None}
    del fixed["description"]  # Prose, which shapes no run.
    values = observe.config_values(foveal.extend.packaged_config(f"{task}:{preset}"))
    assert released.keys() <= values.keys()
    assert {key: values[key] for key in fixed} == fixed


@pytest.mark.parametrize("name", SURFACE["python"])
def test_python_names_keep_their_signatures_and_members(name):
    released, value = SURFACE["python"][name], pkgutil.resolve_name(name)
    module, _, leaf = name.rpartition(".")
    if module in ("foveal", "foveal.extend") and leaf != "__version__":
        assert leaf in pkgutil.resolve_name(module).__all__
    if "parameters" in released:
        assert_takes_every_old_call(value, released["parameters"])
    for base in released.get("bases", ()):
        assert issubclass(value, pkgutil.resolve_name(base))
    for member, parameters in released.get("members", {}).items():
        assert member in observe.members(value)
        if parameters is not None:
            assert_takes_every_old_call(getattr(value, member), parameters)


def test_a_users_task_need_implement_nothing_new():
    assert foveal.extend.Task.__abstractmethods__ <= set(SURFACE["abstract_methods"])


@pytest.mark.parametrize("command", SURFACE["reports"])
def test_json_reports_keep_their_keys(command, tmp_path):
    report = observe.REPORTS[command](tmp_path)
    assert set(SURFACE["reports"][command]) <= set(observe.key_paths(report))
