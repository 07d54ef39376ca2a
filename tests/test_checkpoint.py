import json
import os

import pytest
import torch

from monai_surfreg.checkpoint import TrainedModel, load_model, load_network
from monai_surfreg.errors import InputError
from monai_surfreg.networks import SiT, SymTrans


@pytest.fixture
def model():
    network = SymTrans(2, (4, 4), (8,), (1,), (), (2,), (3,), diffeomorphic=True)
    torch.nn.init.normal_(network.head[-1].weight)
    return TrainedModel(network, {"spacing": [1.0, 2.0], "template": torch.rand(3, 3)})


def test_a_file_rebuilds_its_network_and_preprocessing(model, tmp_path):
    model.save(tmp_path / "model.pt")
    loaded, pair = load_model(tmp_path / "model.pt"), torch.rand(1, 2, 16, 16)
    assert torch.equal(loaded.network(pair), model.network(pair))
    torch.testing.assert_close(loaded.preprocessing, model.preprocessing)


def test_a_file_states_its_task(model, tmp_path):
    model.save(tmp_path / "model.pt")
    description = json.loads(torch.load(tmp_path / "model.pt")["_model.description"].numpy().tobytes())
    assert (description["format_version"], description["task"]) == (2, "registration")
    with pytest.raises(InputError, match="it is a registration model"):
        load_model(tmp_path / "model.pt").check_task("model.pt", "phenotypes")


def test_a_sit_keeps_its_confound_statistics(tmp_path):
    network, inputs = (
        SiT(1, 2, num_patches=4, patch_vertices=3, num_confounds=1, depth=1),
        (torch.rand(5, 1, 4, 3), 9 * torch.rand(5, 1)),
    )
    network(*inputs)
    TrainedModel(network).save(tmp_path / "model.pt")
    assert torch.equal(load_network(tmp_path / "model.pt")(*inputs), network.eval()(*inputs))


def test_a_failed_write_leaves_the_earlier_file(model, tmp_path, monkeypatch):
    def full_disk(_, stream):
        stream.write(b"half")
        raise OSError("No space left on device")

    model.save(tmp_path / "model.pt")
    before = (tmp_path / "model.pt").read_bytes()
    monkeypatch.setattr(torch, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model.pt")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_bad_files_are_refused_and_nothing_in_them_runs(model, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    model.save(tmp_path / "model.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "model.pt").read_bytes()[:-200])
    torch.save({"weight": MakesAFolder()}, tmp_path / "object.pt")
    torch.save({"weight": torch.zeros(1)}, tmp_path / "foreign.pt")
    torch.save(
        {"_model.description": torch.tensor([*json.dumps({"format_version": 99}).encode()], dtype=torch.uint8)},
        tmp_path / "new.pt",
    )
    causes = {
        "cut": "not a readable",
        "object": "never loaded",
        "foreign": "neither",
        "new": "newer",
        "absent": "does not exist",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.pt.*{cause}"):
            load_network(tmp_path / f"{name}.pt")
    assert not (tmp_path / "executed").exists()
