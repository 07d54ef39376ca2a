"""Pairs with a known answer, of the kinds that users bring. They are made with SciPy alone, not with our geometry."""

from typing import NamedTuple

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

FLUID, WHITE, BONE = (4, 5, 14, 15, 24, 43, 44, 72), (2, 7, 16, 28, 41, 46, 60), (509, 514, 515, 516)
DEEP_STRUCTURES = (4, 10, 11, 12, 13, 14, 15, 16, 17, 18, 43, 49, 50, 51, 52, 53, 54)
# Fluid, grey matter, white matter, bone and other tissue.
CONTRASTS = {
    "t1": (0.15, 0.55, 0.8, 0.1, 0.7),
    "t2": (1.0, 0.55, 0.35, 0.08, 0.4),
    "flair": (0.1, 0.75, 0.55, 0.1, 0.5),
    "ct": (0.42, 0.44, 0.43, 1.0, 0.41),
    "pet": (0.08, 1.0, 0.35, 0.05, 0.12),
}


class Image(NamedTuple):
    """Values, and their affine to RAS millimetres."""

    values: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self):
        """Millimetres between voxels."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def indices_of(self, points):
        """``(N, 3)`` world points in voxels."""
        return apply_affine(np.linalg.inv(self.affine), points)

    def contains(self, points):
        """Which world points lie in the field of view."""
        return ((self.indices_of(points) >= 0) & (self.indices_of(points) <= np.array(self.values.shape) - 1)).all(1)


class Case(NamedTuple):
    """Two scans, points that match, and the mean error in millimetres up to which a result is right."""

    moving: Image
    fixed: Image
    moving_points: np.ndarray | None = None  # None: the scans are unrelated, and must be refused
    fixed_points: np.ndarray | None = None
    limit: float = 0.0
    note: str = ""


def load(path, step=1):
    image = nib.load(path).slicer[::step, ::step, ::step]
    return Image(image.get_fdata(dtype=np.float32), image.affine)


def paint(labels, random, contrast, stripped):
    """A scan of a label map with FreeSurfer's ids, in one of ``CONTRASTS`` or in a random one."""
    ids = np.arange(600)
    tissue = np.select([np.isin(ids, group) for group in (FLUID, WHITE, BONE)] + [ids > 500], [0, 2, 3, 4], 1)
    means = np.array(CONTRASTS.get(contrast, random.permutation(5) / 5 + random.uniform(0.1, 0.2, 5)))[tissue]
    means *= (
        1 + random.normal(0, 0.15 if contrast == "random" else 0.02, 600) + random.normal(0, 0.1, 600) * (ids > 500)
    )
    index = labels.values.astype(int)
    values = ndimage.gaussian_filter(
        np.abs(means[index]) * (index > 0), (3 if contrast == "pet" else 1) / labels.spacing
    )
    if contrast != "ct":
        values *= np.exp(ndimage.zoom(random.normal(0, 0.1, (3, 3, 3)), np.divide(values.shape, 3), order=1))
    values = np.abs(values + random.normal(0, 0.004 if contrast == "ct" else random.uniform(0.005, 0.04), values.shape))
    brain = ndimage.binary_dilation((index > 0) & (index < 500) & (index != 24))
    return Image((values * brain if stripped else values).astype(np.float32), labels.affine)


def recolour(image, random):
    """The intensities through a random curve, which need not rise."""
    low, high = np.percentile(image.values, (1, 99.5))
    curve = np.r_[0, random.permutation([0.3, 0.55, 0.8, 1.0])]
    return Image(np.interp(image.values, np.linspace(low, high, 5), curve).astype(np.float32), image.affine)


def crop(image, random, keep):
    """The share ``keep`` of the anatomy's length, along one long axis."""
    occupied = np.argwhere(image.values > image.values.mean())
    first, last = np.percentile(occupied, (0.5, 99.5), axis=0)
    axis = random.choice(np.flatnonzero(last - first > 30))
    length = keep * (last - first)[axis]
    start = int(random.uniform(first[axis], last[axis] - length))
    values = np.take(image.values, range(start, start + int(length)), axis)
    return Image(values, image.affine @ from_matvec(np.eye(3), start * np.eye(3)[axis]))


