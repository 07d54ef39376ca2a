import torch

from monai_surfreg.data import is_symmetric
from monai_surfreg.geometry import gaussian_smooth
from monai_surfreg.transforms import RandPerturbPaird

KEYS = ["pair", "labels"]


def two_copies_of_a_box():
    labels = torch.zeros(1, 2, 24, 28, 20, dtype=torch.int32)
    labels[..., 3:11, 8:20, 5:15] = 614454277
    return {"pair": (labels > 0).float(), "labels": labels}


def test_each_scan_moves_with_its_labels_and_draws_repeat_by_seed():
    batch, perturb = two_copies_of_a_box(), RandPerturbPaird(KEYS)
    for seed in range(5):
        first, second = (perturb.set_random_state(seed)(batch) for _ in range(2))
        torch.testing.assert_close(first, second, atol=0, rtol=0)
        assert first["labels"].unique().tolist() == [0, 614454277]
        assert not torch.equal(*first["labels"][0])
        assert ((first["pair"] > 0.5) != (first["labels"] > 0)).sum() < 0.2 * (batch["labels"] > 0).sum()
        assert not torch.equal(first["labels"], batch["labels"])


def test_sides_are_swapped_only_on_request():
    def share_on_the_other_side(mirror):
        perturb = RandPerturbPaird(KEYS, mirror).set_random_state(0)
        return sum(perturb(two_copies_of_a_box())["labels"].nonzero()[:, 2].float().mean() > 12 for _ in range(30)) / 30

    assert share_on_the_other_side(False) == 0
    assert 0.25 < share_on_the_other_side(True) < 0.75


def test_symmetry_is_read_from_the_scans():
    anatomy = gaussian_smooth(torch.randn(1, 1, 24, 24, 24), 1.5)[0]
    for shared, expected in ((anatomy, False), (anatomy + anatomy.flip(1), True)):
        assert is_symmetric([{"image": shared + 0.05 * torch.randn_like(shared)} for _ in range(5)]) is expected
