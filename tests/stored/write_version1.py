"""Write ``version1.zip``: what users of format version 1 have stored, and the results that it gave them.

Run this with the package of commit 04194ab installed. Everything is trained briefly on the demo cohorts.
"""

import csv
import json
import os
import shutil
import tempfile
from pathlib import Path

import monai.bundle
import nibabel as nib
import torch

from monai_surfreg import register
from monai_surfreg.bundles import bundle_path
from monai_surfreg.checkpoint import load_model
from monai_surfreg.data.demo_scans import write_demo_scans
from monai_surfreg.data.demo_surfaces import write_demo_surfaces
from monai_surfreg.packing import pack_model

SHARED = {"device": "cpu", "precision": "float32", "budget::validations": 2}
SYMTRANS = {"conv_widths": [4, 4], "widths": [8, 8], "depths": [1, 1], "decoder_depths": [1]}
SYMTRANS |= {"num_heads": [2, 2], "reductions": [2, 2]}
PYRAMID = {"widths": [16, 16], "depths": [0, 1], "reductions": [4, 2]}
RUNS = {
    "symtrans": {"stages": "network"} | {f"network::{name}": value for name, value in SYMTRANS.items()},
    "pyramid": {"architecture": "pyramid"} | {f"network::{name}": value for name, value in PYRAMID.items()},
}


def run(config, **options):
    monai.bundle.run(config_file=f"{bundle_path(config.split('/')[0]).parent / config}.json", **options)


def store_rounded(source, target):
    """Large tensors are rounded to a few levels, so that they compress."""
    model = load_model(source)
    for values in [*model.network.state_dict().values(), *model.preprocessing.values()]:
        if isinstance(values, torch.Tensor) and values.numel() > 5000:
            step = 2 ** values.nan_to_num().std().log2().round()
            values.div_(step).round_().mul_(step).add_(0.0)
    model.save(target)


def write_registration(expected):
    write_demo_scans("scans", spacing=8)
    for name, options in RUNS.items():
        options = SHARED | options | {"dataset_dir": "scans"}
        run("symtrans/train", output_dir=name, iterations=60, **options)
        Path("stored", name).mkdir(parents=True)
        for file in ("model.pt", "last.pt", "history.csv"):
            shutil.copy(Path(name, file), Path("stored", name))
        settings = Path(name, "surfreg_options.json").read_text().replace(str(Path("scans").resolve()), "SCANS")
        Path("stored", name, "surfreg_options.json").write_text(settings)
        run("symtrans/train", output_dir=name, iterations=64, resume=True, **options)
        expected[f"{name} resumed"] = load_model(f"{name}/last.pt").network.state_dict()
    Path("slices").mkdir()
    for path in Path("scans/images").iterdir():
        nib.save(nib.load(path).slicer[:, :, 10:11], Path("slices", path.name))
    options = {"architecture": "voxelmorph", "stages": "network", "iterations": 100, "dataset_dir": "slices"}
    run("symtrans/train", output_dir="voxelmorph", **options, **SHARED)
    store_rounded("voxelmorph/model.pt", "stored/voxelmorph/model.pt")
    for name, folder in {"symtrans": "scans/images", "pyramid": "scans/images", "voxelmorph": "slices"}.items():
        files = [f"{folder}/demo2{n}.nii.gz" for n in range(2)]
        options = {"checkpoint": f"stored/{name}/model.pt", "device": "cpu", "precision": "float32"}
        expected[name] = register(*files, stages="network", **options).warp.as_tensor()
    labels = {f"{role}_label": f"scans/labels/demo2{n}.nii.gz" for n, role in enumerate(("moving", "fixed"))}
    files = [f"scans/images/demo2{n}.nii.gz" for n in range(2)]
    result = register(*files, checkpoint="stored/pyramid/model.pt", output_dir="registered", **labels)
    expected["pyramid dice"] = result.scores["dice"]
    for file in ("warp.nii.gz", "warped_label.nii.gz"):
        shutil.copy(Path("registered", file), "stored")
    pack_model("stored/pyramid/model.pt", "stored/packed_pyramid")
    Path("stored/packed_pyramid/models/model.pt").unlink()  # a copy, which the tests put back


def write_surfaces(expected):
    write_demo_surfaces("surfaces")
    options = SHARED | {"dataset_dir": "surfaces", "epochs": 6, "patch_level": 1, "normalization": "channel"}
    run(
        "sit/train",
        output_dir="sit",
        **options,
        learning_rate=0.002,
        **{"network::depth": 1, "network::position_std": 1},
    )
    run("sit/pretrain", output_dir="masked_patches", **options, **{"network::encoder::depth": 1})
    for name in ("sit", "masked_patches"):
        store_rounded(f"{name}/model.pt", f"stored/{name}/model.pt")
    options = {"dataset_dir": "surfaces", "split": "validation", "precision": "float32"}
    run("sit/inference", checkpoint="stored/sit/model.pt", output_dir="predicted", **options)
    with Path("predicted/predictions.csv").open() as stream:
        expected["sit"] = torch.tensor([float(row["prediction"]) for row in csv.DictReader(stream)])
    patches = torch.linspace(0, 999, 3 * 80 * 561).sin().view(1, 3, 80, 561)
    expected["masked_patches"] = load_model("stored/masked_patches/model.pt").network.encoder(patches).detach()
    pack_model("stored/sit/model.pt", "stored/packed_sit")
    Path("stored/sit/model.pt").unlink()  # the packed bundle has it


if __name__ == "__main__":
    archive, expected = Path(__file__).resolve().with_name("version1"), {}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_registration(expected)
        write_surfaces(expected)
        torch.save(expected, "stored/expected.pt")
        Path("stored/options.json").write_text(json.dumps({name: SHARED | options for name, options in RUNS.items()}))
        shutil.make_archive(str(archive), "zip", "stored")