def rescan(image, random, bend_mm=0.0):
    """The anatomy on a tilted grid, perhaps with thick slices and bent; and the map from new points to the old."""
    turn = Rotation.from_rotvec(random.normal(0, 6, 3), degrees=True).as_matrix()
    spacing = np.maximum(image.spacing * random.uniform(1, 1.3), np.median(image.spacing))
    spacing[2] = max(spacing[2], random.choice([1, 1, 2.5]) * spacing[0])
    shape = np.maximum(image.values.shape * image.spacing / spacing, 2).astype(int)
    steps = turn @ image.affine[:3, :3] / image.spacing * spacing
    affine = from_matvec(steps, apply_affine(image.affine, np.array(image.values.shape) / 2) - steps @ shape / 2)
    waves, phases = random.normal(0, 0.03, (3, 12)), random.uniform(0, 6.3, 12)
    amplitudes = random.normal(0, bend_mm / 18**0.5, (12, 3))

    def source(points):
        return points + np.sin(points @ waves + phases) @ amplitudes if bend_mm else points

    points = source(apply_affine(affine, np.indices(shape, np.float32).reshape(3, -1).T))
    smoothed = ndimage.gaussian_filter(image.values, 0.4 * np.sqrt(np.maximum((spacing / image.spacing) ** 2 - 1, 0)))
    values = ndimage.map_coordinates(smoothed, image.indices_of(points).T, order=1, cval=image.values.min())
    return Image(values.reshape(shape), affine), source


def disturb(case, random, may_crop=True, may_scale=True):
    """Crop a scan, turn, scale and shift the moving header, and perhaps swap the two."""
    moving, fixed, moving_points, fixed_points, limit, note = case
    if may_crop and random.random() < 0.45:
        keep = random.uniform(0.3, 0.75)
        moving, fixed = (
            (crop(moving, random, keep), fixed) if random.random() < 0.5 else (moving, crop(fixed, random, keep))
        )
        note += f" crop {keep:.2f}"
    turn = [
        Rotation.from_rotvec(random.normal(0, 8, 3), degrees=True),
        Rotation.create_group("O")[random.integers(24)],
        Rotation.random(random_state=random),
    ][random.choice(3, p=(0.4, 0.25, 0.35))]
    scale = (
        np.exp(random.uniform(-0.2, 0.2) + random.normal(0, 0.03, 3))
        if may_scale and random.random() < 0.3
        else np.ones(3)
    )
    motion = from_matvec(turn.as_matrix() * scale, random.normal(0, 15 * moving.spacing.min(), 3))
    note += f" turn {np.degrees(turn.magnitude()):.0f} scale {scale.mean():.2f}"
    turned = Image(moving.values, motion @ moving.affine)
    if moving_points is None:
        return Case(turned, fixed, note=note)
    seen = moving.contains(moving_points) & fixed.contains(fixed_points)
    moving_points, fixed_points = apply_affine(motion, moving_points[seen]), fixed_points[seen]
    if random.random() < 0.5:
        return Case(fixed, turned, fixed_points, moving_points, limit, f"{note} swapped")
    return Case(turned, fixed, moving_points, fixed_points, limit, note)


def _rescanned_case(moving, fixed, region, random, limit, note, bend_mm=0.0):
    moving, source = rescan(moving, random, bend_mm)
    points = apply_affine(moving.affine, random.uniform(0, 1, (20_000, 3)) * moving.values.shape)
    points = points[ndimage.map_coordinates(region, fixed.indices_of(source(points)).T, order=0)][:400]
    return disturb(Case(moving, fixed, points, source(points), limit, note), random)


def copy_of(scan, random):
    """A scan, and a second one of the same anatomy, in another contrast half of the time."""
    is_recoloured = random.random() < 0.5
    limit = min(2.0, 1.5 * np.median(scan.spacing))
    moving = recolour(scan, random) if is_recoloured else scan
    return _rescanned_case(
        moving, scan, scan.values > scan.values.mean(), random, limit, "recoloured" if is_recoloured else ""
    )


def _two_scans(maps, random, contrasts):
    names = random.choice(contrasts, 2)
    stripped = [random.random() < 0.3 and name != "ct" for name in names]
    if "ct" in names:  # without the skull, a CT has nothing in common with the other
        stripped = [False, False]
    note = " to ".join(f"{name}{' stripped' if bare else ''}" for name, bare in zip(names, stripped, strict=True))
    return *(paint(*arguments) for arguments in zip(maps, [random] * 2, names, stripped, strict=True)), note


def one_head(labels, random, bend_mm=0.0):
    """Two contrasts of one label map, each with or without its skull; the moving one bent by ``bend_mm``."""
    contrasts = ["t1", "t2", "flair", "random", "random"] + ([] if bend_mm else ["ct", "pet"])
    moving, fixed, note = _two_scans([labels] * 2, random, contrasts)
    brain = (labels.values > 0) & (labels.values < 500) & (labels.values != 24)
    return _rescanned_case(moving, fixed, brain, random, 3.0 if "pet" in note else 2.0, note, bend_mm)


def two_heads(maps, random):
    """Two people. The points are the centres of their deep structures, so neither scan is cropped."""
    moving, fixed, note = _two_scans(maps, random, ["t1", "t1", "t2", "flair", "random"])
    centres = [
        apply_affine(labels.affine, ndimage.center_of_mass(labels.values > 0, labels.values, DEEP_STRUCTURES))
        for labels in maps
    ]
    return disturb(Case(moving, fixed, *centres, 4.0, note), random, may_crop=False)
