"""What only an accelerator or a cluster would show, with stand-ins for them."""

import json
import os
import re
import types

import huggingface_hub
import jax
import numpy as np
import pytest
from etils import epath

from foveal.exporting.formats import FORMATS
from input_pipelines import loader
from input_pipelines.formats import tfds
from models.errors import ModelError
from models.pretrained import hub
from tests.support import jobs
from trainers import data_sources
from trainers.distributed import backend, hosts
from trainers.distributed.mesh import DeviceMesh, Hardware
from trainers.errors import ConfigError
from trainers.methods import BUILT_IN


@pytest.mark.parametrize("task", BUILT_IN)
def test_the_default_step_lowers_for_cuda_and_tpu(task, monkeypatch):
    """With an accelerator's defaults and layers, on a narrow network."""
    gpu = Hardware("gpu", 1, "bfloat16", 0, "bfloat16")
    monkeypatch.setattr(DeviceMesh, "hardware", lambda mesh: gpu)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    path = next(x for x in (*jobs.default_paths(), task) if jobs.config_of(x) == task)
    unset = ("model.frozen", "model.frozen_blocks", "train.view_repeats", "train.matmul_precision")
    experiment = jobs.experiment(path, dict.fromkeys(jobs.tiny_overrides(path).keys() & unset))
    shapes = experiment.state_shapes, experiment.step_batch_shapes
    text = (
        jax.jit(experiment.step).trace(*shapes).lower(lowering_platforms=("cuda", "tpu")).as_text()
    )
    assert "bf16" in text
    assert "callback" not in text


def test_hosts_of_a_pod_know_their_index_without_jax_distributed(monkeypatch):
    jax.devices()
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    assert not hosts.is_primary()


def test_gpu_hosts_do_not_share_their_autotuning(monkeypatch):
    train = jobs.experiment("toy").config.train
    with monkeypatch.context() as patch:
        patch.setattr(jax, "process_count", lambda: 2)
        patch.setattr(jax, "default_backend", lambda: "gpu")
        options = backend.compiler_options(train)
    assert options == {"xla_gpu_shard_autotuning": False}
    assert jax.jit(abs, compiler_options=options)(-1) == 1


def test_open_mpi_5_joins_by_its_own_variables(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    for name, value in {"SIZE": 4, "RANK": 3, "LOCAL_SIZE": 2, "LOCAL_RANK": 1}.items():
        monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", str(value))
    with pytest.raises(ConfigError, match="--coordinator=HOST:PORT"):
        hosts.Cluster().join()
    hosts.Cluster("127.0.0.1:7700").join()
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4")
    hosts.Cluster().join()
    for call in calls:
        assert call["coordinator_address"].startswith("127.0.0.1:")
        assert (call["num_processes"], call["process_id"], call["local_device_ids"]) == (4, 3, [1])
    assert len(calls) == 2


def test_stablehlo_asks_for_the_highest_precision():
    file = FORMATS["stablehlo"].write(lambda x: x @ x, [np.eye(2, dtype=np.float32)], {})
    assert "[HIGHEST, HIGHEST]" in jax.export.deserialize(bytearray(file)).mlir_module()


class PlatformStream:
    def batch(self, step):
        return {"cpu": np.array(os.environ.get("JAX_PLATFORMS") == "cpu")}


def test_workers_see_no_accelerator(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")
    with loader.batches(PlatformStream(), range(1), workers=1) as batches:
        assert next(batches)["cpu"]


@pytest.mark.parametrize("status", [503, 404])
def test_a_busy_hub_gets_the_downloads_own_retries(status, monkeypatch):
    def answer(url):
        response = types.SimpleNamespace(status_code=status, headers={}, request=None)
        raise huggingface_hub.errors.HfHubHTTPError("", response=response)

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", answer)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: "downloaded")
    if status == 503:
        assert hub.fetch("some/model").name == "downloaded"
    else:
        with pytest.raises(ModelError):
            hub.fetch("some/model")


def test_only_the_first_host_prepares_a_tensorflow_dataset(monkeypatch):
    monkeypatch.setattr(tfds, "locate", lambda name: pytest.fail("It was prepared on every host."))

    def wait_for_primary(action):
        raise InterruptedError

    monkeypatch.setattr(hosts, "on_primary", wait_for_primary)
    with pytest.raises(InterruptedError):
        data_sources.open_data(jobs.settings("centernet", {"data.path": "tfds://some_set"}))


@pytest.mark.parametrize("command", [jobs.TOY_FLAGS, ["eval"]])
def test_a_buckets_refusal_is_a_message(command, monkeypatch, capsys):
    def forbidden(path):
        raise RuntimeError("403: no storage.objects.get access")

    monkeypatch.setattr(type(epath.Path("gs://bucket")), "exists", forbidden)
    assert jobs.run(*command, "--workdir=gs://bucket/run") == 2
    assert "Cannot reach gs://bucket/run: 403" in capsys.readouterr().err


@pytest.mark.parametrize(
    "notebook", sorted(jobs.ROOT.glob("notebooks/*.ipynb")), ids=lambda x: x.stem
)
def test_notebooks_leave_colabs_packages_alone(notebook):
    source = "\n".join(
        "".join(cell["source"]) for cell in json.loads(notebook.read_text())["cells"]
    )
    installs = re.findall("%pip install.*", source)
    assert installs
    assert all("--no-deps" in x or "--constraint kept.txt" in x for x in installs)
