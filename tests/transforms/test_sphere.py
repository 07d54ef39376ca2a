import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import CacheDataset, DataLoader, MetaTensor, decollate_batch, list_data_collate
from monai.transforms import Compose
from nilearn.datasets import fetch_surf_fsaverage

from monai_surfreg import transforms as T
from monai_surfreg.data import SurfaceCohort, write_surface
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.sphere.alignment import map_correlation
from monai_surfreg.geometry.sphere.icosphere import icosphere
from tests.helpers import irregular_sphere, save_mesh

POSITIONS = torch.tensor(icosphere(4).vertices.T).float()


def moved_degrees(positions):
    return torch.rad2deg((torch.nn.functional.normalize(positions, dim=-2) - POSITIONS).norm(dim=-2))


def assert_resamples_faithfully(sphere, folder):
    """From files, through the transforms: height stays height, and a constant stays constant beside a masked wall."""
    vertices = nib.load(sphere).agg_data("pointset")
    directions = vertices - (vertices.max(0) + vertices.min(0)) / 2
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    cortex = np.where(directions[:, 0] > 0.8, np.nan, 2.5)
    write_surface(folder / "maps.gii", torch.tensor(np.stack([directions[:, 2], cortex])))
    height, constant = Compose([T.LoadSurface(sphere), T.ResampleSphere()])(folder / "maps.gii").numpy()
    np.testing.assert_allclose(height, icosphere().vertices[:, 2], atol=2e-3)
    np.testing.assert_allclose(constant[~np.isnan(constant)], 2.5, rtol=1e-6)
    assert np.isnan(constant).mean() == pytest.approx(0.1, abs=0.01)


def test_an_irregular_sphere_of_300_000_vertices_of_any_radius_and_centre(tmp_path):
    points, faces = irregular_sphere(300_000)
    assert_resamples_faithfully(save_mesh(tmp_path / "sphere.gii", 73 * points + (10, -20, 5), faces), tmp_path)


def test_the_spheres_of_fs_lr_and_fsaverage6(real_data, tmp_path):
    spheres = sorted(real_data.glob("surface_formats/spheres/*sphere*.gii"))
    assert len(spheres) >= 2
    for sphere in spheres:
        assert_resamples_faithfully(sphere, tmp_path)


def test_on_fsaverage_a_mirror_needs_a_rotation_to_match_left():
    files = fetch_surf_fsaverage("fsaverage5")
    left, right = (T.LoadSurface(files[f"sphere_{side}"], side)(files[f"sulc_{side}"]) for side in ("left", "right"))
    mirrored = T.MirrorHemisphere()(right)
    assert map_correlation(T.ResampleSphere(files["sphere_left"])(mirrored), left) < 0.3
    assert np.corrcoef(T.AlignSphere(left)(mirrored)[0], left[0])[0, 1] >= 0.9
    assert torch.equal(T.MirrorHemisphere()(left), left)


def test_a_users_own_pipeline_caches_batches_and_repeats_by_seed(demo_surfaces):
    def batches(seed):
        pipeline = [T.LoadSurfaced("image"), T.ResampleSphered("image"), T.MirrorHemisphered("image")]
        pipeline += [
            T.RandRotateSphered("image", 1),
            T.RandWarpSphered("image", 1),
            T.ExtractIcospherePatchesd("image"),
        ]
        dataset = CacheDataset(
            SurfaceCohort(demo_surfaces).cases[:2], Compose(pipeline).set_random_state(seed), progress=False
        )
        return [list_data_collate([dataset[0], dataset[1]])["image"] for _ in range(2)]

    first, second = batches(1)
    assert first.shape == (2, 3, 320, 153)
    assert first.isfinite().all()
    assert torch.equal(first, batches(1)[0])
    assert not torch.equal(first, second)
    merged = decollate_batch(T.MergeIcospherePatchesd("image")({"image": first})["image"])[1]
    assert (merged.shape, merged.meta["sphere"], merged.meta["hemisphere"]) == ((3, 40962), "ico6", "left")


def test_a_batch_mirrors_only_its_right_hemispheres():
    cases = [MetaTensor(POSITIONS, meta={"sphere": "ico4", "hemisphere": side}) for side in ("left", "right")]
    mirrored = T.MirrorHemisphere()(next(iter(DataLoader(cases, batch_size=2))))
    torch.testing.assert_close(
        mirrored.as_tensor(), torch.stack([POSITIONS, POSITIONS * torch.tensor([[-1], [1], [1]])])
    )


def test_a_random_rotation_is_a_rotation_within_its_limit():
    rotated = T.RandRotateSphere(1, 20, "ico4").set_random_state(0)(POSITIONS.expand(8, -1, -1))
    matrices = torch.linalg.lstsq(POSITIONS.T.expand(8, -1, -1), rotated.mT).solution
    torch.testing.assert_close(matrices @ matrices.mT, torch.eye(3).expand(8, 3, 3), atol=5e-3, rtol=0)
    largest = moved_degrees(rotated).amax(1)
    assert 10 < largest.max() <= 20
    assert len(largest.unique()) == 8


def test_a_random_warp_stays_within_its_limit_and_does_not_fold():
    warped = T.RandWarpSphere(1, 10, sphere="ico4").set_random_state(0)(POSITIONS.expand(8, -1, -1))
    assert 4 < moved_degrees(warped).max() <= 10
    assert (torch.linalg.det(warped.mT[:, icosphere(4).faces]) > 0).all()


def test_keys_move_together_and_chance_is_respected():
    data = {"map": POSITIONS, "label": (POSITIONS[:1] > 0).long()}
    moved = T.RandWarpSphered(list(data), 1, 5, 30, "ico4").set_random_state(0)(data)
    assert ((moved["map"][:1] > 0) == moved["label"]).float().mean() > 0.97
    assert torch.equal(T.RandWarpSphere(0, sphere="ico4")(POSITIONS), POSITIONS)


def test_a_vertex_count_does_not_identify_a_mesh():
    with pytest.raises(InputError, match="ResampleSphere before"):
        T.ExtractIcospherePatches()(MetaTensor(torch.zeros(1, 40962), meta={"sphere": "ico-6-L.surf.gii"}))
    with pytest.raises(InputError, match="no sphere"):
        T.ResampleSphere()(torch.zeros(1, 40962))
