import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from monai_surfreg.geometry.sphere.alignment import fit_rotation
from monai_surfreg.geometry.sphere.barycentric import MIRROR, resample_sphere
from monai_surfreg.geometry.sphere.icosphere import icosphere, patch_table
from monai_surfreg.geometry.sphere.lookup import sample_sphere
from monai_surfreg.geometry.sphere.mesh import Sphere
from monai_surfreg.geometry.sphere.patches import extract_patches, merge_patches
from tests.helpers import bumpy_map, irregular_sphere


@pytest.mark.parametrize("level", range(7))
def test_an_icosphere_is_a_closed_outward_mesh(level):
    sphere = icosphere(level)
    assert sphere.vertices.shape == (10 * 4**level + 2, 3)
    np.testing.assert_allclose(np.linalg.norm(sphere.vertices, axis=1), 1)
    assert (np.linalg.det(sphere.vertices[sphere.faces]) > 0).all()
    assert np.sum(np.bincount(sphere.faces.ravel()) != 6) == 12


@pytest.mark.parametrize(
    ("level", "shape"), list(enumerate([(80, 561), (320, 153), (1280, 45), (5120, 15), (20480, 6)], 1))
)
def test_patches_tile_the_sphere_and_merge_back(level, shape):
    values = torch.randn(2, 3, 40962)
    patches = extract_patches(values, level)
    assert patches.shape == (2, 3, *shape)
    torch.testing.assert_close(merge_patches(patches), values)


def test_neighbours_share_their_borders():
    assert np.bincount(np.bincount(patch_table(2).ravel())).tolist() == [0, 33600, 7200, 0, 0, 12, 150]


def test_every_patch_has_the_same_lattice_order_and_winding():
    points, corners = icosphere().vertices[patch_table(2)], icosphere(2).vertices[icosphere(2).faces]
    weights = points @ np.linalg.inv(corners)
    lattice = [(16 - i - j, i, j) for i in range(17) for j in range(17 - i)]
    np.testing.assert_allclose(
        16 * weights / weights.sum(-1, keepdims=True), np.broadcast_to(lattice, weights.shape), atol=0.2
    )


def test_the_order_that_model_files_depend_on_is_fixed():
    probe = np.cos(np.arange(320 * 153)) @ icosphere().vertices[patch_table(2).ravel()]
    np.testing.assert_allclose(probe, [7.3569265, -3.1111637, 3.0698752], atol=1e-6)


def test_z_stays_z_from_an_irregular_sphere_of_any_radius_and_centre():
    points, faces = irregular_sphere(30_000)
    sphere = Sphere.from_mesh(73 * points + (10, -20, 5), faces)
    resampled = resample_sphere(torch.tensor(points.T[2:]), sphere, icosphere(5))
    np.testing.assert_allclose(resampled[0], icosphere(5).vertices[:, 2], atol=3e-3)
    assert sphere.locate(icosphere(5).vertices)[1].min() >= 0


def test_a_mesh_with_a_hole_or_of_another_shape_is_refused():
    sphere = icosphere(5)
    with pytest.raises(ValueError, match="from their centre"):
        Sphere.from_mesh(sphere.vertices * (1, 1.3, 1), sphere.faces)
    with pytest.raises(ValueError, match="holes"):
        Sphere(sphere.vertices, sphere.faces[:10_000]).locate(sphere.vertices)


def test_absent_vertices_do_not_leak_and_labels_do_not_blend():
    source, target = Sphere.from_mesh(*irregular_sphere(3000)), icosphere(4)
    wall = torch.tensor(source.vertices[:, 0] > 0.6)[None]
    resampled = resample_sphere(torch.where(wall, torch.nan, 2.5), source, target)
    torch.testing.assert_close(resampled[~resampled.isnan()], torch.tensor(2.5).expand(int((~resampled.isnan()).sum())))
    assert torch.equal(resampled.isnan(), resample_sphere(wall, source, target))
    assert resample_sphere(wall * 614454277, source, target).unique().tolist() == [0, 614454277]


def test_mirroring_an_icosphere_only_permutes_it():
    values = torch.randn(1, 2562)
    mirrored = resample_sphere(values, icosphere(4), icosphere(4), MIRROR)
    torch.testing.assert_close(mirrored.sort().values, values.sort().values)


def test_the_fast_lookup_agrees_with_the_closed_form():
    directions = irregular_sphere(5000)[0]
    values = bumpy_map(icosphere().vertices)
    sampled = sample_sphere(values[None], icosphere(), 3 * torch.tensor(directions.T[None]).float())
    torch.testing.assert_close(sampled[0], bumpy_map(directions), atol=0.02, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_a_rotation_is_recovered(seed):
    rotation = Rotation.from_rotvec(35 * irregular_sphere(4, seed)[0][0], degrees=True)
    sphere = icosphere(5)
    found, correlation = fit_rotation(
        bumpy_map(rotation.apply(sphere.vertices), seed), sphere, bumpy_map(sphere.vertices, seed), sphere
    )
    assert np.degrees((Rotation.from_matrix(found) * rotation.inv()).magnitude()) < 0.3
    assert correlation > 0.99
