"""The CUDA path. Without a GPU it runs on the meta device, where reading a value raises."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from monai_surfreg import register
from monai_surfreg.data import training_loader
from monai_surfreg.data.loading import ReadAhead
from monai_surfreg.engines import KeyedBatch, build_optimizer
from monai_surfreg.geometry.volume.labels import index_labels_without_waiting
from monai_surfreg.losses import LocalCorrelationLoss, MaskedPatchLoss, RegistrationLoss
from monai_surfreg.networks import MaskedPatchPredictor, PyramidSymTrans, SiT, build_network
from monai_surfreg.registration.greedy import Greedy
from monai_surfreg.transforms import ExtractIcospherePatchesd, RandPerturbPaird, RandWarpSphered
from tests.helpers import SMALL_SYMTRANS, read_rows, run_bundle

DEVICES = ["meta", pytest.param("cuda", marks=pytest.mark.gpu)]


class StrictDevices(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options := options or {}))
        tensors = [value for value in tree_leaves(arguments) if isinstance(value, torch.Tensor) and value.ndim]
        assert len({tensor.device for tensor in tensors}) <= 1, f"{operation} mixes devices"
        if operation is torch.ops.aten._to_copy.default and result.device != arguments[0].device:
            assert options.get("non_blocking"), "a copy between devices waits for the GPU"
        return result


def assert_never_waits(step, device):
    step()  # fills the caches of tables
    if device == "meta":
        with StrictDevices():
            return step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        return step()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("architecture", "similarity"), [("symtrans", "lncc"), ("pyramid", "mind"), ("voxelmorph", "mi")]
)
def test_a_registration_step_stays_on_its_device_and_never_waits(device, architecture, similarity):
    network, keys = build_network(architecture, diffeomorphic=True).to(device), ["pair", "labels", "masks"]
    pair, loss = torch.rand(1, 2, 16, 16, 16), RegistrationLoss(similarity, label_weight=1)
    batch = dict(zip(keys, (pair, (3 * pair).int(), pair > 0.1), strict=True))
    prepare = KeyedBatch(["pair"], keys, [RandPerturbPaird(keys)])
    optimizer = build_optimizer(network, "muon", 1e-3, device=device) if device == "cuda" else None

    def step():
        inputs, targets, *_ = prepare(batch, device, non_blocking=True)
        loss(network(inputs), *targets).backward()
        norm = torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        if optimizer is not None:  # fused kernels have no meta form
            optimizer.step()
        return norm

    assert assert_never_waits(step, device).device.type == device


@pytest.mark.parametrize("device", DEVICES)
def test_surface_steps_stay_on_their_device_and_never_wait(device):
    network = SiT(1, depth=2, patch_vertices=15, patch_dropout=0.5).to(device)
    predictor = MaskedPatchPredictor(network).to(device)
    warp, patching = RandWarpSphered("surface", 1, sphere="ico4"), ExtractIcospherePatchesd("surface")
    prepare = KeyedBatch(["surface"], [], [warp], transform=patching)

    def step():
        patches = prepare({"surface": torch.rand(2, 1, 2562)}, device, non_blocking=True)[0]
        (network(patches).sum() + MaskedPatchLoss()(predictor(patches), patches)).backward()
        return network.positions.grad

    assert assert_never_waits(step, device).device.type == device


@pytest.mark.parametrize("device", DEVICES)
def test_refinement_steps_never_wait(device):
    field, (moving, fixed) = torch.zeros(1, 3, 9, 9, 9, device=device), torch.rand(2, 1, 1, 9, 9, 9, device=device)
    images = moving, torch.ones_like(moving), fixed, torch.ones_like(fixed)
    refined = assert_never_waits(lambda: Greedy()._optimise(field, 2, LocalCorrelationLoss(), *images), device)
    assert refined.device.type == device


def test_the_gpus_way_to_index_labels_gives_each_id_one_index():
    labels = torch.tensor([0, 17, 53, 614454277, -4], dtype=torch.int32)[torch.randint(5, (2, 9, 9))]
    ids, index = index_labels_without_waiting(labels)
    assert torch.equal(ids[index], labels)
    assert len(index.unique()) == 5


def test_reading_ahead_keeps_the_order_and_passes_errors_on():
    loader = training_loader(range(9), 2, SimpleNamespace(step=3), device="cpu")
    for ahead, plain, _ in zip(ReadAhead(loader), loader, range(8), strict=False):
        assert torch.equal(ahead, plain)
    with pytest.raises(ZeroDivisionError):
        list(ReadAhead(1 / n for n in (1, 0)))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: build_network("symtrans", widths=(16, 16, 16), depths=(1, 1, 1), field_smoothing=1), (2, 16, 16, 16)),
        (PyramidSymTrans, (2, 16, 16, 16)),
        (lambda: SiT(1, depth=1, patch_vertices=15), (1, 320, 15)),
    ],
    ids=["symtrans", "pyramid", "sit"],
)
def test_torch_compile_captures_each_network_whole(build, shape):
    network, inputs = build().double(), torch.rand(1, *shape).double()  # the two differ in the order of their sums
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    torch.testing.assert_close(
        torch.compile(network, backend="eager", dynamic=False, fullgraph=True)(inputs), network(inputs)
    )


@pytest.mark.gpu
def test_a_gpu_registers_as_the_cpu_does(demo_scans):
    files = {role: demo_scans / f"images/demo0{n}.nii.gz" for n, role in enumerate(("moving", "fixed"))}
    on_gpu, on_cpu = (register(**files, device=device).warp.cpu() for device in ("cuda", "cpu"))
    assert (on_gpu - on_cpu).norm(dim=0).mean() < 0.1


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_both_bundles_train_and_evaluate_on_a_gpu(demo_scans, demo_surfaces, tmp_path, compiled):
    small = {"symtrans": SMALL_SYMTRANS | {"iterations": 20, "label_weight": 1}, "sit": {"epochs": 2}}
    for bundle, data in (("symtrans", demo_scans), ("sit", demo_surfaces)):
        shared = {"dataset_dir": data, "device": "cuda"}
        run = run_bundle(f"{bundle}/train", output_dir=tmp_path / bundle, compile=compiled, **shared, **small[bundle])
        results = run_bundle(f"{bundle}/evaluate", checkpoint=run / "model.pt", output_dir=run / "test", **shared)
        assert "error" not in read_rows(results / "results.csv")[0]
