"""What only an accelerator or a cluster would show, with stand-ins for them."""

import json
import os
import re
import types

import flax.linen as nn
import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath
from jax._src import cloud_tpu_init, xla_bridge
from jax._src.clusters import cloud_tpu_cluster

from foveal.exporting.formats import FORMATS
from input_pipelines import loader
from input_pipelines.formats import tfds
from models import layers
from models.errors import ModelError
from models.layers import fused_attention, ops, transformer
from models.mask_head.regions import roi_align
from models.pretrained import hub
from tests.support import jobs
from tests.trainers.distributed import cudnn, pod
from trainers import data_sources
from trainers.distributed import backend, hosts
from trainers.errors import ConfigError
from trainers.methods import BUILT_IN
from trainers.reporting import overview


@pytest.mark.slow
@pytest.mark.parametrize("task", BUILT_IN)
def test_the_default_step_lowers_for_cuda_and_tpu(task, monkeypatch):
    with cudnn.gpus():
        monkeypatch.setattr(fused_attention, "obstacle", lambda *_: "a TPU has none")
        experiment = cudnn.experiment(task)
        traced = jax.jit(experiment.step).trace(
            experiment.state_shapes, experiment.step_batch_shapes, experiment.schedule.shapes
        )
        text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "bf16" in text
    assert "callback" not in text
    assert not rounded_products(text)


def rounded_products(program):
    """The float32 matmuls and convolutions whose operands an accelerator would round."""
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    assert products
    return [x for x in products if re.search(r": \(tensor<[\dx]*f32", x) and "HIGHEST" not in x]


class EveryProduct(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = layers.ConvTranspose(4)(layers.DeformableConvNorm(4)(x))
        x = roi_align(layers.resize(x, (5, 5))[0], jnp.array([[0.0, 0, 3, 3]]), 2)
        x = transformer.Linear(4, x.dtype)(x.reshape(-1, 4)).reshape(1, 4, 1, 4)
        return transformer.attend(x, x, x, x.dtype).sum()


def test_float32_layers_and_their_gradients_keep_every_bit():
    x = np.ones((1, 4, 4, 4), np.float32)
    with ops.tuned_layers(False):
        variables = jax.eval_shape(EveryProduct().init, jax.random.key(0), x)
        text = jax.jit(jax.grad(EveryProduct().apply, (0, 1))).lower(variables, x).as_text()
    assert not rounded_products(text)
    assert rounded_products(jax.jit(jnp.matmul).lower(x, x).as_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("devices", "checks"),
    [(2, "methods"), (4, "memory_options values compile_cache")],
)
def test_on_several_gpus(devices, checks):
    program = ("-m", "tests.trainers.distributed.on_gpus")
    jobs.finish(jobs.start(*checks.split(), devices=devices, program=program))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "2 layer(s) by cuDNN"),
        ({"model.width": 12}, "2 layer(s) by XLA's matmuls (not cuDNN: The head dim must be"),
        ({"train.matmul_precision": "float32"}, "(not cuDNN: it needs half precision)"),
    ],
)
def test_a_run_says_which_attention_it_uses(overrides, expected):
    with cudnn.gpus():
        introduction = overview.introduction(cudnn.experiment("classification", overrides))
    assert expected in introduction.partition("Attention: ")[2]


@pytest.fixture
def tpu_vm(monkeypatch):
    """The second of two hosts in a pod. Gives the calls to `jax.distributed.initialize`."""
    calls = []
    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", pod.metadata(worker=1, hosts=2))
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(xla_bridge, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(type(jax.config), "values", {"jax_platforms": "tpu,cpu"})
    for module in (cloud_tpu_init, cloud_tpu_cluster):
        monkeypatch.setattr(module, "running_in_cloud_tpu_vm", True)
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY", raising=False)
    return calls


def test_a_pods_host_joins_with_what_its_metadata_says(tpu_vm, monkeypatch):
    hosts.Cluster().join()
    (call,) = tpu_vm
    assert call["coordinator_address"].startswith("127.0.0.1:")
    assert (call["num_processes"], call["process_id"]) == (2, 1)
    assert (call["cluster_detection_method"], call["heartbeat_timeout_seconds"]) == (
        "deactivate",
        60,
    )
    monkeypatch.setattr(xla_bridge, "backends_are_initialized", lambda: True)
    with pytest.raises(ConfigError, match="part of a TPU pod"):
        hosts.Cluster().join()


def test_a_lone_tpu_vm_joins_nothing(tpu_vm, monkeypatch):
    def unreachable(key):
        raise ConnectionError

    for server in (pod.metadata(worker=0, hosts=1), unreachable):
        monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", server)
        hosts.Cluster().join()
    assert not tpu_vm


@pytest.mark.parametrize(
    "case",
    [
        "no TPU",
        "on the CPU",
        "TPU_SKIP_MDS_QUERY=1",
        "TPU_WORKER_HOSTNAMES=localhost",
        "TPU_PROCESS_BOUNDS=1,1,1",
    ],
)
def test_the_metadata_server_is_not_asked(case, tpu_vm, monkeypatch):
    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", pytest.fail)
    if case == "no TPU":
        monkeypatch.setattr(cloud_tpu_init, "running_in_cloud_tpu_vm", False)
    elif case == "on the CPU":
        jax.config.values["jax_platforms"] = "cpu"
    else:
        monkeypatch.setenv(*case.split("="))
    hosts.Cluster().join()
    assert not tpu_vm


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
    file = FORMATS["stablehlo"].write(lambda x: {"y": x @ x}, {"x": np.eye(2, dtype=np.float32)})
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
