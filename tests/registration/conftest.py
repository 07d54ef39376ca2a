import nibabel as nib
import numpy as np
import pytest
from nilearn.datasets import struct
from scipy import ndimage

from benchmarks.generated_cases import Image


@pytest.fixture(scope="session")
def head():
    """A label map at 3 mm with FreeSurfer's ids: the MNI brain inside fluid, bone and scalp, and two eyes."""
    files = struct.MNI152_FILE_PATH, struct.GM_MNI152_FILE_PATH, struct.WM_MNI152_FILE_PATH
    images = [nib.load(path).slicer[::3, ::3, ::3] for path in files]
    t1, grey, white = (np.pad(image.get_fdata() / image.get_fdata().max(), 4) for image in images)
    affine = images[0].affine @ nib.affines.from_matvec(np.eye(3), [-4] * 3)
    labels = np.array([4, 3, 2])[np.argmax([1 - grey - white, grey, white], 0)] * (t1 > 0)
    depth = ndimage.distance_transform_edt(t1 == 0)
    for label, reach in ((24, 1), (509, 3), (507, 5)):
        labels[(labels == 0) & (depth <= reach)] = label
    points = nib.affines.apply_affine(affine, np.moveaxis(np.indices(labels.shape), 0, -1))
    for side in (-1, 1):
        labels[np.linalg.norm(points - (32 * side, 58, -38), axis=-1) < 13] = 24
    return Image(labels.astype(np.float32), affine)
