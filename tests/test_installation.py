"""The package as a user gets it, in a clean environment and another folder."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.helpers import ROOT


def output_of(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    output_of(sys.executable, "-m", "venv", folder, cwd=folder)
    output_of(folder / "bin/pip", "install", "--no-compile", f"torch=={version('torch').split('+')[0]}", cwd=folder)
    yield folder / "bin/python"
    shutil.rmtree(folder)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_both_demos(source, python, tmp_path):
    def run(*arguments):
        return output_of(python, *arguments, cwd=tmp_path)

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("-m", "pip", "wheel", "--no-deps", requirement)
        (requirement,) = tmp_path.glob("*.whl")
    run("-m", "pip", "uninstall", "--yes", "monai_surfreg")
    run("-m", "pip", "install", "--no-compile", requirement)
    for name, short in (("symtrans", ["--iterations", 2, "--spacing", 8]), ("sit", ["--epochs", 1])):
        bundle = Path(run("-m", "monai_surfreg", "path", name))
        assert bundle.is_relative_to(python.parents[1])
        assert (bundle.parents[1] / "py.typed").exists()
        assert {path.name for path in bundle.iterdir()} == {path.name for path in (ROOT / "bundles" / name).iterdir()}
        training = ["--config_file", bundle / "train.json", "--output_dir", name, "--budget::validations", 1, *short]
        printed = run("-m", "monai.bundle", "run", "training", *training).splitlines()[-1].split()
        run(*printed[1:], "--output_dir", f"{name}/scores")
        assert json.loads((tmp_path / name / "scores/summary.json").read_text())["failed"] == 0
