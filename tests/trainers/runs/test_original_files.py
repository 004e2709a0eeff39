"""The original programs' weights files, as `--workdir` and as `model.init_from`."""

import pickle
import re
import zipfile

import jax
import numpy as np
import pytest
import safetensors.numpy

import foveal
from foveal.commands.describe_config import dry_run
from input_pipelines.example import Example
from models.layers.ops import tuned_layers
from tests.support import jobs, originals
from trainers.config.files import load_file
from trainers.initialization import first_weights
from trainers.saved_run import SavedRun
from trainers.state import Weights


def saved(tensors, path):
    if path.suffix == ".npz":
        np.savez(path, **tensors)
    else:
        safetensors.numpy.save_file(tensors, path)
    return str(path)


def shapes(weights):
    return [{name: x.shape for name, x in part.items()} for part in weights]


@pytest.mark.parametrize("name", ["ggcnn", "ggcnn2"])
def test_the_authors_weights_give_the_authors_outputs(name, real_data):
    folder = real_data / "ggcnn_weights"
    run = SavedRun.open(str(folder / f"{name}.safetensors"), "predict")
    # From the depth file, so that the preprocessing is under test too.
    example = run.task.reader.read("pcd0100", real_data / "cornell/01/pcd0100d.tiff")
    crop = {"depth": example.depth[None, 130:430, 130:430]}
    maps = jax.jit(run.task.model.apply)(run.weights().variables(), crop)
    expected = np.load(folder / "outputs.npz")[name]
    np.testing.assert_allclose(np.concatenate(maps)[:, ::4, ::4], expected, rtol=0, atol=1e-4)


def test_the_authors_weights_grasp_a_real_object(real_data):
    file = real_data / "ggcnn_weights/ggcnn.safetensors"
    assert foveal.eval(file, overrides={"data.path": real_data / "cornell"})["val/grasp_accuracy"]


def test_a_state_dict_predicts_and_exports_with_no_run(tmp_path, capsys):
    tensors = originals.ggcnn("ggcnn") | {"pos_output.bias": np.float32([0.5])}
    file = saved({f"module.{name}": x for name, x in tensors.items()}, tmp_path / "state_dict")
    depth = np.random.default_rng(0).uniform(0.5, 1, (120, 400)).astype(np.float32)
    np.save(tmp_path / "depth.npy", depth)
    [entry] = jobs.predict(file, tmp_path / "depth.npy", tmp_path / "out")
    assert "ggcnn on depth.\nIt runs with test.centre_crop=300." in capsys.readouterr().out
    centres = np.array([grasp["centre"] for grasp in entry["grasps"]])
    assert len(centres)
    # Within the central 300 columns, less the border of 20.
    assert ((centres >= (70, 20)) & (centres < (330, 100))).all()
    foveal.export(file, tmp_path / "ours.safetensors", format="weights")
    np.testing.assert_array_equal(
        foveal.load(tmp_path / "ours.safetensors")(depth).centres, centres
    )


def test_the_centre_crop_moves_whole_pixels_and_can_be_switched_off(tmp_path):
    file = saved(originals.ggcnn("ggcnn2"), tmp_path / "a.safetensors")
    depth = np.random.default_rng(0).uniform(0.5, 1, (305, 401)).astype(np.float32)
    for flags, expected in (({}, depth[2:302, 50:350]), ({"test.centre_crop": None}, depth)):
        task = SavedRun.open(file, "predict", overrides=flags).task
        [view] = task.views(task.reader.from_memory("scene", depth))
        np.testing.assert_array_equal(view.sample["depth"], expected)


