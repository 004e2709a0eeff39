"""How long a network would take as an exported ONNX file, before it has been trained."""

import math

import numpy as np

from foveal.exporting import export_model
from foveal.exporting.formats import FORMATS
from foveal.exporting.onnx_files import OnnxFile, latencies_ms
from input_pipelines.dataset import sample_examples
from models.layers.ops import portable_layers
from trainers.errors import ConfigError
from trainers.experiment import Experiment
from trainers.state import Tensors, Weights


def latency_ms(experiment: Experiment) -> float:
    """On one thread, from the pixels of a training image of the median size to the result."""
    examples = sample_examples(experiment.dataset.splits["train"], 9)
    example = sorted(examples, key=lambda x: x.image.size)[len(examples) // 2]
    task, weights = experiment.task, Weights(*map(_random, experiment.state_shapes.weights))
    batch, framing = export_model.network_batch(task, example, 1, any_size=True)
    if framing is None:
        raise ConfigError("With these settings an exported model cannot take images of any size.")
    named = export_model.named_outputs(task, weights.variables(), batch, decoded=True)
    with portable_layers():
        network = FORMATS["onnx"].write(named, {x: batch[x] for x in task.input_names})
    rows, columns = task.config.get("test.window") or example.image.shape[:2]
    [ms] = latencies_ms(
        [OnnxFile(network, framing).session()], example.image[None, :rows, :columns]
    )
    return round(ms * len(task.views(example)), 1)  # An image that is tiled runs once per tile.


def _random(shapes: Tensors) -> Tensors:
    """Values that keep activations near 1, since tiny floats are slow to multiply."""
    rng = np.random.default_rng(0)

    def like(shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) < 2:
            return rng.uniform(0.5, 1, shape).astype(np.float32)
        return rng.standard_normal(shape, np.float32) / np.float32(math.prod(shape[:-1]) ** 0.5)

    return {name: like(x.shape) for name, x in shapes.items()}
