import numpy as np
import pytest

from monai_surfreg.errors import InputError
from monai_surfreg.io.points import move_points, read_points

FCSV = (
    "# Markups fiducial file version = 5.6\n# CoordinateSystem = {}\n# columns = id,x,y,z,label\n1,{},2.5,3.5,AC,2,0\n"
)


def moved_right(tmp_path, name, text, **options):
    (tmp_path / name).write_bytes(text.encode())
    move_points(tmp_path / name, tmp_path / "out", lambda points: points + np.array([1, 0, 0]), **options)
    return (tmp_path / "out").read_bytes().decode()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (",x,y,z\nAC,1,2,3\n", ",x,y,z\nAC,2.0000,2.0000,3.0000\n"),
        ("Site Name\tX\tY\tZ\t\n-a\t1\t2\t3\tb\n", "Site Name\tX\tY\tZ\t\n-a\t2.0000\t2.0000\t3.0000\tb\n"),
        (
            '\ufeffMy sites\r\n\r\nx;y;z;Note\r\n1,5;2;3;"a;\nb"\r\n;;\r\n',
            '\ufeffMy sites\r\n\r\nx;y;z;Note\r\n2,5000;2,0000;3,0000;"a;\nb"\r\n;;\r\n',
        ),
    ],
)
def test_only_the_coordinates_change(tmp_path, given, expected):
    assert moved_right(tmp_path, "a.csv", given) == expected


@pytest.mark.parametrize(("system", "sign"), [("LPS", -1), ("1", -1), ("RAS", 1), ("0", 1)])
def test_slicers_files_are_read_in_the_coordinates_that_they_declare(tmp_path, system, sign):
    moved = moved_right(tmp_path, "a.fcsv", FCSV.format(system, 10))
    assert moved == FCSV.format(system, f"{10 + sign}.0000").replace(".5,", ".5000,")
    assert read_points(tmp_path / "a.fcsv").tolist() == [[10 * sign, 2.5 * sign, 3.5]]


def test_a_column_can_declare_the_coordinates(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,Coordinate system\n1,2,LPS\n")
    assert read_points(tmp_path / "a.csv", is_flat=True).tolist() == [[-1, -2, 0]]


def test_other_or_contradicted_coordinates_are_refused(tmp_path):
    with pytest.raises(InputError, match="declares the coordinates ijk"):
        moved_right(tmp_path, "a.fcsv", FCSV.format("IJK", 10))
    with pytest.raises(InputError, match="declares RAS"):
        moved_right(tmp_path, "a.fcsv", FCSV.format("RAS", 10), coordinates="lps")
