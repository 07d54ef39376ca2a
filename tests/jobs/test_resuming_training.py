"""What a resumed training checks and repairs, its learning rate, and what a packed model holds."""

import errno
import json
import resource
import shutil
from types import SimpleNamespace

import pytest
import torch

from monai_surfreg import register
from monai_surfreg.checkpoint import RUN_KEY, TrainedModel, load_model
from monai_surfreg.engines import Budget
from monai_surfreg.errors import InputError
from monai_surfreg.handlers import BudgetScheduleHandler
from monai_surfreg.io.tables import write_table
from monai_surfreg.networks import PyramidSymTrans, SiT
from monai_surfreg.packing import pack_model
from tests.helpers import SMALL_SYMTRANS, read_rows, run_bundle


def write_manifest(folder, numbers=(0, 1, 2, 3), extra=()):
    splits = ("train", "train", "validation", "validation")
    rows = [{"id": f"s{n}", "image": f"{n}.nii.gz", "split": split} for n, split in zip(numbers, splits, strict=True)]
    write_table(folder / "subjects.csv", [*rows, *extra])


def train(folder, **options):
    defaults = SMALL_SYMTRANS | {"iterations": 2, "stages": "network", "device": "cpu", "resume": True}
    return run_bundle("symtrans/train", dataset_dir=folder, output_dir=folder / "run", **defaults | options)


@pytest.fixture
def data(demo_scans, tmp_path):
    for n in range(5):
        shutil.copy(demo_scans / f"images/demo0{n}.nii.gz", tmp_path / f"{n}.nii.gz")
    write_manifest(tmp_path)
    return tmp_path


def weights(path):
    return load_model(path).network.state_dict()


def edit_last(run, edit):
    state = torch.load(run / "last.pt")
    edit(state)
    torch.save(state, run / "last.pt")


def test_changed_data_are_refused_but_for_test_cases(data):
    grid = {"spatial_size": [16] * 3, "spacing": 10}  # so that nothing but the fingerprints can tell
    run = train(data, **grid)
    for numbers, message in [
        ((0, 1, 2, 4), r"validation data .*changed: s4\)"),
        ((1, 0, 2, 3), "train data .*reordered"),
    ]:
        write_manifest(data, numbers)
        with pytest.raises(InputError, match=message):
            train(data, **grid)
    write_manifest(data, extra=[{"id": "new", "image": "4.nii.gz", "split": "test"}])
    train(data, iterations=3, **grid)
    assert read_rows(run / "history.csv")[-1]["iteration"] == "3"
    shutil.copy(data / "4.nii.gz", data / "1.nii.gz")
    with pytest.raises(InputError, match=r"train data .*changed: s1\)"):
        train(data, **grid)


def test_a_changed_target_is_refused(demo_surfaces, tmp_path):
    rows = [
        row
        for split in ("train", "validation")
        for row in [r for r in read_rows(demo_surfaces / "subjects.csv") if r["split"] == split][:4]
    ]
    rows = [
        row | {key: demo_surfaces / cell for key, cell in row.items() if (demo_surfaces / cell).is_file()}
        for row in rows
    ]
    options = {"manifest": tmp_path / "rows.csv", "output_dir": tmp_path / "run", "resume": True, "epochs": 1}
    options |= {"network::depth": 1, "patch_level": 1, "budget::validations": 1}
    write_table(tmp_path / "rows.csv", rows)
    run_bundle("sit/train", **options)
    write_table(tmp_path / "rows.csv", [*rows[:-2], *(row | {"target": 50} for row in rows[-2:])])
    with pytest.raises(InputError, match=f"validation data .*{rows[-1]['id']}"):
        run_bundle("sit/train", **options)


def test_deleted_outputs_are_made_again_and_a_foreign_model_is_left_alone(data):
    run = train(data, iterations=1)
    assert float(read_rows(run / "history.csv")[0]["learning_rate"]) > 0
    best = weights(run / "model.pt")
    assert best["head.2.weight"].any()  # it starts at zero
    for name in ("model.pt", "history.csv"):
        (run / name).unlink()
    train(data, iterations=1)
    torch.testing.assert_close(weights(run / "model.pt"), best, atol=0, rtol=0)
    assert len(read_rows(run / "history.csv")) == 1
    other = load_model(run / "model.pt")
    other.network.head[2].weight.data += 1
    other.save(run / "model.pt")
    with pytest.raises(InputError, match="not the model that this run wrote"):
        train(data)
    torch.testing.assert_close(weights(run / "model.pt"), other.network.state_dict())


