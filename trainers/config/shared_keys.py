"""The config keys that every task has."""

import dataclasses
import re
from typing import Any

from input_pipelines.dataset import VALIDATION_SHARE
from trainers.config import defaults, rules
from trainers.config.keys import INFERENCE, NOT_EXPORT, Condition, Key, unless, when
from trainers.config.rules import DECAY, FLAG, PATTERNS, POSITIVE, TEXT, either, many, one_of, whole
from trainers.config.values import as_pair


def _is_regex(value: Any) -> bool:
    try:
        return bool(re.compile(value).pattern)
    except (re.error, TypeError):
        return False


def _as_pairs(dictionary: Any) -> tuple[Any, ...]:
    return tuple(dict(dictionary).items())


_PHASES = many(
    rules.record(
        kind=one_of("ramp", "hold"),
        rate=rules.number(),
        length=POSITIVE,
        every=rules.optional(POSITIVE),
    ),
    least=1,
)
_CLIPS = ("clip_norm", "clip_value")
_SETTING = one_of("momentum", "beta1", "beta2", "epsilon", "weight_decay", *_CLIPS, "average_decay")
_OTHER_SCHEDULE = either(
    rules.record(setting=_SETTING, name=one_of("exponential"), every=POSITIVE, factor=POSITIVE),
    rules.record(setting=_SETTING, name=one_of("multistep"), milestones=many(POSITIVE),
        factor=POSITIVE),
    rules.record(setting=_SETTING, name=one_of("phases"), phases=_PHASES),
)  # fmt: skip
_TYPE = one_of("float32", "bfloat16", "float16")
_NUMBER = rules.number(-1e30)
_VALUE_RANGE = rules.Rule(
    "(black, white)", lambda x: rules.row("", _NUMBER, _NUMBER).accepts(x) and x[0] < x[1]
)
_RENAMING = rules.mapping("a dict from old names to new names or None", rules.optional(TEXT))
_OPTIONS = rules.mapping("a dict of keyword arguments", rules.Rule("", lambda x: not callable(x)))
_SETTINGS = many(rules.row("(key, value)", TEXT, rules.Rule("", lambda x: not callable(x))))
_STEPS = ("train.steps",)
_LENGTHS = ("train.steps", "schedule.steps")
_SGD, _DECAYING = when("optimizer.name", "sgd"), when("schedule.name", "cosine", "polynomial")
_ADAPTIVE = when("optimizer.name", "adam", "adamw", "lamb")
_EVAL, _SAVING = when("eval.enabled"), when("checkpoint.enabled")
_TIMES = tuple(f"schedule.{key}" for key in ("milestones", "every", "phases", "others"))
_TIMED = Condition(
    "the schedule has milestones, intervals or phases",
    lambda config: any(config[key] for key in _TIMES),
    ("schedule.name", *_TIMES),
)
_FAST = Condition(
    "the recipe is one of the fast ones",
    lambda config: config.recipe_values.get("data.pixel_range"),
    ("recipe",),
)

