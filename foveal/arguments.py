"""The command line's grammar. It imports nothing heavy, so that `--help` answers at once."""

import argparse
import difflib
import os
from collections.abc import Sequence
from typing import Any

import foveal

_OVERRIDE = "--config."
_LABEL_FORMATS = ("coco", "yolo", "voc", "labelme", "dota", "masks")
_COMMANDS = {
    "train": "train a model, or resume its run (the default command)",
    "check": "inspect a data set: counts, problems, and a picture of training samples",
    "eval": "score a trained run",
    "reproduce": "train and score a published recipe, and say whether it gives its published score",
    "review": "write a page of a run's mistakes, and of likely errors in the labels",
    "predict": "run a trained model on images or videos",
    "export": "write a trained model as one weights file, ONNX or StableHLO",
    "compare": "show several runs in one table and plot",
    "describe": "show a config's settings, parameters, FLOPs and memory; trains nothing",
    "fetch": "download a config's pretrained weights, for machines that are offline later",
    "convert": "write a data set's labels in another tool's format",
    "pack": "write a data set as a few large files, for cluster file systems",
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The flags, with the `--config.KEY=VALUE` ones as the dictionary `overrides` of texts."""
    parser, commands = _parsers()
    words = list(argv) or ["--help"]
    if words[0].startswith("-") and words[0] not in ("-h", "--help", "--version"):
        words.insert(0, "train")
    flags, overrides, remaining = [], {}, iter(words)
    for word in remaining:
        if not word.startswith(_OVERRIDE):
            flags.append(word)
            continue
        key, equals, text = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (text := next(remaining, "--")).startswith("--"):
            parser.error(f"{word} needs a value, as in {word}=VALUE")
        overrides[key] = text
    arguments, unknown = parser.parse_known_args(flags)
    if unknown:
        command, flag = commands[arguments.command], unknown[0].partition("=")[0]
        known = [name for action in command._actions for name in action.option_strings]
        near = difflib.get_close_matches(flag, known, 1, 0.7)
        advice = f"Did you mean {near[0]}?" if near else f"Config keys start with {_OVERRIDE}"
        command.error(f"there is no flag {flag}. {advice}")
    if "data" in arguments:
        _check_data(arguments, commands[arguments.command])
    arguments.overrides = overrides
    return arguments


def _check_data(arguments: argparse.Namespace, command: argparse.ArgumentParser) -> None:
    """Checks the data folders, of which `train` and `check` need none if they have a config."""
    for path in arguments.data:
        if "://" not in path and not os.path.exists(os.path.expanduser(path)):
            command.error(f"{path} does not exist")
    needs_input = "config" in arguments and not getattr(arguments, "workdir", None)
    if needs_input and not (arguments.data or arguments.config):
        command.error("give a data folder, --config or both")


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        prog="foveal",
        description="Train vision models on a folder of labelled images.",
        epilog="Start with: foveal train DIR",
    )
    parser.add_argument("--version", action="version", version=foveal.__version__)
    chooser = parser.add_subparsers(dest="command", required=True)
    epilog = f"{_OVERRIDE}KEY=VALUE changes a setting, as in {_OVERRIDE}data.path=DIR."
    commands = {
        name: chooser.add_parser(
            name, help=text, description=text, epilog=epilog, allow_abbrev=False
        )
        for name, text in _COMMANDS.items()
    }

    def flag(name: str, users: str, text: str, **options: Any) -> None:
        for user in users.split():
            commands[user].add_argument(name, help=text, **options)

    config_help = "a config file, or a packaged config's name"
    data_help = "a folder of labelled images, or several; without --config, Foveal chooses one"
    flag("data", "train check", data_help, nargs="*", metavar="DIR")
    flag("data", "convert", "a folder of labelled images, or several", nargs="+", metavar="DIR")
    flag("--format", "convert", "of the labels", required=True, choices=_LABEL_FORMATS)
    flag("--output", "convert", "a new folder for images and labels", required=True, metavar="DIR")
    flag(
        "--problem",
        "train check convert",
        "with DIR: what to learn (default: by the labels)",
        metavar="NAME",
    )
    flag("--minutes", "train", "finish in about this long", type=float, metavar="N")
    latency_help = "train a model that ONNX Runtime runs this fast, on one thread here"
    flag("--latency_ms", "train", latency_help, type=float, metavar="N")
    flag("--config", "train check", config_help, metavar="FILE[:PRESET]")
    flag(
        "--config",
        "describe fetch pack reproduce",
        config_help,
        required=True,
        metavar="FILE[:PRESET]",
    )
    flag(
        "--config", "eval predict", "use this method's published model, and no run", metavar="NAME"
    )
    flag(
        "--workdir",
        "train",
        "the run's folder (default: under runs/); alone, it resumes",
        metavar="DIR",
    )
    flag("--workdir", "reproduce", "the run's folder (default: under runs/)", metavar="DIR")
    model_help = "the run's folder, or a weights file"
    flag("--workdir", "eval predict", f"{model_help} or ONNX file", metavar="DIR|FILE")
    flag("--workdir", "export", model_help, required=True, metavar="DIR|FILE")
    flag("--workdir", "review", "the run's folder", required=True, metavar="DIR")
    flag(
        "--restart",
        "train reproduce",
        "set an earlier run in the workdir aside",
        action="store_true",
    )
    flag(
        "--resume_from",
        "train",
        "go on from this checkpoint, in a new workdir",
        metavar="CHECKPOINT",
    )
    flag(
        "--checkpoint",
        "eval review predict export",
        "which weights (default: best)",
        metavar="best|last|STEP",
    )
    flag("--split", "eval review", "which split (default: the validation split)", metavar="NAME")
    flag("--results", "eval", "also write the detections as COCO results JSON", metavar="FILE")
    flag("--output", "check", "the picture (default: under runs/)", metavar="FILE.png")
    flag("--output", "compare", "the plot (default: runs/compare.png)", metavar="FILE.png")
    flag("workdirs", "compare", "the runs' folders", nargs="+", metavar="DIR")
    flag(
        "--format",
        "export",
        "of the model",
        required=True,
        choices=("weights", "onnx", "stablehlo"),
    )
    flag("--output", "export", "the model's file", required=True, metavar="PATH")
    flag("--input", "export", "a typical input, to take the size from and check on", metavar="FILE")
    flag("--batch_size", "export", "of the model (default: 1)", type=int, default=1, metavar="N")
    flag("--static", "export", "ONNX with fixed shapes and no resizing", action="store_true")
    flag("--int8", "export", "quantise ONNX, if that is faster here", action="store_true")
    flag("--output", "pack", "a new folder for the shards", required=True, metavar="DIR")
    flag("--input", "predict", "an image, video, folder or glob", required=True, metavar="PATH")
    flag("--labels", "predict", "also write pre-labels in this format", choices=_LABEL_FORMATS)
    flag("--no_pictures", "predict", "draw nothing", action="store_true")
    flag("--output", "predict", "for predictions.json and pictures", required=True, metavar="DIR")
    flag(
        "--threshold",
        "predict",
        "the least score to keep (default: that of the best F1)",
        type=float,
        metavar="X",
    )
    flag(
        "--json",
        "check eval describe export compare convert review reproduce",
        "print one JSON object and nothing else",
        action="store_true",
    )
    flag(
        "--overwrite",
        "check eval predict export compare",
        "let outputs replace files that Foveal did not write",
        action="store_true",
    )
    on_hosts = "train eval reproduce"
    flag("--coordinator", on_hosts, "with several hosts: the first one", metavar="HOST:PORT")
    flag("--num_processes", on_hosts, "with several hosts: how many", type=int, metavar="N")
    flag("--process_id", on_hosts, "with several hosts: this one, from 0", type=int, metavar="I")
    import_help = "import this module or file first, to register your own task"
    flag(
        "--import",
        " ".join(_COMMANDS),
        import_help,
        action="append",
        default=[],
        dest="imports",
        metavar="MODULE",
    )
    return parser, commands
