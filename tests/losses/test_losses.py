import numpy as np
import pytest
import torch
import torch.nn.functional as F
from monai.data import MetaTensor, list_data_collate
from monai.losses import DiceLoss, DiffusionLoss
from numpy.lib.stride_tricks import sliding_window_view

from monai_surfreg.geometry import gaussian_smooth, jacobian_determinant, warp_image
from monai_surfreg.losses import (
    FoldingLoss,
    GradientLoss,
    JointHistogramLoss,
    LocalCorrelationLoss,
    MindLoss,
    RegistrationLoss,
    WarpedDiceLoss,
)
from monai_surfreg.networks import build_network
from tests.helpers import smooth_field


def test_local_correlation_is_pearsons_in_each_window():
    a = torch.rand(1, 1, 9, 10, 8)
    b, mask = a + torch.rand_like(a), torch.zeros_like(a)
    mask[..., 1:-1, 1:-1, 1:-1] = 1
    windows = (sliding_window_view(image[0, 0].numpy(), (3, 3, 3)).reshape(-1, 27) for image in (a, b))
    expected = np.mean([np.corrcoef(x, y)[0, 1] for x, y in zip(*windows, strict=True)])
    assert float(LocalCorrelationLoss(3, 1e-8)(a, b, mask)) == pytest.approx(1 - expected, abs=1e-4)


@pytest.mark.parametrize("loss", [LocalCorrelationLoss(), MindLoss(), JointHistogramLoss()])
@pytest.mark.parametrize("shape", [(16, 18, 14), (40, 30)])
def test_similarities_ignore_units_and_autocast(loss, shape):
    a, b = gaussian_smooth(torch.rand(2, 1, *shape), 1.0).split(1)
    with torch.autocast("cpu", torch.bfloat16):
        in_hounsfield = loss(4000 * a - 1000, 300 * b + 100)
    assert float(in_hounsfield) == pytest.approx(float(loss(a, b)), abs=1e-4)
    assert loss(a, a) < loss(a.roll(1, 2), a) < loss(b, a)
    blank = torch.zeros_like(a, requires_grad=True)
    loss(blank, b).backward()
    assert blank.grad.isfinite().all()


@pytest.mark.parametrize("loss", [MindLoss(), JointHistogramLoss()])
def test_cross_contrast_similarities_do_not_see_an_inversion(loss):
    a = gaussian_smooth(torch.rand(1, 1, 16, 16, 16), 1.0)
    assert float(loss(1 - a, a)) == pytest.approx(float(loss(a, a)), abs=1e-4)


def test_mutual_information_of_four_equal_classes_is_log_four():
    classes = torch.arange(4.0).repeat(16).view(1, 1, 8, 8)
    assert float(JointHistogramLoss(4)((classes + 1) % 4, classes)) == pytest.approx(-np.log(4), abs=1e-4)


def test_smoothness_sees_a_checkerboard_unlike_monais():
    board = torch.tensor(np.indices((6, 6, 6)).sum(0) % 2).float().expand(1, 3, -1, -1, -1)
    assert GradientLoss()(board) == 1
    assert DiffusionLoss()(board) == 0


def test_the_gradient_of_smoothness_agrees_with_finite_differences():
    assert torch.autograd.gradcheck(GradientLoss(), torch.randn(2, 3, 4, 1, 3).double().requires_grad_())


def test_folding_penalises_only_determinants_below_the_margin():
    ramp = torch.stack([torch.arange(6.0)[:, None].expand(6, 6), torch.zeros(6, 6)])[None]
    assert FoldingLoss()(-0.5 * ramp) == 0
    assert float(FoldingLoss(0.1)(-1.5 * ramp)) == pytest.approx(0.6)


@pytest.mark.parametrize("shape", [(2, 3, 5, 6, 7), (1, 3, 2, 6, 1), (2, 2, 6, 7)])
def test_folding_over_the_few_voxels_has_the_value_and_gradient_of_that_over_all(shape):
    field = (0.6 * torch.randn(shape)).requires_grad_()
    losses = FoldingLoss(0.5)(field), (0.5 - jacobian_determinant(field)).relu().mean()
    assert losses[0] > 0
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, field) for loss in losses))


def test_the_papers_loss():
    pair, field = torch.rand(1, 2, 8, 9, 10), smooth_field((8, 9, 10), 2)
    smoothness = np.mean([np.mean(np.diff(field.numpy(), axis=axis) ** 2) for axis in (2, 3, 4)])
    expected = F.mse_loss(warp_image(pair[:, :1], field), pair[:, 1:]) + 0.02 * smoothness
    torch.testing.assert_close(RegistrationLoss("mse", smoothness=0.02, folding=0, scales=1)(field, pair), expected)


def test_masked_voxels_do_not_count():
    pair, masks = torch.rand(1, 1, 12, 12).repeat(1, 2, 1, 1), torch.ones(1, 2, 12, 12, dtype=torch.bool)
    pair[0, 0, :3], pair[0, 1, -3:], masks[0, 0, :3], masks[0, 1, -3:] = 9, 9, False, False
    assert RegistrationLoss("mse", scales=1)(torch.zeros(1, 2, 12, 12), pair, masks=masks) < 1e-8


@pytest.mark.parametrize("shape", [(9, 10, 8), (12, 14)])
def test_dice_on_sparse_ids_equals_monais_on_one_hot_labels(shape):
    index, field = torch.randint(4, (1, 2, *shape)), smooth_field(shape, 2).requires_grad_()
    moving, fixed = F.one_hot(index[0]).movedim(-1, 1).float().split(1)
    ours = WarpedDiceLoss()(field, torch.tensor([0, 17, 53, 614454277])[index])
    expected = DiceLoss(include_background=False)(warp_image(moving, field), fixed)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, field) for loss in (ours, expected)))


def test_a_label_that_the_field_loses_scores_worst_and_one_that_a_map_lacks_not_at_all():
    labels, field = torch.zeros(1, 2, 8, 8, dtype=torch.int32), torch.zeros(1, 2, 8, 8)
    labels[..., 2:4, 2:4], labels[0, 1, 6, 6] = 1, 2
    assert WarpedDiceLoss()(field, labels) == 0
    assert WarpedDiceLoss()(field + 20, labels) == 1


def test_a_label_weight_without_labels_is_an_error():
    with pytest.raises(ValueError, match="no labels"):
        RegistrationLoss(label_weight=1)(torch.zeros(1, 2, 8, 8), torch.rand(1, 2, 8, 8))


@pytest.mark.parametrize("architecture", ["symtrans", "pyramid"])
def test_the_meta_tensors_of_monais_loaders_train_as_plain_ones(architecture):
    network, pair = build_network(architecture, field_smoothing=1), torch.rand(1, 2, 56, 56, 48)
    gradients = []
    for batch in (pair, list_data_collate([MetaTensor(pair[0])])):
        network.zero_grad()
        RegistrationLoss()(network(batch), batch).backward()
        gradients.append(
            torch.cat([weight.grad.flatten() for weight in network.parameters() if weight.grad is not None])
        )
    torch.testing.assert_close(*gradients)
