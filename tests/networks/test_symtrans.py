import csv

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from monai_surfreg.checkpoint import load_network
from monai_surfreg.geometry import integrate_velocity
from monai_surfreg.networks import CEMSA, SymTrans, build_network
from monai_surfreg.networks.cemsa import TokenReduction


def randomised(network):
    for parameter in network.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.05)
    return network


def test_the_default_has_the_published_size():
    assert sum(parameter.numel() for parameter in SymTrans().parameters()) == 16_049_667


@pytest.mark.parametrize("mode", ["displacement", "diffeomorphic"])
def test_the_authors_weights_give_the_authors_field(real_data, tmp_path, mode):
    random, state = np.random.RandomState(0), {}
    with (real_data / "symtrans_published/weights.csv").open() as stream:
        for row in csv.DictReader(stream):
            x = random.standard_normal([int(size) for size in row["shape"].split("x")])
            scaled = x / np.sqrt(x[0].size) if x.ndim > 1 else row["name"].endswith("weight") + 0.1 * x
            state[row["name"]] = torch.tensor(scaled).float()
    torch.save(state if mode == "displacement" else {"epoch": 3, "state_dict": state}, tmp_path / "authors.pth")
    pair = torch.tensor(np.random.RandomState(1).random_sample((1, 2, 96, 112, 96))).float()
    with torch.no_grad():
        field = load_network(tmp_path / "authors.pth", diffeomorphic=mode == "diffeomorphic")(pair)[
            0, :, 1::5, 1::5, 1::5
        ]
    error = np.abs(field.numpy() - np.load(real_data / "symtrans_published/expected.npz")[mode])
    assert (error if mode == "displacement" else error[:, 1:-1, 1:-1, 1:-1]).max() < 1e-4


@pytest.mark.parametrize("stride", [3, 13])
def test_an_odd_stride_gives_a_single_slice_its_partial_window(stride):
    module, tokens = TokenReduction(3, 8, stride).double(), torch.randn(2, 1, 15, 6, 8).double()
    padded = F.pad(tokens.movedim(-1, 1), (0, 0, 0, 0, 0, 1))
    expected = F.conv3d(padded, module.weight, None, stride, stride // 2, groups=8)
    torch.testing.assert_close(module(tokens), expected.flatten(2).mT)


def cemsa_as_published(module, tokens, stride):
    """The layer written the plain way, with none of our shortcuts."""
    image, conv = tokens.movedim(-1, 1), F.conv3d if tokens.ndim == 5 else F.conv2d
    queries = module.pointwise(module.depthwise(image)).flatten(2).mT
    reduced = tokens.flatten(1, -2)
    if stride > 1:
        reduced = module.reduce[1](
            conv(image, module.reduce[0].weight, None, stride, stride // 2, groups=8).flatten(2).mT
        )
    heads = zip(
        queries.chunk(2, -1), *(half.chunk(2, -1) for half in module.key_value(reduced).chunk(2, -1)), strict=True
    )
    return module.project(torch.cat([(q @ k.mT / 2).softmax(-1) @ v for q, k, v in heads], -1)).view(tokens.shape)


@pytest.mark.parametrize("shape", [(6, 7, 19), (13, 8)])
@pytest.mark.parametrize("stride", [1, 2, 3, 4, 8, 13, 16])
def test_cemsa_computes_the_published_layer_and_its_gradient(shape, stride):
    module, tokens = CEMSA(8, 2, stride, len(shape)).double(), torch.randn(2, *shape, 8).double().requires_grad_()
    ours, expected = module(tokens), cemsa_as_published(module, tokens, stride)
    torch.testing.assert_close(ours, expected)
    inputs = [tokens, *module.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().sum(), inputs, materialize_grads=True) for out in (ours, expected))
    )


@pytest.mark.parametrize("architecture", ["symtrans", "pyramid", "voxelmorph"])
@pytest.mark.parametrize("shape", [(19, 23, 15), (32, 32, 3), (37, 50)])
def test_any_size_works_and_cases_are_independent(architecture, shape):
    network, pair = build_network(architecture, spatial_dims=len(shape)), torch.rand(2, 2, *shape)
    assert not network(pair).any()
    field = randomised(network)(pair)
    assert field.shape == (2, len(shape), *shape)
    torch.testing.assert_close(network(pair[1:]), field[1:], atol=1e-4, rtol=1e-3)
    with torch.autocast("cpu", torch.bfloat16):
        low = network(pair)
    assert low.dtype == torch.float32
    assert (low - field).norm() < 0.1 * field.norm()
    low.square().mean().backward()
    assert next(network.parameters()).grad.abs().max() > 0


def test_diffeomorphic_mode_integrates_the_same_output():
    plain, integrating, pair = randomised(SymTrans(2)), SymTrans(2, diffeomorphic=True), torch.rand(1, 2, 32, 32)
    integrating.load_state_dict(plain.state_dict())
    torch.testing.assert_close(integrating(pair), integrate_velocity(plain(pair)))


def test_wrong_arguments_and_inputs_are_named():
    with pytest.raises(ValueError, match="one entry a level"):
        SymTrans(widths=(16, 32))
    with pytest.raises(ValueError, match="moving and fixed"):
        SymTrans(2)(torch.rand(1, 1, 16, 16))


def test_recomputing_blocks_to_save_memory_keeps_the_gradient(monkeypatch):
    network, pair, gradients = SymTrans(2, (4, 4), (8,), (2,), (), (2,), (2,)), torch.rand(1, 2, 16, 16), []
    torch.nn.init.normal_(network.head[-1].weight)
    for max_tokens in (2**16, 0):
        monkeypatch.setattr("monai_surfreg.networks.symtrans._MAX_KEPT_TOKENS", max_tokens)
        gradients.append(torch.autograd.grad(network(pair).square().sum(), list(network.parameters())))
    torch.testing.assert_close(*gradients)
