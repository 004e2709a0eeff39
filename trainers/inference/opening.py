"""Opening a trained model by its path. JAX is imported only for a model that needs it."""

from trainers.config.values import Values
from trainers.distributed import hosts
from trainers.errors import ConfigError
from trainers.inference.trained_model import TrainedModel
from trainers.onnx_model import OnnxModel, is_onnx


def open_model(
    path: str,
    command: str,
    checkpoint: str | int | None = None,
    overrides: Values | None = None,
    cluster: hosts.Cluster | None = None,
    tune_process: bool = True,
) -> TrainedModel:
    """A run folder, a weights file or an ONNX file. The arguments are those of `SavedRun.open`."""
    if not is_onnx(path):
        from trainers.saved_run import SavedRun

        return SavedRun.open(path, command, checkpoint, overrides, cluster, tune_process)
    if checkpoint is not None:
        raise ConfigError(f"{path} holds one model, so --checkpoint={checkpoint} has no say.")
    if cluster not in (None, hosts.Cluster()):
        raise ConfigError("An ONNX file is scored on one host.")
    return OnnxModel.open(path, command, overrides)
