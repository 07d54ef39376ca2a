import configparser
import importlib
import pkgutil
import subprocess
import sys

from monai.bundle import ComponentLocator, ConfigParser

import monai_surfreg
from monai_surfreg.jobs.options import OPTIONS
from tests.helpers import BUNDLES, ROOT

MODULES = list(pkgutil.walk_packages(monai_surfreg.__path__, "monai_surfreg."))


def test_no_name_of_ours_shadows_one_of_monais():
    for module in MODULES:
        importlib.import_module(module.name)
    locator = ComponentLocator()
    table = locator._find_classes_or_functions(locator._find_module_names())
    owners = {
        name: {module.split(".")[0] for module in modules}
        for name, modules in table.items()
        if not name.startswith("_")
    }
    assert [name for name, packages in owners.items() if {"monai", "monai_surfreg"} <= packages] == []


def test_every_subpackage_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert {module.name for module in MODULES if module.ispkg} <= set(setup["options"]["packages"].split())


def test_nifti_needs_no_itk(demo_scans):
    script = "import sys; sys.modules['SimpleITK'] = None; import monai_surfreg.launch, monai_surfreg.data as d"
    script += "; print(d.read_volume(sys.argv[1]).ndim)"
    assert (
        subprocess.check_output([sys.executable, "-c", script, demo_scans / "images/demo00.nii.gz"], text=True) == "4\n"
    )


def test_every_option_of_every_config_is_checked():
    plain = {
        name
        for path in BUNDLES.glob("*/*.json")
        for name, value in ConfigParser.load_config_file(path).items()
        if path.name != "metadata.json"
        and not isinstance(value, dict | list)
        and "::" not in name
        and str(value)[0] not in "$@"
    }
    assert plain - {"bundle_root"} == set(OPTIONS)