_KEYS = (
    Key("task", "", TEXT, "The name of the task that this config is for."),
    Key("recipe", None, TEXT, "One of the config file's recipes; by default what suits the run."),
    Key("seed", 0, whole(0, 2**32 - 1), "Seeds the weights, the data's order and augmentation."),
    Key("description", "", TEXT, "A note for the log and the report.", text=True, resume=True),
    Key("preset.data", None, TEXT, "The data that a published recipe needs, and their source."),
    Key("preset.classes", None, whole(0), "The number of classes in those data."),
    Key("preset.images", None, whole(), "The number of training images in those data."),
    Key("preset.score", None, rules.SHARE, "The recipe's published score, if it has one.",
        resume=True),
    Key("preset.metric", None, TEXT, "That score's name, without `val/`.", resume=True),
    Key("preset.split", None, TEXT, "The split that it was measured on.", resume=True),
    Key("preset.split_images", None, whole(), "The number of images in that split.", resume=True),
    Key("preset.tolerance", None, rules.FRACTION, "How far from it a reproduction may score.",
        resume=True),
    Key("preset.settings", (), _SETTINGS,
        "What `reproduce` sets, where the score was measured with other values than the preset's.",
        resume=True),
    Key("preset.differences", (), many(TEXT),
        "What the score rests on and the preset lacks, so that no run can reproduce it.",
        resume=True),

    Key("data.path", None, either(TEXT, many(TEXT, least=1)),
        "A folder or an annotation file, or a list of them; without one, generated scenes.",
        text=True, path=True, resume=True, commands=("eval", "pack")),
    Key("data.format", None, TEXT, "The labels' format, such as coco; by default recognised.",
        applies=when("data.path"), resume=True, commands=("eval", "pack")),
    Key("data.rename", (), _RENAMING, "New names for classes; one name merges, and None drops.",
        load=_as_pairs, commands=("eval", "pack")),
    Key("data.value_range", None, rules.optional(either(_VALUE_RANGE, one_of("per_file"))),
        "The values for black and white in images of over 8 bits; by default fitted.",
        commands=(*INFERENCE, "pack")),
    Key("data.value_ranges", None, many(rules.row("(type, black, white)", TEXT, _NUMBER, _NUMBER)),
        "The fitted range of each type of sample. Another `data.value_range` overrides them."),
    Key("data.image_size", None, rules.SIZE, "The network's input: N or (height, width).",
        load=as_pair, follows=("train.compute_budget", "data.pixels")),
    Key("data.pixel_range", None, rules.RANGE,
        "The least and the most `data.pixels` that `train.latency_ms` tries.", applies=(_FAST,)),
    Key("data.pixels", defaults.pixels, whole(), "The input's area.",
        applies=(_FAST,), follows=("data.pixel_range", "train.latency_ms")),
    Key("data.workers", lambda _, data: data.hardware.workers, whole(0),
        "Loader processes per host; 0 uses a thread.", resume=True),
    Key("data.shuffle", True, FLAG, "Reshuffle the training images each epoch."),
    Key("data.train_split", None, TEXT, "The split to train on.", text=True),
    Key("data.val_split", None, TEXT, "The split to validate on.", text=True, applies=_EVAL),
    Key("data.val_share", VALIDATION_SHARE, rules.number(0.001, 0.9),
        "The share of the images that validate, if the set has no split for that.", applies=_EVAL),
    Key("data.group", None, rules.Rule("a regular expression", _is_regex),
        "Its match in a file's path names a group that no split divides, such as a patient.",
        text=True),

    Key("model.name", None, TEXT, "The network."),
    Key("model.pretrained", False, either(FLAG, TEXT),
        "True for the network's published weights, False, a hub name or a safetensors file."),
    Key("model.init_from", None, TEXT,
        "A run, its weights file, or an original program's weights, to start from.", text=True),
    Key("model.init_only", (), PATTERNS, "The tensors to take from it; by default all that fit.",
        applies=when("model.init_from")),

    Key("train.steps", 1000, whole(), "The run's length in steps.",
        follows=("train.epochs", "train.minutes", "train.batch_size", "train.steps_per_epoch"),
        resume=lambda saved, now: now["train.steps"] > saved["train.steps"]),
    Key("train.epochs", None, POSITIVE, "The run's length in epochs.", resume=True),
    Key("train.minutes", None, POSITIVE,
        "Time this machine, and take as many steps as end the command in about this long.",
        resume=lambda saved, now: now["train.minutes"] is None),
    Key("train.latency_ms", None, POSITIVE,
        "Train the best network that ONNX Runtime runs this fast here, on one thread.",
        applies=when("data.path")),
    Key("train.compute_budget", defaults.compute_budget, POSITIVE,
        "The TFLOP that a CPU multiplies in `train.minutes`, by which recipes scale the input.",
        applies=when("train.minutes")),
    Key("train.steps_per_epoch", None, whole(), "An epoch; by default one pass over the images."),
    Key("train.batch_size", lambda _, data: 8 * data.hardware.devices, whole(),
        "Images per step, over all devices and hosts."),
    Key("train.precision", lambda _, data: data.hardware.precision, _TYPE,
        "The type of the activations; by default the fastest here.", commands=INFERENCE),
    Key("train.matmul_precision", None, _TYPE,
        "What transformers and wide 1x1 convolutions multiply in; by default the fastest here.",
        commands=INFERENCE, follows=("train.precision",)),
    Key("train.view_repeats", None, whole(),
        "How often each augmented view is trained on; above 1, frozen layers run once per view."),
    Key("train.cache_mb", 2048, POSITIVE, "The memory for the feature cache, in MB.",
        applies=when("train.view_repeats")),
    Key("train.devices", None, either(whole(), many(whole(0), least=1)),
        "How many of each host's devices to use, or which.", resume=True, commands=INFERENCE),
    Key("train.shard_state", False, FLAG, "Shard weights and optimizer state.", resume=True),
    Key("train.accumulate", 1, whole(), "Accumulate a batch's gradients in this many parts.",
        resume=True),
    Key("train.group_size", None, whole(), "Images per group, for batch norm and the loss."),
    Key("train.remat", False, FLAG, "Recompute activations in the backward pass.", resume=True),
    Key("train.steps_per_dispatch", 1, whole(), "Steps per call to the device.", resume=True),
    Key("train.all_reduce_mb", None, POSITIVE, "Gradient bucket size on GPUs, in MB.", resume=True),
    Key("train.deterministic", False, FLAG, "Use only deterministic GPU kernels.", resume=True),
    Key("train.loss_scale", lambda *_: "dynamic", either(POSITIVE, one_of("dynamic")),
        "The factor on the loss; by default dynamic.", applies=when("train.precision", "float16")),
    Key("train.max_nonfinite", 25, whole(), "Fail after so many NaN steps in a row.", resume=True),
    Key("train.max_minutes", None, POSITIVE, "Save and stop after this long.", resume=True),
    Key("train.compile_cache", True, either(FLAG, TEXT),
        "Keep compiled programs on disk: True, False or a folder.", resume=True,
        commands=INFERENCE),

    Key("optimizer.name", "adamw", TEXT,
        "sgd, adam, adamw, lamb, any other of optax's, such as lion or contrib.muon, or your own."),
    Key("optimizer.options", (), _OPTIONS, "Keyword arguments for optax's or your own optimizer.",
        applies=unless("optimizer.name", "sgd", "adam", "adamw", "lamb"),
        load=_as_pairs),
    Key("optimizer.learning_rate", 1e-3, POSITIVE, "The peak learning rate."),
    Key("optimizer.base_batch_size", None, whole(), "Scale the rate by the batch size over this."),
    Key("optimizer.weight_decay", 0.0, rules.number(), "L2 for sgd and adam, else decoupled."),
    Key("optimizer.no_decay", ("*/bias", "*/scale"), PATTERNS,
        "Patterns of tensors without weight decay."),
    Key("optimizer.rate_multipliers", (),
        many(rules.row("(pattern, factor)", TEXT, rules.number())),
        "Factors on the learning rate of some tensors; the first match counts."),
    Key("optimizer.freeze", (), PATTERNS,
        "Patterns of tensors that do not train; a frozen batch norm keeps its statistics."),
    Key("optimizer.clip_norm", None, rules.number(),
        "The largest global norm of the gradients; 0 is none."),
    Key("optimizer.clip_value", None, POSITIVE, "Clip each element of the gradients to this."),
    Key("optimizer.average_decay", 0.0, DECAY, "The decay of the weights' EMA; 0 keeps none."),
    Key("optimizer.momentum", 0.9, DECAY, "SGD's momentum.", applies=_SGD),
    Key("optimizer.nesterov", False, FLAG, "Use Nesterov momentum.", applies=_SGD),
    Key("optimizer.rate_in_velocity", False, FLAG, "Caffe's and MXNet's form of SGD.",
        applies=_SGD),
    Key("optimizer.betas", (0.9, 0.999), rules.row("two numbers from 0 to below 1", DECAY, DECAY),
        "The decays of Adam's moments.", applies=_ADAPTIVE),
    Key("optimizer.epsilon", lambda config, _: 1e-6 if config["optimizer.name"] == "lamb" else 1e-8,
        POSITIVE, "By default 1e-8; for lamb 1e-6.", applies=_ADAPTIVE),
    Key("optimizer.uncorrected_epsilon", False, FLAG, "Add epsilon before the bias correction.",
        applies=when("optimizer.name", "adam", "adamw")),

    Key("schedule.name", "cosine",
        one_of("constant", "cosine", "polynomial", "multistep", "exponential", "phases"),
        "The learning rate's schedule."),
    Key("schedule.unit", "steps", one_of("steps", "epochs"), "The unit of the schedule's times.",
        applies=(_TIMED,)),
    Key("schedule.steps", lambda config, _: config["train.steps"], whole(),
        "The schedule's span; by default the run.", resume=True, follows=_STEPS),
    Key("schedule.warmup_steps", defaults.warmup_steps, whole(0),
        "The linear warm-up's length; by default a twentieth of the schedule, up to 1,000.",
        follows=("schedule.steps", "schedule.warmup_epochs")),
    Key("schedule.warmup_epochs", None, rules.number(), "The linear warm-up's length in epochs."),
    Key("schedule.warmup_rate", 0.0, rules.number(), "The rate at which the warm-up starts."),
    Key("schedule.end_rate", 0.0, rules.number(), "The last rate.", applies=_DECAYING),
    Key("schedule.power", 0.9, POSITIVE, "The polynomial's exponent.",
        applies=when("schedule.name", "polynomial")),
    Key("schedule.after_warmup", True, FLAG, "False counts decay from step 0.", applies=_DECAYING),
    Key("schedule.milestones", None, many(POSITIVE), "The times at which the rate drops.",
        applies=when("schedule.name", "multistep")),
    Key("schedule.factor", 0.1, POSITIVE, "The factor of each drop.",
        applies=when("schedule.name", "multistep", "exponential")),
    Key("schedule.every", None, POSITIVE, "The time between drops.",
        applies=when("schedule.name", "exponential")),
    Key("schedule.phases", None, _PHASES, "Ramps and holds, one after another.",
        applies=when("schedule.name", "phases")),
    Key("schedule.restarts", None, many(whole()),
        "Steps at which a decay from half the rate begins anew; extending a run adds one.",
        resume=lambda saved, now: any(now[x] != saved[x] for x in _LENGTHS)),
    Key("schedule.others", (), many(_OTHER_SCHEDULE), "Schedules for other optimizer settings."),

    Key("distill.teacher", None, TEXT,
        "A run, weights file or ONNX file whose predictions train this model too.",
        applies=when("data.path"), text=True, path=True),
    Key("distill.unlabelled", None, TEXT,
        "A folder or a video for the teacher to label; by default the training images.",
        applies=when("distill.teacher"), text=True, path=True, resume=True),
    Key("distill.frames_per_second", 2.0, POSITIVE, "How many of a video's frames it labels.",
        applies=when("distill.unlabelled")),

    Key("curriculum.paths", (), many(TEXT), "Easier data sets to begin on.", path=True,
        resume=True),
    Key("curriculum.steps", defaults.level_steps, whole(),
        "The most steps for each level before the last.", follows=_STEPS),
    Key("curriculum.share", None, rules.number(0.01, 0.99), "The newest level's share of a batch."),
    Key("curriculum.window", 5, whole(2), "How many fast evaluations show a level has settled."),
    Key("curriculum.tolerance", 0.01, rules.number(), "How near their losses lie to the newest."),
    Key("curriculum.min_score", 0.3, rules.number(), "The least score of a settled level."),
    Key("curriculum.stop_when_settled", defaults.stop_when_settled, FLAG,
        "End the run when its last level settles.", applies=_EVAL),

    Key("log.every", defaults.log_every, whole(), "Steps between log lines.", resume=True,
        follows=_STEPS),
    Key("log.tensorboard", True, FLAG, "Write TensorBoard's event file.", resume=True),
    Key("log.tensorboard_dir", None, TEXT,
        "Write it into a subfolder of this folder, and not into the run's.",
        applies=when("log.tensorboard"), text=True, path=True, resume=True),
    Key("log.report", True, FLAG, "Write report.html and loss.png.", resume=True),
    Key("log.profile", None, rules.row("(first step, last step)", whole(), whole()),
        "Write an XProf trace of these steps.", resume=True),
    Key("log.graph", False, FLAG, "Write the train step's computation graph.", resume=True),

    Key("eval.enabled", True, FLAG, "Validate during training."),
    # Early stopping counts evaluations, so under it their times must stay.
    Key("eval.every", defaults.eval_every, whole(), "Steps between evaluations.", applies=_EVAL,
        follows=(*_STEPS, "train.view_repeats", "eval.at_epochs", "eval.patience"),
        resume=lambda saved, now: not now["eval.patience"]),
    Key("eval.at_steps", defaults.eval_at_steps, many(whole()), "Further steps to evaluate at.",
        applies=_EVAL, follows=("eval.every",),
        resume=lambda saved, now: not now["eval.patience"]),
    Key("eval.at_epochs", None, many(POSITIVE), "Further epochs to evaluate at.", applies=_EVAL),
    Key("eval.batch_size", defaults.eval_batch_size, whole(), "Images per batch at test time.",
        commands=NOT_EXPORT, follows=("train.batch_size", "train.accumulate"),
        resume=lambda saved, now: not (now["eval.fast_every"] or now["eval.max_batches"])),
    Key("eval.max_batches", None, whole(), "Batches per evaluation in training.", applies=_EVAL),
    Key("eval.fast_every", defaults.eval_fast_every, whole(), "Steps between fast evaluations.",
        applies=_EVAL, follows=(*_STEPS, "curriculum.stop_when_settled")),
    Key("eval.fast_batches", 8, whole(), "Batches per fast evaluation.",
        applies=when("eval.fast_every")),
    Key("eval.patience", None, whole(), "End after so many evaluations without a new best.",
        applies=_EVAL),

    Key("checkpoint.enabled", True, FLAG, "Write checkpoints.", resume=True),
    Key("checkpoint.every", defaults.checkpoint_every, whole(), "Steps between saves.",
        applies=_SAVING, resume=True, follows=(*_STEPS, "checkpoint.every_epochs")),
    Key("checkpoint.every_epochs", None, POSITIVE, "Epochs between saves.", applies=_SAVING,
        resume=True),
    Key("checkpoint.every_minutes", 10.0, rules.optional(POSITIVE),
        "Also save when this long has passed.", applies=_SAVING, resume=True),
    Key("checkpoint.keep", 3, whole(0), "How many to keep; 0 is all.", applies=_SAVING,
        resume=True),
    Key("checkpoint.keep_every", None, whole(),
        "Also keep every Nth of the saves by steps or by epochs, for good.",
        applies=(*_SAVING, *when("checkpoint.keep")), resume=True),
)  # fmt: skip
SHARED_KEYS = {key.name: key for key in _KEYS}


def shared(name: str, **changes: Any) -> Key:
    """A shared key as one task declares it, say with another default or a narrower rule."""
    return dataclasses.replace(SHARED_KEYS[name], **changes)