def test_init_from_takes_the_network_its_inputs_and_every_tensor(tmp_path):
    tensors = originals.ggcnn("ggcnn", inputs=4)
    flags = {"model.init_from": saved(tensors, tmp_path / "a.safetensors"), "data.short_side": 36}
    experiment = dry_run(load_file("ggcnn"), flags)
    expected = {"model.name": "ggcnn", "data.channels": "rgbd", "loss.name": "squared"}
    expected |= {"model.max_opening": 150, "model.remove_table": False, "model.depth_gain": 1}
    assert {key: experiment.config[key] for key in expected} == expected
    params = first_weights(experiment).params
    ours, theirs = (
        np.concatenate([x.ravel() for x in part.values()]) for part in (params, tensors)
    )
    np.testing.assert_array_equal(np.sort(ours), np.sort(theirs))


@pytest.mark.parametrize(
    ("task", "make", "classes", "expected"),
    [
        ("fcis", originals.fcis, ("aeroplane", "tvmonitor"), {"model.caffe": True}),
        ("see", originals.see, ("0", "9"), {"model.published": True, "model.spread": False}),
    ],
    ids=["fcis", "see"],
)
def test_a_chainer_file_fills_its_network_and_shapes_a_new_run(
    task, make, classes, expected, tmp_path
):
    file = saved(make(), tmp_path / "model.npz")
    run = SavedRun.open(file, "predict")
    assert (run.task.class_names[0], run.task.class_names[-1]) == classes
    [view] = run.task.views(Example("", np.zeros((20, 30, 3), np.uint8)))
    inputs = run.task.inputs({name: x[None] for name, x in view.sample.items()})
    with tuned_layers(False):
        wanted = jax.eval_shape(lambda: run.task.model.init(jax.random.key(0), *inputs))
    assert shapes(run.weights()) == shapes(Weights.of(wanted))
    new = jobs.resolved(task, {"model.init_from": file})
    assert {key: new[key] for key in expected} == expected
    assert all(new[key] == run.config[key] for key in ("model.name", "model.width"))


def test_fcis_takes_its_anchors_and_classes_from_the_tensors_shapes(tmp_path):
    run = SavedRun.open(saved(originals.fcis(2, anchors=12), tmp_path / "a.npz"), "predict")
    assert run.config.model.anchor_sizes == (64, 128, 256, 512)
    assert run.task.class_names == ["class_0", "class_1"]
    with pytest.raises(foveal.ConfigError, match=r"b\.npz .* 6 anchors"):
        foveal.load(saved(originals.fcis(anchors=6), tmp_path / "b.npz"))


def test_flags_correct_what_sees_file_does_not_tell(tmp_path):
    file = saved(originals.see(), tmp_path / "model.npz")
    task = SavedRun.open(file, "predict", overrides={"data.max_regions": 2}).task
    [view] = task.views(Example("", np.zeros((20, 30, 3), np.uint8)))
    assert view.sample["labels"].shape == (2, 4)


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickles_and_other_files_are_refused_by_name(tmp_path):
    trap = Trap(tmp_path / "unpickled")
    (tmp_path / "old.pt").write_bytes(pickle.dumps(trap, 2))
    with zipfile.ZipFile(tmp_path / "new.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(trap, 2))
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        archive.writestr("notes.txt", "")
    saved({"head/cls_seg/W": np.array([trap])}, tmp_path / "objects.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "objects.npz").read_bytes()[:50])
    saved({"fc.weight": np.zeros(2)}, tmp_path / "backbone.safetensors")
    saved(originals.ggcnn("ggcnn") | {"bn1.bias": np.zeros(2)}, tmp_path / "more.safetensors")
    (tmp_path / "empty").touch()
    reasons = {
        "old.pt": "is a pickle.*save_file",
        "new.pt": "is a pickle.*save_file",
        "notes.zip": "plain arrays",
        "objects.npz": "plain arrays",
        "cut.npz": "damaged",
        "backbone.safetensors": "model.pretrained",
        "more.safetensors": "Unused: bn1.bias",
        "empty": "nor a whole weights file",
    }
    for name, reason in reasons.items():
        with pytest.raises(foveal.ConfigError, match=f"{re.escape(name)} .*{reason}"):
            foveal.load(tmp_path / name)
    assert not trap.path.exists()
