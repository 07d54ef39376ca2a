import numpy as np
import pytest
import torch
from monai.networks.blocks import DVF2DDF, Warp
from scipy import linalg, ndimage

from monai_surfreg.geometry import (
    compose_fields,
    count_folds,
    gaussian_smooth,
    integrate_velocity,
    invert_field,
    jacobian_determinant,
    resize_field,
    resize_image,
    warp_image,
)
from monai_surfreg.geometry.volume.jacobian import remove_folds
from tests.helpers import smooth_field

SHAPES = [(13, 17), (12, 9, 14)]


def linear_field(matrix, shape):
    centred = np.indices(shape) - ((np.array(shape) - 1) / 2).reshape(-1, *[1] * len(shape))
    return torch.tensor(np.tensordot(matrix, centred, 1)).float()[None]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("mode", "order"), [("linear", 1), ("nearest", 0)])
def test_warp_agrees_with_scipy(shape, mode, order):
    image, field = torch.rand(1, 2, *shape), smooth_field(shape, 4)
    expected = ndimage.map_coordinates(image[0, 1], np.indices(shape) + field[0].numpy(), order=order, mode="nearest")
    np.testing.assert_allclose(warp_image(image, field, mode)[0, 1], expected, atol=1e-5)


def test_warp_takes_the_fields_that_monai_takes():
    image, field = torch.rand(2, 1, 8, 9, 10), torch.randn(2, 3, 8, 9, 10)
    torch.testing.assert_close(warp_image(image, field), Warp(padding_mode="border")(image, field), atol=1e-5, rtol=0)


def test_a_zero_bfloat16_field_moves_nothing():
    image = torch.rand(1, 1, 200, 8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        warped = warp_image(image, torch.zeros(1, 3, 200, 8, 8, dtype=torch.bfloat16))
    torch.testing.assert_close(warped, image, atol=1e-4, rtol=0)


def test_bad_fields_and_modes_are_refused():
    with pytest.raises(ValueError, match="mode"):
        warp_image(torch.rand(1, 1, 4, 4), torch.zeros(1, 2, 4, 4), "cubic")
    with pytest.raises(ValueError, match="shape"):
        warp_image(torch.rand(1, 1, 4, 4, 4), torch.zeros(1, 4, 4, 4, 3))


def test_composition_multiplies_linear_maps_in_order():
    first, second = 0.1 * np.random.default_rng(0).standard_normal((2, 3, 3))
    composed = compose_fields(linear_field(first, (20,) * 3), linear_field(second, (20,) * 3))
    expected = linear_field((np.eye(3) + first) @ (np.eye(3) + second) - np.eye(3), (20,) * 3)
    torch.testing.assert_close(composed[..., 5:15, 5:15, 5:15], expected[..., 5:15, 5:15, 5:15], atol=1e-4, rtol=0)


def test_a_linear_velocity_integrates_to_the_matrix_exponential():
    matrix = 0.15 * np.random.default_rng(0).standard_normal((3, 3))
    difference = integrate_velocity(linear_field(matrix, (24,) * 3)) - linear_field(
        linalg.expm(matrix) - np.eye(3), (24,) * 3
    )
    assert difference[..., 8:16, 8:16, 8:16].abs().max() < 0.01


def test_a_constant_velocity_holds_at_the_border_unlike_monais():
    velocity = torch.full((1, 3, 8, 8, 8), 3.0)
    torch.testing.assert_close(integrate_velocity(velocity), velocity)
    assert DVF2DDF()(velocity).min() < 1.5


@pytest.mark.parametrize("shape", [(70, 50), (40, 36, 44)])
@pytest.mark.parametrize("seed", range(3))
def test_a_field_and_its_inverse_cancel_both_ways(shape, seed):
    torch.manual_seed(seed)
    field = integrate_velocity(smooth_field(shape, 4))
    inverse = invert_field(field)
    assert compose_fields(field, inverse).norm(dim=1).mean() < 0.01
    assert compose_fields(inverse, field).norm(dim=1).mean() < 0.1


def test_a_strong_stretch_is_inverted():
    inverse = invert_field(linear_field(np.diag([2.0, 0.0]), (41, 9)))
    torch.testing.assert_close(inverse, linear_field(np.diag([-2 / 3, 0.0]), (41, 9)), atol=0.02, rtol=0)


def test_resizing_keeps_a_linear_map():
    resized = resize_field(linear_field(np.diag([0.1, -0.2, 0.05]), (10, 12, 8)), (20, 18, 24))
    expected = linear_field(np.diag([0.1, -0.2, 0.05]), (20, 18, 24))
    torch.testing.assert_close(resized[..., 2:-2, 2:-2, 2:-2], expected[..., 2:-2, 2:-2, 2:-2], atol=1e-5, rtol=0)


def test_filters_agree_with_scipy_and_torch():
    image = torch.rand(1, 1, 20, 22, 24)
    expected = ndimage.gaussian_filter(image[0, 0], 1.0, truncate=3)
    np.testing.assert_allclose(
        gaussian_smooth(image, 1.0)[0, 0, 3:-3, 3:-3, 3:-3], expected[3:-3, 3:-3, 3:-3], atol=1e-5
    )
    torch.testing.assert_close(gaussian_smooth(torch.ones_like(image), 2.0), torch.ones_like(image))
    torch.testing.assert_close(
        resize_image(image, (7, 30, 24)), torch.nn.functional.interpolate(image, (7, 30, 24), mode="trilinear")
    )


def test_large_images_are_filtered_in_blocks_with_the_same_values_and_gradient():
    image, weights = torch.rand(2, 2, 49, 60, 53, requires_grad=True), torch.randn(2, 2, 70, 25, 52)
    results = resize_image(image, (70, 25, 52)), torch.nn.functional.interpolate(image, (70, 25, 52), mode="trilinear")
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(result, image, weights) for result in results), atol=1e-3, rtol=0)
    torch.testing.assert_close(gaussian_smooth(torch.full((1, 1, 5, 5), 100), 1.0), torch.full((1, 1, 5, 5), 100.0))


