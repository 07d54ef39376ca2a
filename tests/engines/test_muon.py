import pytest
import torch

from monai_surfreg.engines.muon import orthogonalise


def through_singular_values(matrices):
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values[:, None] @ right


@pytest.mark.parametrize("shape", [(32, 32), (32, 864), (200, 16)])
@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-3), (True, 0.1)])
def test_orthogonalising_applies_the_published_polynomial(shape, bfloat16, tolerance, monkeypatch):
    monkeypatch.setattr("monai_surfreg.engines.muon.has_native_bfloat16", lambda _device: bfloat16)
    matrices = torch.randn(3, *shape)
    expected = through_singular_values(matrices)
    assert (orthogonalise(matrices) - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_a_gradient_of_low_rank_is_not_blown_up(rank, monkeypatch):
    monkeypatch.setattr("monai_surfreg.engines.muon.has_native_bfloat16", lambda _device: False)
    matrices = torch.randn(2, 128, rank) @ torch.randn(2, rank, 3456)
    values = torch.linalg.svdvals(orthogonalise(matrices))
    assert ((values[:, :rank] - 1).abs() < 0.35).all()
    assert values[:, rank:].max() < 0.01
