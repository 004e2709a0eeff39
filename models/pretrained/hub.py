"""Reading safetensors files, from disk or from the Hugging Face hub."""

import json
import logging
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from models.errors import ModelError

Arrays = dict[str, np.ndarray]
_FROM_SCRATCH = "To train from scratch, pass --config.model.pretrained=False."
_FILE_NAME, _CONFIG_NAME = "model.safetensors", "config.json"


class PublishedWeights(NamedTuple):
    repository: str
    #: From a file's tensors to ours. It raises `KeyError` for a tensor that it does not know.
    convert: Callable[[Arrays], Arrays]
    revision: str | None = None
    #: What a `config.json` must say, where it says anything. Networks with equal tensors can differ
    #: in these. A dot in a key leads into a section.
    architecture: Mapping[str, Any] = {}

    def load(self, source: str | bool = True) -> Arrays:
        """Our tensors by name, from the repository or from another `source` of its form."""
        path = fetch(source) if isinstance(source, str) else fetch(self.repository, self.revision)
        try:
            tensors = safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, TypeError) as error:
            raise ModelError(f"{path} is not a readable safetensors file: {error}") from error
        try:
            weights = {
                name: np.ascontiguousarray(x, np.float32)
                for name, x in self.convert(tensors).items()
            }
        except KeyError as error:
            raise ModelError(f"{path} is not like {self.repository}: see {error}.") from error
        if isinstance(source, str):
            self._check_architecture(_config_of(source, path))
        return weights

    def _check_architecture(self, path: Path | None) -> None:
        if path is None:
            return
        try:
            config = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise ModelError(f"{path} is not a readable JSON file: {error}") from error
        differences = [
            f"{key} is {json.dumps(found)}, not {json.dumps(wanted)}"
            for key, wanted in self.architecture.items()
            if (found := _look_up(config, key)) not in (None, wanted)
        ]
        if differences:
            raise ModelError(
                f"{path} describes another network than {self.repository}: "
                f"{'; '.join(differences)}. Name the network that these weights are for, if "
                "Foveal has it, or give other weights as model.pretrained."
            )


def _look_up(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = config.get(part) if isinstance(config, dict) else None
    return config


def _config_of(source: str, weights: Path) -> Path | None:
    """The `config.json` that goes with the `weights` from `source`, if there is one."""
    path = weights.with_name(_CONFIG_NAME)
    if not (Path(source).expanduser().exists() or path.is_file()):
        _download_config(source, revision=weights.parent.name)
    # Among several files, it describes only the one with the standard name.
    belongs = weights.name == _FILE_NAME or len(list(weights.parent.glob("*.safetensors"))) <= 1
    return path if belongs and path.is_file() else None


def _download_config(repository: str, revision: str) -> None:
    """Puts it in the hub's cache, beside the weights of that commit."""
    try:
        _download(repository, _CONFIG_NAME, revision)
    except Exception as error:  # Cached weights must still load offline.
        if getattr(getattr(error, "response", None), "status_code", None) == 404:
            return
        warnings.warn(
            f"Could not fetch {_CONFIG_NAME} of {repository} ({type(error).__name__}), so only "
            "the names and shapes of its tensors are checked.",
            stacklevel=1,
        )


def fetch(source: str, revision: str | None = None) -> Path:
    """The weights file for a file, a folder or a hub name. A cached one needs no network."""
    local = Path(source).expanduser()
    if local.is_dir():
        local /= _FILE_NAME
    if local.is_file():
        return local
    if source.endswith(".safetensors") or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise ModelError(f"model.pretrained: {local} does not exist. {_FROM_SCRATCH}")

    import huggingface_hub  # Slow to import, and most runs never need it.

    cached = huggingface_hub.try_to_load_from_cache(source, _FILE_NAME, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return _download(source, _FILE_NAME, revision)
    except Exception as error:  # The hub's client raises the errors of several HTTP libraries.
        raise ModelError(
            f"Could not fetch the weights {source} from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the connection. To work offline, run "
            "the `fetch` command where there is one, or name the backbone and a local file of it: "
            f"--config.model.pretrained=FILE.safetensors. {_FROM_SCRATCH}"
        ) from error


def _download(repository: str, name: str, revision: str | None) -> Path:
    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    _require_reachable(huggingface_hub.hf_hub_url(repository, name, revision=revision))
    return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))


def _require_reachable(url: str) -> None:
    """The download would retry for half a minute before admitting that it is offline."""
    import huggingface_hub

    try:
        huggingface_hub.get_hf_file_metadata(url)
    except huggingface_hub.errors.HfHubHTTPError as error:
        # A hub that answers but is busy is worth the download's own retries.
        if error.response.status_code < 500 and error.response.status_code not in (408, 429):
            raise
