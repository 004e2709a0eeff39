"""Records the release: `surface.json` and `format_1/`.

Copy this folder into a checkout of commit 039c474, and there run `python -m tests.release.record`.
Running it on later code would make the tests compare that code with itself.
"""

import importlib
import inspect
import json
import pkgutil
import sys
import tarfile
import tempfile
import zlib
from pathlib import Path

import foveal
import tests.conftest  # noqa: F401  It sets the tests' XLA flags, before JAX starts.
from tests.release import observe
from tests.support import jobs

RUNS = observe.HERE / "format_1"
STOP_STEP = 9  # After the first evaluation, and between two lines of the log.
KEPT = ("config.json", "data.json", "metrics.jsonl", "best", f"checkpoints/step_{STOP_STEP}")
# The examples use these members. The others are the trainer's own, which no page of the docs shows.
_SHOWN = {
    "foveal.extend.Settings": ("__getitem__", "suggest", "suggest_size"),
    "foveal.extend.Task": (
        *("score", "rules", "open_data", "suggest", "model", "augment", "losses", "views"),
        *("decode", "merge", "evaluator", "truth", "draw_truth", "draw", "describe"),
    ),
}
_INTERNAL = (
    *("foveal.extend.rules.SHARED", "foveal.extend.rules.check", "foveal.extend.section"),
    *("configs.base.section", "configs.base.NO_DECAY"),
)


def main():
    sys.argv = ["main.py"]  # A run saves it, and this one would be an absolute path.
    RUNS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        keys = {task: record_run(task, Path(scratch, task)) for task in observe.TASKS}
        reports = {
            name: observe.key_paths(report(Path(tempfile.mkdtemp(dir=scratch))))
            for name, report in observe.REPORTS.items()
        }
    commands = [word for word in observe.usage() if not word.startswith("--")]
    surface = {
        "commands": {"": observe.usage()} | {name: observe.usage(name) for name in commands},
        "configs": {task: record_config(task) for task in observe.TASKS},
        "python": record_python(),
        "abstract_methods": sorted(foveal.extend.Task.__abstractmethods__),
        "reports": reports,
        "tasks": keys,
    }
    observe.SURFACE.write_text(to_json(surface) + "\n")


def record_run(task, folder):
    """Writes the task's archive and values, and returns the keys of its outputs."""
    flags, overrides = jobs.tiny_flags(task), jobs.tiny_overrides(task)
    unbroken, stopped = folder / "unbroken", folder / "stopped"
    assert jobs.run(*flags, f"--workdir={unbroken}") == 0
    foveal.train(task, stopped, overrides=overrides, callbacks=[observe.StopAt(STOP_STEP)])
    scrub(stopped)
    with tarfile.open(RUNS / f"{task}.tar.xz", "w:xz") as archive:
        for name in KEPT:
            archive.add(stopped / name, f"{task}/{name}", filter=without_owner)
    workdir = observe.unpack(task, folder)
    scores, contract = observe.score(workdir), observe.export(workdir, folder)
    values = {
        "flags": flags,
        "overrides": overrides,
        "stopped_at": STOP_STEP,
        "prediction": observe.load_and_call(task, workdir),
        "eval": scores,
        "log": jobs.log(unbroken),
    }
    (RUNS / f"{task}.json").write_text(to_json(values) + "\n")
    return {
        "metrics.jsonl": observe.key_paths(observe.metrics(unbroken)),
        "summary.json": observe.key_paths(jobs.summary(unbroken)),
        "predictions.json": observe.key_paths(observe.predict(task, workdir, folder)),
        "eval": observe.key_paths(scores),
        "export": observe.key_paths(contract),
        "inputs": contract["inputs"],
        "outputs": contract["outputs"],
    }


def scrub(workdir):
    """Orbax notes each checkpoint's absolute path in a file that a checksum covers."""
    for note in workdir.glob("*/*/arrays/commit_success.txt"):
        note.write_text(note.read_text().replace(str(workdir), "run"))
        file = note.parents[1] / "checksums.json"
        mended = {"arrays/commit_success.txt": zlib.crc32(note.read_bytes())}
        file.write_text(json.dumps(observe.read_json(file) | mended, indent=2) + "\n")


def without_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def record_config(task):
    """The default values, and for each preset those that differ."""
    module = importlib.import_module(f"configs.{task}")
    defaults, presets = observe.config_values(module.get_config()), {}
    for preset in module.PRESETS:
        values = observe.config_values(module.get_config(preset))
        presets[preset] = {key: x for key, x in values.items() if x != defaults[key]}
    return {"defaults": defaults, "presets": presets}


def record_python():
    """Each public name, with what it takes if it can be called, and its members if a class."""
    names = [f"foveal.{name}" for name in ("__version__", *foveal.__all__)]
    names += [f"foveal.extend.{name}" for name in foveal.extend.__all__]
    for place in ("foveal.extend.rules", "configs.base"):
        module = pkgutil.resolve_name(place)
        names += [
            f"{place}.{name}"
            for name, value in vars(module).items()
            if not name.startswith("_")
            and (name.isupper() or getattr(value, "__module__", None) == module.__name__)
        ]
    names += [f"configs.{task}.{x}" for task in observe.TASKS for x in ("get_config", "PRESETS")]
    found = {name: pkgutil.resolve_name(name) for name in names}
    classes = {name: value for name, value in found.items() if inspect.isclass(value)}
    classes |= {f"builtins.{x.__name__}": x for x in (Exception, ValueError, RuntimeError, tuple)}
    return only_shown({name: record_name(value, classes) for name, value in found.items()})


def only_shown(entries):
    for name, shown in _SHOWN.items():
        entries[name] = {"members": dict.fromkeys(shown)}
    return {name: entry for name, entry in entries.items() if name not in _INTERNAL}


def record_name(value, classes):
    if not inspect.isclass(value):
        return {"parameters": observe.parameters(value)} if inspect.isroutine(value) else {}
    entry = {"bases": [name for name, x in classes.items() if x in value.__mro__[1:]]}
    if issubclass(value, BaseException):
        return entry
    # Flax appends these to every module's fields, so that a new field would move them.
    flax = ("parent", "name", "scope") if hasattr(value, "apply") else ()
    if value is not foveal.Predictor:  # Only `foveal.load` makes one.
        entry["parameters"] = [x for x in observe.parameters(value) if x.rstrip("=") not in flax]
    fields = getattr(value, "__dataclass_fields__", ())
    entry["members"] = {
        name: observe.parameters(x) if inspect.isroutine(x) and name not in fields else None
        for name, x in ((name, getattr(value, name, None)) for name in observe.members(value))
        if name not in flax
    }
    return entry


def to_json(value, indent=""):
    """Whatever fits on a line stays on one."""
    line, inner = json.dumps(value), indent + " "
    if len(line) <= 80 or not isinstance(value, dict | list):
        return line
    if isinstance(value, dict):
        items = (f"{inner}{json.dumps(key)}: {to_json(x, inner)}" for key, x in value.items())
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + to_json(x, inner) for x in value) + f"\n{indent}]"


if __name__ == "__main__":
    main()
