"""Geometry and losses under torch's settings that trade precision for speed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from monai_surfreg.devices import autocast
from monai_surfreg.geometry.volume.grids import transform_vectors
from monai_surfreg.losses import RegistrationLoss
from tests.helpers import random_affine, smooth_field

BACKENDS = torch.backends
OPERATIONS = BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
SETTINGS = {
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "flags": lambda: [setattr(flags.matmul, "fp32_precision", "tf32") for flags in (BACKENDS.cuda, BACKENDS.mkldnn)],
}


class RoundedProducts(TorchDispatchMode):
    """A CPU that rounds the operands of float32 products whenever the settings allow it, as few real ones do."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        may_round = BACKENDS.mkldnn.matmul.fp32_precision in ("tf32", "bf16")
        if may_round and operation.overloadpacket.__name__ in PRODUCTS and arguments[-1].dtype == torch.float32:
            arguments = (*arguments[:-2], *(operand.bfloat16().float() for operand in arguments[-2:]))
        return operation(*arguments, **options or {})


def flags():
    return [operation.fp32_precision for operation in OPERATIONS]


@pytest.fixture(params=SETTINGS)
def lower_precision(request):
    earlier = torch.get_float32_matmul_precision(), flags()
    yield SETTINGS[request.param]
    torch.set_float32_matmul_precision(earlier[0])
    for operation, flag in zip(OPERATIONS, earlier[1], strict=True):
        operation.fp32_precision = flag


@pytest.mark.parametrize("side", [12, 52])  # a large image takes another path
def test_the_loss_and_its_gradient_ignore_the_settings(lower_precision, side):
    pair, field = torch.rand(1, 2, *[side] * 3), smooth_field([side] * 3, 2).requires_grad_()

    def results():
        vectors = transform_vectors(random_affine(0), field)
        loss = RegistrationLoss()(vectors, pair)
        return vectors, loss, torch.autograd.grad(loss, field)[0]

    expected, matrix = results(), torch.rand(9, 9)
    lower_precision()
    with RoundedProducts():
        assert (matrix @ matrix - matrix.double() @ matrix.double()).abs().max() > 1e-4
        for found, wanted in zip(results(), expected, strict=True):
            assert (found - wanted).norm() < 1e-4 * wanted.norm()


def test_float32_holds_until_the_last_thread_has_left(lower_precision):
    lower_precision()
    users, entered, may_leave = flags(), threading.Event(), threading.Event()

    def forward():
        with autocast(torch.device("cpu"), "float32"):
            entered.set()
            may_leave.wait(10)
            return flags(), BACKENDS.cuda.matmul.allow_tf32, BACKENDS.cudnn.allow_tf32

    with ThreadPoolExecutor(1) as pool:
        with autocast(torch.device("cpu"), "float32"):
            other = pool.submit(forward)
            entered.wait(10)
        may_leave.set()
    assert other.result() == (["ieee"] * 4, False, False)
    assert flags() == users
