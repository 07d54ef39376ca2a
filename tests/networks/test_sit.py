import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from monai_surfreg.errors import InputError
from monai_surfreg.losses import MaskedPatchLoss
from monai_surfreg.networks import MaskedPatchPredictor, SiT, attention_rollout
from monai_surfreg.networks.deit_weights import download_deit
from monai_surfreg.pretrained import load_pretrained

TORCH_NAMES = {
    "norm1.": "norm1.",
    "attn.qkv.": "self_attn.in_proj_",
    "attn.proj.": "self_attn.out_proj.",
    "norm2.": "norm2.",
    "mlp.fc1.": "linear1.",
    "mlp.fc2.": "linear2.",
}


def small_sit(**arguments):
    return SiT(**{"in_channels": 1, "num_patches": 20, "patch_vertices": 6, "depth": 2, **arguments})


def torch_layer():
    """DeiT's block, as torch itself implements it."""
    return nn.TransformerEncoderLayer(192, 3, 768, 0.0, "gelu", 1e-6, batch_first=True, norm_first=True)


def fit(network, draw, steps):
    optimizer = torch.optim.Adam(network.parameters(), 3e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        *inputs, target = draw(32)
        optimizer.zero_grad()
        (network(*inputs) - target).square().mean().backward()
        optimizer.step()
        schedule.step()
    *inputs, target = draw(256)
    return float((network.eval()(*inputs).detach() - target).abs().mean())


@pytest.mark.parametrize(("size", "millions"), [("tiny", 5.5), ("small", 21.7), ("base", 85.8)])
def test_the_sizes_are_the_papers(size, millions):
    with torch.device("meta"):
        network = SiT(size=size)
    assert sum(parameter.numel() for parameter in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.05)


def test_head_only_training_has_the_papers_577_parameters():
    network = small_sit()
    network.freeze_encoder()
    assert sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad) == 577


def assert_computes_deit(path, depth):
    state, network, patches = load_file(path), small_sit(depth=depth).eval(), torch.randn(2, 1, 20, 6)
    assert len(load_pretrained(network, path)) == 12 * depth + 2
    tokens = network.to_sequence(network.embed(patches))
    for index in range(depth):
        layer = torch_layer()
        layer.load_state_dict(
            {
                new + kind: state[f"blocks.{index}.{old}{kind}"]
                for old, new in TORCH_NAMES.items()
                for kind in ("weight", "bias")
            }
        )
        tokens = layer(tokens)
    expected = nn.functional.layer_norm(tokens[:, 0], (192,), state["norm.weight"], state["norm.bias"], 1e-6)
    torch.testing.assert_close(network.head[0](network.forward_features(patches)), expected, atol=1e-3, rtol=1e-3)


@pytest.fixture
def deit_file(tmp_path):
    shapes = {name: value.shape for name, value in torch_layer().state_dict().items()}
    state = {"norm.weight": torch.rand(192), "norm.bias": torch.rand(192), "cls_token": torch.rand(1, 1, 192)}
    for index, (old, new), kind in (
        (i, names, k) for i in range(2) for names in TORCH_NAMES.items() for k in ("weight", "bias")
    ):
        state[f"blocks.{index}.{old}{kind}"] = 0.2 * torch.randn(shapes[new + kind])
    save_file(state, tmp_path / "deit.safetensors")
    return tmp_path / "deit.safetensors"


def test_weights_in_deits_layout_compute_what_torchs_own_block_does(deit_file):
    assert_computes_deit(deit_file, 2)


@pytest.mark.real_data
def test_the_imagenet_blocks_compute_what_their_source_does():
    assert_computes_deit(download_deit("tiny"), 12)


def test_weights_that_do_not_load_are_an_error(deit_file, tmp_path):
    torch.save({"conv.weight": torch.zeros(1)}, tmp_path / "other.pt")
    with pytest.raises(InputError, match="nothing was loaded"):
        load_pretrained(small_sit(), tmp_path / "other.pt")
    for arguments in ({"size": "small"}, {"depth": 3}):
        with pytest.raises(InputError, match="does not fit"):
            load_pretrained(small_sit(**arguments), deit_file)


def test_deconfounding_lowers_the_error():
    def draw(count):  # the cortex shows the sum of target and confound
        target, confound = torch.randn(2, count, 1)
        return (target + confound)[..., None, None] + 0.3 * torch.randn(count, 1, 20, 6), 40 + 2 * confound, target

    blind = fit(small_sit(depth=1), lambda count: draw(count)[::2], 120)
    assert fit(small_sit(depth=1, num_confounds=1), draw, 120) < 0.5 * blind


def test_a_batch_of_one_does_not_break_deconfounding():
    assert small_sit(num_confounds=2)(torch.randn(1, 1, 20, 6), torch.randn(1, 2)).isfinite().all()


def test_rollout_is_the_product_of_the_attention_matrices():
    network, patches = small_sit(depth=3).eval(), torch.randn(1, 1, 20, 6)
    tokens, products = network.to_sequence(network.embed(patches)), [np.eye(21)] * 4
    for block in network.blocks:
        attention = nn.MultiheadAttention(192, 3, batch_first=True)
        attention.in_proj_weight, attention.in_proj_bias = block.qkv.weight, block.qkv.bias
        heads = attention(*[block.norm1(tokens)] * 3, average_attn_weights=False)[1][0].detach().numpy()
        products = [
            (matrix + np.eye(21)) / 2 @ product
            for matrix, product in zip([heads.mean(0), *heads], products, strict=True)
        ]
        tokens = block(tokens)
    expected = np.array(products)[:, 0, 1:]
    np.testing.assert_allclose(
        attention_rollout(network, patches)[0], expected / expected.mean(1, keepdims=True), atol=1e-4
    )


def test_patches_are_corrupted_in_the_papers_shares():
    predictor = MaskedPatchPredictor(small_sit(num_patches=320))
    embedded = torch.randn(64, 320, 192)
    corrupted, chosen = predictor.corrupt(embedded)
    masked, kept = (corrupted == predictor.mask_token).all(-1), (corrupted == embedded).all(-1)
    assert (chosen.sum(1) == 160).all()
    assert kept[~chosen].all()
    assert [float(share[chosen].float().mean()) for share in (masked, kept)] == pytest.approx([0.8, 0.1], abs=0.015)


def test_the_mask_token_and_decoder_train_on_chosen_patches_only():
    predictor, patches = MaskedPatchPredictor(small_sit(in_channels=2)), torch.randn(4, 2, 20, 6)
    reconstruction, chosen = predictor(patches)
    loss = MaskedPatchLoss()((reconstruction, chosen), patches)
    torch.testing.assert_close(loss, (reconstruction - patches).transpose(1, 2)[chosen].square().mean())
    loss.backward()
    assert predictor.mask_token.grad.any()
    assert predictor.decoder[1].weight.grad.any()


def test_patch_dropout_acts_in_training_only():
    network, patches = small_sit(patch_dropout=0.5), torch.randn(2, 1, 20, 6)
    assert not torch.equal(network(patches), network(patches))
    assert torch.equal(network.eval()(patches), network(patches))