def test_a_best_model_whose_write_failed_is_recovered(data, monkeypatch):
    def save_all_but_a_second_best(model, path, run=None):
        if run is None and path.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        save(model, path, run)

    save = TrainedModel.save
    with monkeypatch.context() as patch:
        patch.setattr(TrainedModel, "save", save_all_but_a_second_best)
        with pytest.raises(OSError, match="No space"):
            train(data, learning_rate=1e-5)
    run = train(data, learning_rate=1e-5)
    torch.testing.assert_close(weights(run / "model.pt"), weights(run / "last.pt"), atol=0, rtol=0)


def test_without_fingerprints_the_best_score_is_measured_again_and_only_an_unrelated_template_is_refused(data):
    def forget_data(state):
        del state[RUN_KEY]["data"], state[RUN_KEY]["best_weights"]
        state[RUN_KEY]["best_error"] = -9.0
        state["_model.fitted.template"] *= 1.2

    options = {"stages": "affine,network", "budget::validations": 1, "iterations": 1}
    run = train(data, **options)
    edit_last(run, forget_data)
    train(data, **options | {"iterations": 2})
    best = min(float(row["validation_loss"]) for row in read_rows(run / "history.csv"))
    assert torch.load(run / "last.pt")[RUN_KEY]["best_error"] == pytest.approx(best)
    edit_last(run, lambda state: state["_model.fitted.template"].uniform_())
    train(data, **options)  # the fingerprints vouch for the data
    edit_last(run, forget_data)
    with pytest.raises(InputError, match="other data or settings"):
        train(data, **options)


def test_a_failed_model_write_is_an_os_error_that_names_the_file(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large.*model\.pt"):
            TrainedModel(PyramidSymTrans()).save(tmp_path / "model.pt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("limits", [{"length": 1}, {"length": 100}, {"max_minutes": 1}, {"max_minutes": 1e-4}])
@pytest.mark.parametrize("warmup", [0, 0.05, 3])
def test_every_step_has_a_learning_rate(limits, warmup):
    engine = SimpleNamespace(budget=Budget(**limits), optimizer=SimpleNamespace(param_groups=[{}]))
    rates = []
    while engine.budget.progress < 1:
        BudgetScheduleHandler(warmup)(engine, [1.0])
        rates.append(engine.optimizer.param_groups[0]["lr"])
        engine.budget.step, engine.budget.seconds = len(rates), 0.6 * len(rates)
    assert 0 < min(rates) <= max(rates) <= 1
    if len(rates) > 1 and warmup:
        assert rates[0] < rates[1] < rates[2]


def packed_template(checkpoint, folder, **options):
    return load_model(pack_model(checkpoint, folder, **options) / "models/model.pt").preprocessing["template"]


def test_a_packed_model_holds_the_atlas_only_on_request(data):
    model = train(data, stages="affine,network", atlas=data / "4.nii.gz", iterations=1) / "model.pt"
    assert packed_template(model, data / "plain") is None
    assert torch.equal(packed_template(model, data / "asked", keep_template=True), load_model(model).fitted["template"])
    warped = register(data / "0.nii.gz", data / "4.nii.gz", checkpoint=data / "plain/models/model.pt").warped
    expected = register(data / "0.nii.gz", data / "4.nii.gz", checkpoint=model).warped
    assert torch.stack([warped.flatten(), expected.flatten()]).corrcoef()[0, 1] > 0.98


@pytest.mark.parametrize(
    ("num_people", "settings", "is_kept"),
    [
        (9, None, True),
        (1, {"atlas": None}, False),
        (None, {"atlas": None}, True),
        (None, {"atlas": "me.nii"}, False),
        (None, {"atlas": None, "cohort::atlas": "'me.nii'"}, False),
        (None, None, False),
    ],
)
def test_a_template_is_packed_only_if_it_is_known_to_be_a_mean(tmp_path, num_people, settings, is_kept):
    preprocessing = {"spatial_size": [8] * 3, "spacing": [1] * 3, "template": torch.rand(4, 4, 4)}
    TrainedModel(PyramidSymTrans(), preprocessing, num_people=num_people).save(tmp_path / "model.pt")
    if settings:
        (tmp_path / "surfreg_options.json").write_text(json.dumps({"config": "symtrans-train", **settings}))
    assert (packed_template(tmp_path / "model.pt", tmp_path / "packed") is not None) == is_kept


def test_a_sit_with_the_maps_of_one_person_is_not_packed(tmp_path):
    TrainedModel(SiT(depth=1), {"mean": torch.rand(9)}, num_people=1).save(tmp_path / "model.pt")
    with pytest.raises(InputError, match="trained on one person"):
        pack_model(tmp_path / "model.pt", tmp_path / "packed")
