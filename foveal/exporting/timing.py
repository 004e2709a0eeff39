"""How long a network would take as an exported ONNX file, before it has been trained."""

import math
import statistics

import numpy as np

from foveal.exporting import export_model
from foveal.exporting.formats import FORMATS
from foveal.exporting.onnx_files import TIMED_RUNS, OnnxFile, latencies_ms
from input_pipelines.dataset import sample_examples
from models.layers.ops import portable_layers
from trainers.errors import ConfigError
from trainers.experiment import Experiment
from trainers.state import Tensors, Weights


def latency_ms(experiment: Experiment) -> float:
    """The median on one thread, from an image's pixels to its result."""
    splits = experiment.dataset.splits
    examples = sample_examples(splits.get("val") or splits["train"], TIMED_RUNS)
    task, weights = experiment.task, Weights(*map(_random, experiment.state_shapes.weights))
    batch, framing = export_model.network_batch(task, examples[0], 1, any_size=True)
    if framing is None:
        raise ConfigError("With these settings an exported model cannot take images of any size.")
    named = export_model.named_outputs(task, weights.variables(), batch, decoded=True)
    with portable_layers():
        network = FORMATS["onnx"].write(named, {x: batch[x] for x in task.input_names})
    # An image that is tiled runs once per tile.
    rows, columns = task.config.get("test.window") or (None, None)
    tiles = [example.image[None, :rows, :columns] for example in examples]
    [ms] = latencies_ms([OnnxFile(network, framing).session()], tiles)
    return round(ms * statistics.median(len(task.views(x)) for x in examples), 1)


def _random(shapes: Tensors) -> Tensors:
    """Values that keep activations near 1, since tiny floats are slow to multiply."""
    rng = np.random.default_rng(0)

    def like(shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) < 2:
            return rng.uniform(0.5, 1, shape).astype(np.float32)
        return rng.standard_normal(shape, np.float32) / np.float32(math.prod(shape[:-1]) ** 0.5)

    return {name: like(x.shape) for name, x in shapes.items()}
