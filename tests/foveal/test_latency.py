"""`--latency_ms` and `--int8`, with timings that the tests make up."""

import math

import pytest

import foveal
from foveal.commands import train_for_latency
from foveal.exporting import quantising, timing
from tests.support import folders, jobs
from trainers.config.files import load_file
from trainers.config.loading import read_config

pytest.importorskip("jax2onnx", reason="needs foveal[onnx]")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return str(folders.write_voc(tmp_path_factory.mktemp("voc"), folders.some_scenes(14)))


def chosen(data, limit, monkeypatch, **overrides):
    def made_up(experiment):
        config = experiment.config
        per_pixel = 2e-3 if config.model.blocks else 1.5e-4 * config.model.stages
        return 2 + per_pixel * math.prod(config.data.image_size)

    monkeypatch.setattr(timing, "latency_ms", made_up)
    values = {"data.path": data, "train.latency_ms": limit} | overrides
    config = read_config(load_file("centernet"), values)
    return train_for_latency.choose(config, jobs.levels(config))


@pytest.mark.parametrize(
    ("limit", "recipe", "pixels"),
    [
        (300, "fast_dinov2_cpu", 141_000),
        (60, "fast_resnet_cpu", 91_000),
        (12, "fastest_cpu", 21_000),
    ],
)
def test_the_best_network_gets_nearly_all_the_time(limit, recipe, pixels, data, monkeypatch):
    values = chosen(data, limit, monkeypatch)
    assert values["recipe"] == recipe
    assert 0.75 * pixels < values["data.pixels"] < 1.1 * pixels


def test_a_named_backbone_keeps_its_own_recipes(data, monkeypatch):
    assert (
        chosen(data, 300, monkeypatch, **{"model.name": "resnet50"})["recipe"] == "fast_resnet_cpu"
    )


def test_if_nothing_fits_the_fastest_is_named(data, monkeypatch):
    with pytest.raises(foveal.ConfigError, match=r"The fastest is fastest_cpu at 80x112, with 6"):
        chosen(data, 1, monkeypatch)


def test_a_config_without_small_networks_is_refused(data, tmp_path):
    with pytest.raises(foveal.ConfigError, match="detr is none of them"):
        foveal.train("detr", tmp_path, data=data, latency_ms=50)


@pytest.mark.slow
def test_a_run_is_exported_and_int8_is_kept_only_if_faster(data, tmp_path, monkeypatch, capsys):
    small = {"recipe": "fastest_cpu", "data.pixels": 32 * 48, "model.pretrained": False}
    small |= {"model.width": 16, "train.steps": 2, "log.report": False, "log.tensorboard": False}
    summary = foveal.train(data, run := tmp_path / "run", latency_ms=1e4, overrides=small)
    assert summary["latency_ms"] == jobs.summary(run)["latency_ms"] > 0
    scores = foveal.eval(run / "fast_model.onnx", overrides={"data.path": data})
    assert (
        scores["val/ap"] == summary["onnx"]["val/ap"] == pytest.approx(summary["val/ap"], abs=5e-3)
    )
    assert foveal.train(data, run, latency_ms=1e4, overrides=small) == summary

    for times, used in (([10, 5], True), ([10, 11], False)):
        monkeypatch.setattr(quantising, "latencies_ms", lambda *_, times=times: times)
        contract = foveal.export(run, path := tmp_path / "model.onnx", format="onnx", int8=True)
        assert contract["int8"]["used"] == (b"QuantizeLinear" in path.read_bytes()) == used
    assert "stays in float32" in capsys.readouterr().err
