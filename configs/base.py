"""The keys that every task shares. None leaves a value to Foveal, which prints what it chose."""

from ml_collections import ConfigDict

NO_DECAY = ("*/bias", "*/scale")


def section(**values: object) -> ConfigDict:
    """A group of keys. Types are checked later, with better messages than ConfigDict's own."""
    return ConfigDict(values, type_safe=False)


def base_config(task: str) -> ConfigDict:
    config = section(task=task, seed=0, description="")
    # What a published recipe trains on: how to get it, and the sizes that `describe` assumes.
    config.preset = section(data=None, classes=None, images=None)
    config.data = section(
        path=None,  # A folder or an annotation file. None trains on generated scenes.
        format=None,  # Its layout, such as coco, voc, yolo or labelme. By default it is recognised.
        image_size=None,  # The network's input: N or (height, width).
        workers=None,  # Loader processes per host. 0 loads in a thread.
        shuffle=True,
        train_split=None,
        val_split=None,
    )
    config.model = section(
        name=None,
        pretrained=None,  # True for ImageNet weights, False, a hub name or a safetensors file.
        init_from=None,  # A run folder or checkpoint whose weights to start from.
        init_only=(),  # Patterns of the tensors to take from it. Empty takes all that fit.
    )
    config.train = section(
        steps=None,
        epochs=None,
        steps_per_epoch=None,  # By default an epoch is one pass over the training images.
        batch_size=None,  # Over all devices and hosts.
        precision=None,  # float32, bfloat16 or float16.
        devices=None,  # Per host: how many, or a tuple of indices. None uses all.
        shard_state=False,  # Split parameters and optimizer state over the devices.
        accumulate=1,  # Compute each batch in this many parts, to save memory.
        group_size=None,  # Take batch norm and the loss over groups of this many images.
        remat=False,  # Recompute activations in the backward pass, to save memory.
        steps_per_dispatch=1,
        all_reduce_mb=None,  # On GPUs, combine gradients into messages of this size.
        deterministic=False,  # On GPUs, give up some speed for repeatable bits.
        loss_scale=None,  # With float16: a number, or "dynamic" (the default).
        max_nonfinite=25,  # Stop after this many skipped updates in a row.
        max_minutes=None,  # Save and stop after this long.
        compile_cache=True,  # True, False or a folder.
    )
    config.optimizer = section(
        name="adamw",  # sgd, adam, adamw or lamb.
        learning_rate=None,
        base_batch_size=None,  # If set, the rate is for this batch, and scales with the real one.
        weight_decay=0.0,
        no_decay=NO_DECAY,  # Patterns over the names that `describe` lists.
        rate_multipliers=(),  # (pattern, factor) pairs. The first match counts.
        freeze=(),  # Patterns. A frozen batch norm keeps its statistics too.
        clip_norm=None,  # Of all gradients together.
        clip_value=None,  # Of each element.
        average_decay=None,  # Evaluate a moving average of the weights. 0 keeps none.
        momentum=None,  # sgd: 0.9.
        nesterov=None,  # sgd: False.
        rate_in_velocity=None,  # sgd: False. True is Caffe's and MXNet's form.
        betas=None,  # adam, adamw, lamb: (0.9, 0.999).
        epsilon=None,  # adam, adamw: 1e-8. lamb: 1e-6.
        uncorrected_epsilon=None,  # adam, adamw: False. True is MindSpore's form.
    )
    config.schedule = section(
        name="cosine",  # constant, cosine, polynomial, multistep, exponential or phases.
        unit="steps",  # Of `milestones`, `every` and `phases`: steps or epochs.
        steps=None,  # The length that the schedule spans, by default the run's first.
        warmup_steps=None,
        warmup_epochs=None,
        warmup_rate=0.0,  # Where the warm-up starts.
        end_rate=None,  # cosine, polynomial: 0.
        power=None,  # polynomial: 0.9.
        after_warmup=None,  # cosine, polynomial: True. False counts the decay from step 0.
        milestones=None,  # multistep.
        factor=None,  # multistep, exponential: 0.1.
        every=None,  # exponential.
        phases=None,  # phases: dicts of kind ("ramp" or "hold"), rate, length and every.
        others=(),  # Schedules for other optimizer settings: dicts of `setting`, `name` and so on.
    )
    config.curriculum = section(
        paths=(),  # Easier data sets to begin with. Each level joins those before it.
        steps=None,  # The most that a level before the last may take. By default an even share.
        share=None,  # Of the newest level in the batches. By default, that of its images.
        window=5,  # A level has settled once this many fast evaluations' losses
        tolerance=0.01,  # lie this near to the newest on average,
        min_score=0.3,  # and the score is at least this.
        stop_when_settled=None,  # End the run when the last level has. True if there are several.
    )
    config.log = section(
        every=None,
        tensorboard=True,
        report=True,  # Write report.html and loss.png at each evaluation.
        profile=None,  # (first, last): write an XProf trace of these steps.
        graph=False,  # Write the train step's computation graph.
    )
    config.eval = section(
        enabled=True,
        every=None,
        at_steps=None,  # Also evaluate at these,
        at_epochs=None,  # or at these.
        batch_size=None,
        max_batches=None,  # While training, score only this many, spread over the split.
        fast_every=None,  # Also run a fast evaluation this often,
        fast_batches=None,  # on this many batches.
        patience=None,  # Stop after this many evaluations in a row without a new best.
    )
    config.checkpoint = section(
        enabled=True,
        every=None,
        every_minutes=10.0,  # Also save when this long has passed. None never does.
        keep=3,  # 0 keeps them all.
    )
    return config
