from pathlib import Path

import pytest
import torch

from monai_surfreg.cohorts.demo_scans import write_demo_scans
from monai_surfreg.cohorts.demo_surfaces import write_demo_surfaces


def pytest_addoption(parser):
    parser.addoption(
        "--real-data", type=Path, metavar="DIR", help="folder of reference data; turns on the real_data tests"
    )


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.real_data)
        if item.get_closest_marker("real_data") and not config.getoption("--real-data"):
            item.add_marker(pytest.mark.skip(reason="needs --real-data DIR"))
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data(request):
    return request.config.getoption("--real-data").resolve()


@pytest.fixture(scope="session")
def demo_scans(tmp_path_factory):
    """The demo cohort at 8 mm: 20 x 24 x 20 voxels."""
    return write_demo_scans(tmp_path_factory.mktemp("scans"), spacing=8).parent


@pytest.fixture(scope="session")
def demo_surfaces(tmp_path_factory):
    return write_demo_surfaces(tmp_path_factory.mktemp("surfaces")).parent