@pytest.mark.parametrize("shape", [*SHAPES, (2, 5, 5), (41, 128, 128)])
def test_jacobian_agrees_with_numpy(shape):
    field = torch.randn(1, len(shape), *shape)
    derivatives = np.stack(np.gradient(field[0].double().numpy(), axis=tuple(range(1, len(shape) + 1))), -1)
    expected = np.linalg.det(np.moveaxis(derivatives, 0, -2) + np.eye(len(shape)))
    np.testing.assert_allclose(jacobian_determinant(field)[0, 0], expected, atol=1e-4)
    assert abs(int(count_folds(field)[0]) - np.sum(expected <= 0)) <= 1


@pytest.mark.parametrize("shape", [(4, 5), (3, 2, 4), (3, 1, 3)])
def test_the_jacobians_gradient_agrees_with_finite_differences(shape):
    assert torch.autograd.gradcheck(jacobian_determinant, torch.randn(1, len(shape), *shape).double().requires_grad_())


def test_a_uniform_shrink_has_its_closed_form_determinant():
    torch.testing.assert_close(
        jacobian_determinant(linear_field(-0.1 * np.eye(3), (5, 6, 7))), torch.full((1, 1, 5, 6, 7), 0.729)
    )


def test_a_nan_field_does_not_look_free_of_folds():
    assert count_folds(torch.full((1, 2, 4, 4), torch.nan))[1] == 1


def test_folds_are_removed_where_they_are_and_nowhere_else():
    field = smooth_field((32, 32, 32), 1)
    field[0, 0, 6:9, 6:9, 6:9] += 5
    mended = remove_folds(field)
    assert count_folds(field)[0] > 0
    assert count_folds(mended)[0] == 0
    assert torch.equal(mended[..., 20:, :, :], field[..., 20:, :, :])
