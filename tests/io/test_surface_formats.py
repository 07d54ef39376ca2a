import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import list_data_collate

from monai_surfreg.data import write_surface
from monai_surfreg.errors import InputError
from monai_surfreg.geometry.sphere.icosphere import icosphere
from monai_surfreg.transforms import (
    ExtractIcospherePatches,
    LoadSurface,
    MergeIcospherePatches,
    ResampleSphere,
    SaveSurface,
)
from tests.helpers import irregular_sphere, save_mesh

IDS = np.array([0, 7, 30], np.int32)[np.digitize(icosphere(2).vertices[:, 2], [-0.3, 0.4])]
TABLE = {0: ("???", (1, 1, 1, 0)), 7: ("V1", (1, 0, 0.5, 1)), 30: ("área 4", (0, 0.25, 1, 1))}


def save_gifti(path, values, intent="none", table=None, meta=None):
    image = nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(values, intent, meta=meta)])
    for key, (name, colour) in (table or {}).items():
        image.labeltable.labels.append(label := nib.gifti.GiftiLabel(key, *colour))
        label.label = name
    nib.save(image, path)
    return path


def save_cifti(path, *tables):
    cortex = nib.cifti2.BrainModelAxis.from_mask(np.ones(len(IDS)), "cortex_left")
    maps = nib.cifti2.LabelAxis([str(index) for index in range(len(tables))], tables)
    nib.save(nib.Cifti2Image(np.float32([IDS] * len(tables)), (maps, cortex)), path)
    return path


def table_in(path):
    return {label.key: (label.label, label.rgba) for label in nib.load(path).labeltable.labels}


def test_label_ids_are_never_interpolated(tmp_path):
    nib.save(nib.MGHImage(IDS[:, None, None], np.eye(4)), tmp_path / "a.mgz")
    for path in (
        save_gifti(tmp_path / "whole.gii", IDS),
        save_gifti(tmp_path / "named.label.gii", np.float32(IDS)),
        save_gifti(tmp_path / "table.gii", np.float32(IDS), table=TABLE),
        tmp_path / "a.mgz",
    ):
        assert ResampleSphere("ico3")(LoadSurface("ico2")(path)).unique().tolist() == [0, 7, 30]
    depth = save_gifti(tmp_path / "depth.gii", IDS, "shape")
    assert LoadSurface("ico2")(depth).is_floating_point()
    with pytest.raises(InputError, match="holds labels"):
        LoadSurface("ico2")([depth, tmp_path / "whole.gii"])
    with pytest.raises(InputError, match="fractions"):
        LoadSurface("ico2")(save_gifti(tmp_path / "soft.label.gii", np.float32(IDS / 4), "label"))


def test_names_and_colours_survive_resampling_and_batching(tmp_path):
    sources = save_gifti(tmp_path / "a.gii", IDS, "label", TABLE), save_cifti(tmp_path / "a.dlabel.nii", TABLE)
    batch = list_data_collate([ResampleSphere("ico3")(LoadSurface("ico2", "left")(path)) for path in sources])
    for index in range(2):
        SaveSurface(tmp_path)(batch[index], f"{index}.label.gii")
        assert table_in(tmp_path / f"{index}.label.gii") == TABLE


def test_maps_that_name_an_id_differently_do_not_share_a_table(tmp_path):
    labels = LoadSurface("ico2", "left")(save_cifti(tmp_path / "a.dlabel.nii", TABLE, TABLE | {7: TABLE[30]}))
    with pytest.raises(InputError, match="same ids differently"):
        SaveSurface(tmp_path)(labels)


@pytest.mark.parametrize(("first", "ids"), [("unknown", [0, 0, 1, 2]), ("cuneus", [0, 1, 2, 3])])
def test_unlabelled_vertices_of_an_annotation_are_background(tmp_path, first, ids):
    rows, names = np.arange(162) % 4 - 1, [first, "insula", "lingual"]
    colours = np.array([[25, 5, 25, 0], [255, 0, 51, 0], [9, 9, 9, 0]])
    nib.freesurfer.write_annot(tmp_path / "lh.a.annot", rows, colours, names)
    labels = SaveSurface(tmp_path)(LoadSurface("ico2")(tmp_path / "lh.a.annot"))
    np.testing.assert_array_equal(labels[0], np.array(ids)[rows + 1])
    table = table_in(tmp_path / "surface.label.gii")
    assert [table[key][0] for key in ids[1:]] == names
    assert table[ids[2]][1] == (1, 0, 0.2, 1)


def test_labels_on_the_border_of_patches_get_the_majority():
    patches = torch.tensor([5, 40, 600])[torch.randint(3, (80, 1))].expand(1, -1, 6)
    vertex_of = ExtractIcospherePatches(1)(torch.arange(162)[None])
    for vertex, label in enumerate(MergeIcospherePatches()(patches)[0]):
        votes = patches[vertex_of == vertex]
        assert (votes == label).sum() == votes.bincount().max()


def test_the_side_that_a_file_declares_is_used_or_refused(tmp_path):
    write_surface(tmp_path / "file.gii", torch.ones(1, 162), hemisphere="right")
    save_gifti(tmp_path / "array.gii", np.ones(162, np.float32), meta={"AnatomicalStructurePrimary": "CortexRight"})
    plain = save_gifti(tmp_path / "plain.gii", np.ones(162, np.float32))
    for path in (tmp_path / "file.gii", tmp_path / "array.gii"):
        assert LoadSurface("ico2")(path).meta["hemisphere"] == "right"
        for source, mask in ((path, None), (plain, path)):
            with pytest.raises(InputError, match=f"{path.name} is a right hemisphere"):
                LoadSurface("ico2", "left", mask)(source)


def save_label(path, vertices):
    rows = [f"{index} {x:.3f} {y:.3f} {z:.3f} 0" for index, (x, y, z) in enumerate(70 * vertices) if x < 50]
    path.write_text("\n".join(["#!ascii label", str(len(rows)), *rows]))
    return path


def test_a_freesurfer_label_must_belong_to_the_mesh(tmp_path):
    vertices, faces = irregular_sphere(2562)
    sphere = save_mesh(tmp_path / "sphere.gii", vertices, faces)
    path = save_gifti(tmp_path / "a.gii", np.ones(2562, np.float32))
    masked = LoadSurface(sphere, mask=save_label(tmp_path / "own.label", vertices))(path)
    np.testing.assert_array_equal(masked[0].isfinite(), 70 * vertices[:, 0] < 50)
    coarser, finer, other_person = icosphere(3).vertices, icosphere(5).vertices, irregular_sphere(2500, 1)[0]
    for mesh, labelled in (("ico4", coarser), ("ico4", finer), (sphere, other_person)):
        with pytest.raises(InputError, match="label of another mesh"):
            LoadSurface(mesh, mask=save_label(tmp_path / "other.label", labelled))(path)


def test_a_real_annotation_has_nibabels_ids_and_names(real_data, tmp_path):
    path = real_data / "surface_formats/fsaverage5/lh.aparc.annot"
    ids, _, names = nib.freesurfer.read_annot(path)
    np.testing.assert_array_equal(SaveSurface(tmp_path)(LoadSurface("ico5")(path))[0], ids.clip(min=0))
    assert [name.encode() for name, _ in table_in(tmp_path / "surface.label.gii").values()] == names
