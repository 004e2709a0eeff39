import functools
import json
import re
import socket
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from models.backbones.dla import DLA
from models.backbones.resnet import ResNet
from models.errors import ModelError
from models.pretrained import timm
from tests.support import jobs
from trainers.state import Weights

# From `python -m benchmarks.peers.torch_resnet FILE`, on the same input.
FEATURES = json.loads(Path(__file__).with_name("imagenet_features.json").read_text())


@pytest.mark.parametrize("variant", FEATURES)
def test_features_equal_pytorchs(variant):
    try:
        tensors = timm.imagenet(variant).load()
    except ModelError:
        pytest.skip("the model hub is out of reach")
    stats = {name: x for name, x in tensors.items() if name.endswith(("mean", "var"))}
    weights = Weights({name: x for name, x in tensors.items() if name not in stats}, stats)
    image = np.sin(np.arange(64 * 96 * 3) ** 1.1 / 50).reshape(1, 64, 96, 3).astype(np.float32)
    maps = jax.jit(ResNet(variant).apply)(weights.variables(), image)
    found = [[x.mean(), x.max(), x[0, 0, -1].sum(), x[0, -1, 0].sum()] for x in map(np.array, maps)]
    np.testing.assert_allclose(found, FEATURES[variant], 1e-3)


def test_unreachable_hub_names_the_flag_for_scratch(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        output = jobs.finish(jobs.start("fetch", "--config=centernet"), 2)
    assert "--config.model.pretrained=False" in output
    assert "Traceback" not in output


def test_local_file_of_another_network_is_refused(tmp_path, capsys):
    file = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file({"conv1.weight": np.zeros((64, 3, 7, 7), np.float32)}, file)
    arguments = (
        "--config=centernet",
        "--config.model.name=resnet18",
        f"--config.model.pretrained={file}",
        f"--workdir={tmp_path}/run",
    )
    assert jobs.run(*arguments) == 2
    assert "does not fit model.name=resnet18" in capsys.readouterr().err
    file.write_text("not weights")
    assert jobs.run(*arguments) == 2
    assert f"{file} is not a readable" in capsys.readouterr().err


def test_every_dla_tensor_is_found_under_timms_name(tmp_path):
    variables = jax.eval_shape(DLA(width=8).init, jax.random.key(0), np.zeros((1, 32, 32, 3), "f"))
    params, stats = Weights.of(variables)
    theirs = {"level3.project.0.weight": np.zeros((16, 8, 1, 1), "f"), "fc.bias": np.zeros(9, "f")}
    renames = {
        r"^stem": "base_layer",
        r"unit(\d)/conv": r"conv\1",
        r"unit(\d)/norm": r"bn\1",
        r"root/norm": "root/bn",
        r"(?<!root)/conv/": "/0/",
        r"/norm/": "/1/",
        r"shortcut": "project",
        r"kernel|scale": "weight",
        r"(mean|var)$": r"running_\1",
        r"/": ".",
    }
    for name, x in (params | stats).items():
        key = functools.reduce(lambda text, rule: re.sub(*rule, text), renames.items(), name)
        theirs[key] = np.zeros(x.shape[::-1], "f")
    assert {
        "level3.tree2.tree1.bn2.running_var",
        "level2.root.conv.weight",
        "level1.1.bias",
    } < theirs.keys()
    safetensors.numpy.save_file(theirs, tmp_path / "model.safetensors")
    found = {name: x.shape for name, x in timm.imagenet("dla34").load(str(tmp_path)).items()}
    assert found == {name: x.shape for name, x in (params | stats).items()}
