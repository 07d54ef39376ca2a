import itk
import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from scipy import ndimage

from monai_surfreg.data import write_displacement
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.sphere.icosphere import icosphere
from tests.helpers import random_affine, read_rows, run_bundle, save_mesh, save_nifti, smooth_field

LPS = np.array([-1, -1, 1])


def apply(folder, **options):
    return run_bundle("symtrans/apply", output_dir=folder / "out", **options)


def read_points(path):
    return np.array([[float(row[axis]) for axis in "xyz"] for row in read_rows(path)])


@pytest.fixture
def shift(tmp_path):
    """A constant +3 voxels on axis 0."""
    field = MetaTensor(torch.zeros(3, 20, 20, 20))
    field[0] = 3
    write_displacement(tmp_path / "warp.nii.gz", field)
    return tmp_path / "warp.nii.gz"


def test_points_travel_opposite_to_images(shift, tmp_path):
    labels = np.zeros((20, 20, 20), np.int32)
    labels[13, 10, 10] = 614454277
    (tmp_path / "p.csv").write_text("name;X;Y;Z\n007;10;10,0;10\n")
    out = apply(tmp_path, warp=shift, label=save_nifti(tmp_path / "a.nii", labels), points=tmp_path / "p.csv")
    assert nib.load(out / "label/a.nii.gz").dataobj[10, 10, 10] == 614454277
    assert (out / "points/p.csv").read_text() == "name;X;Y;Z\n007;13,0000;10,0000;10,0000\n"


def test_points_outside_the_field_are_refused(shift, tmp_path):
    (tmp_path / "p.csv").write_text("x,y,z\n-10,-10,10\n")
    with pytest.raises(InputError, match="outside the field"):
        apply(tmp_path / "ras", warp=shift, points=tmp_path / "p.csv")
    assert read_points(
        apply(tmp_path, warp=shift, points=tmp_path / "p.csv", coordinates="lps") / "points/p.csv"
    ).tolist() == [[-13, -10, 10]]


def test_nan_does_not_become_an_extreme_value_and_z_is_not_guessed(shift, tmp_path):
    statistic = np.full((20, 20, 20), np.nan)
    statistic[13, 10, 10] = -6
    (tmp_path / "p.csv").write_text("x,y,z (mm)\n10,10,10\n")
    with pytest.raises(InputError, match="x, y, z"):
        apply(tmp_path, warp=shift, image=save_nifti(tmp_path / "t.nii", statistic), points=tmp_path / "p.csv")
    assert nib.load(tmp_path / "out/image/t.nii.gz").get_fdata().sum() == pytest.approx(-6, abs=1e-3)


def test_meshes_move_in_scanner_space(shift, tmp_path):
    vertices, faces = 4 * icosphere(1).vertices, icosphere(1).faces
    volume = {"head": [2, 0, 20], "valid": "1", "filename": "orig.mgz", "volume": [256] * 3, "voxelsize": [1] * 3}
    volume |= {"xras": [-1, 0, 0], "yras": [0, 0, -1], "zras": [0, 1, 0], "cras": [10, 9, 8]}
    nib.freesurfer.write_geometry(tmp_path / "lh.white", vertices, faces, volume_info=volume)
    moved, _, header = nib.freesurfer.read_geometry(
        apply(tmp_path, warp=shift, mesh=tmp_path / "lh.white") / "mesh/lh.white", True
    )
    np.testing.assert_allclose(moved + header["cras"], vertices + np.array([13, 9, 8]), atol=1e-4)
    gifti = (
        apply(tmp_path / "gifti", warp=shift, mesh=save_mesh(tmp_path / "a.surf.gii", vertices + 10, faces))
        / "mesh/a.surf.gii"
    )
    np.testing.assert_allclose(nib.load(gifti).agg_data("pointset"), vertices + np.array([13, 10, 10]), atol=1e-4)


@pytest.mark.parametrize("invert", [False, True])
def test_a_field_with_an_affine_file_acts_as_itk_composes_them(tmp_path, invert):
    affine = itk.AffineTransform[itk.D, 3].New()
    affine.SetCenter([-8, -9, 10])
    affine.Rotate3D([1, 2, 3], 0.2)
    affine.Scale([1.1, 0.9, 1])
    affine.Translate([1, -2, 0.5])
    itk.transformwrite([affine], str(tmp_path / "affine.mat"))
    field = MetaTensor(smooth_field((20, 20, 20), 2)[0])
    write_displacement(tmp_path / "warp.nii.gz", field)

    def warp(point):
        return point + LPS * [
            ndimage.map_coordinates(part, (LPS * point)[:, None], order=1)[0] for part in field.numpy()
        ]

    start = LPS * [9.0, 11.0, 8.0]
    if invert:
        expected = LPS * warp(np.array(affine.GetInverseTransform().TransformPoint(start.tolist())))
    else:
        expected = LPS * affine.TransformPoint(warp(start).tolist())

    (tmp_path / "p.csv").write_text("x,y,z\n9,11,8\n")
    ramp = save_nifti(tmp_path / "ramp.nii", np.indices((20, 20, 20))[1].astype(np.float32))
    files = {"warp": tmp_path / "warp.nii.gz", "affine": tmp_path / "affine.mat", "points": tmp_path / "p.csv"}
    out = apply(tmp_path, **files, invert_affine=invert, image=ramp, reference=ramp)
    np.testing.assert_allclose(read_points(out / "points/p.csv")[0], expected, atol=1e-3)
    assert nib.load(out / "image/ramp.nii.gz").dataobj[9, 11, 8] == pytest.approx(expected[1], abs=1e-3)


def test_a_field_that_itk_wrote_is_applied_as_itk_applies_it(tmp_path):
    moving = itk.imread(save_nifti(tmp_path / "moving.nii", torch.rand(14, 15, 16).numpy(), random_affine(1)))
    vectors = smooth_field((16, 15, 14), 3)[0].movedim(0, -1).contiguous().numpy()
    field = itk.image_from_array(vectors, ttype=itk.Image[itk.Vector[itk.F, 3], 3])
    field.CopyInformation(moving)
    itk.imwrite(field, tmp_path / "1Warp.nii.gz")
    reader = itk.ImageFileReader[itk.Image[itk.Vector[itk.F, 3], 3]].New(FileName=str(tmp_path / "1Warp.nii.gz"))
    expected = itk.warp_image_filter(moving, displacement_field=reader.GetOutput(), output_parameters_from_image=moving)
    out = apply(tmp_path, warp=tmp_path / "1Warp.nii.gz", image=tmp_path / "moving.nii")
    np.testing.assert_allclose(
        nib.load(out / "image/moving.nii.gz").dataobj, itk.array_from_image(expected).T, atol=1e-3
    )
