import base64
import struct

import nibabel as nib
import numpy as np
import pytest

from monai_surfreg.errors import InputError
from monai_surfreg.geometry.sphere.icosphere import icosphere
from monai_surfreg.geometry.volume.grids import affine_matrix
from monai_surfreg.io.meshes import move_mesh, read_mesh
from tests.helpers import save_mesh

VERTICES, FACES = 40 * icosphere(1).vertices, icosphere(1).faces
CENTRE = np.array([5, -8, 12])


def double(points):
    """Unlike a shift, this shows in which space it was applied."""
    return 2 * points


def write_gifti(path, encoding, order, real, endian):
    """By the standard, since nibabel writes few of its variants."""
    arrays, external = "", b""
    for values, intent, kind in ((VERTICES, "POINTSET", real), (FACES, "TRIANGLE", "int32")):
        flat = values.astype(np.dtype(kind).newbyteorder(endian[0])).ravel("C" if order == "Row" else "F")
        inline = {"ASCII": " ".join(map(str, flat)), "Base64Binary": base64.b64encode(flat.tobytes()).decode()}
        attributes = {"Intent": f"NIFTI_INTENT_{intent}", "DataType": f"NIFTI_TYPE_{kind.upper()}"}
        attributes |= {"ArrayIndexingOrder": f"{order}MajorOrder", "Dimensionality": 2, "Dim0": len(values), "Dim1": 3}
        attributes |= {"Encoding": encoding, "Endian": f"{endian}Endian"}
        if encoding not in inline:
            attributes |= {"ExternalFileName": "a.dat", "ExternalFileOffset": len(external)}
        text = " ".join(f'{key}="{value}"' for key, value in attributes.items())
        arrays += f"<DataArray {text}><Data>{inline.get(encoding, '')}</Data></DataArray>"
        external += flat.tobytes()
    path.write_text(f'<?xml version="1.0"?><GIFTI Version="1.0" NumberOfDataArrays="2">{arrays}</GIFTI>')
    path.with_name("a.dat").write_bytes(external)
    return path


@pytest.mark.parametrize("encoding", ["ASCII", "Base64Binary", "ExternalFileBinary"])
@pytest.mark.parametrize("layout", [("Row", "float64", "Little"), ("Column", "float32", "Big")], ids=str)
def test_a_gifti_mesh_of_any_layout_moves_and_keeps_its_encoding(tmp_path, encoding, layout):
    move_mesh(write_gifti(tmp_path / "a.surf.gii", encoding, *layout), tmp_path / "out/a.surf.gii", double)
    vertices, faces = nib.load(tmp_path / "out/a.surf.gii").agg_data()
    np.testing.assert_allclose(vertices, 2 * VERTICES, atol=1e-4)
    np.testing.assert_array_equal(faces, FACES)
    expected = encoding.replace("ExternalFile", "GZipBase64")
    assert (tmp_path / "out/a.surf.gii").read_text().count(f'Encoding="{expected}"') == 2


def test_a_gifti_mesh_is_placed_by_its_matrix_to_the_scanner(tmp_path):
    image = nib.load(save_mesh(tmp_path / "a.gii", VERTICES, FACES))
    image.darrays[0].coordsys = nib.gifti.GiftiCoordSystem(0, 1, affine_matrix(1, CENTRE))
    nib.save(image, tmp_path / "a.gii")
    move_mesh(tmp_path / "a.gii", tmp_path / "b.gii", double)
    np.testing.assert_allclose(read_mesh(tmp_path / "b.gii")[0] + CENTRE, 2 * (VERTICES + CENTRE), atol=1e-4)


@pytest.mark.filterwarnings("ignore:Unknown extension code")
@pytest.mark.parametrize("in_scanner", [0, 1])
def test_a_freesurfer_mesh_moves_in_the_space_that_it_declares_and_keeps_its_tags(tmp_path, in_scanner):
    volume = {"head": [2, in_scanner, 20], "valid": "1", "filename": "orig.mgz", "volume": [256] * 3, "cras": CENTRE}
    volume |= {"voxelsize": [1] * 3, "xras": [-1, 0, 0], "yras": [0, 0, -1], "zras": [0, 1, 0]}
    source, target = tmp_path / "lh.white", tmp_path / "lh.moved"
    nib.freesurfer.write_geometry(source, VERTICES, FACES, volume_info=volume)
    source.write_bytes(source.read_bytes() + struct.pack(">iq", 3, 10) + b"recon-all\0")
    move_mesh(source, target, double)
    offset = 0 if in_scanner else CENTRE
    np.testing.assert_allclose(nib.freesurfer.read_geometry(target)[0] + offset, 2 * (VERTICES + offset), atol=1e-4)
    assert target.read_bytes()[-500:] == source.read_bytes()[-500:]


def test_a_curvature_file_is_no_mesh(tmp_path):
    nib.freesurfer.write_morph_data(tmp_path / "lh.curv", VERTICES[:, 0])
    with pytest.raises(InputError, match="holds no mesh"):
        read_mesh(tmp_path / "lh.curv")
