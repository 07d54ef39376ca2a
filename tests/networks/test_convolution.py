import pytest
import torch
import torch.nn.functional as F

from monai_surfreg.networks.convolution import conv3


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 6, 7, 20])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_small_volume_gives_the_plain_convolution_and_its_gradient(rows, stride):
    layer, image = conv3(3, 4, 5, stride), torch.randn(1, 4, rows, 17, 16, requires_grad=True)
    ours, expected = layer(image), F.conv3d(image, layer.weight, layer.bias, stride, 1)
    torch.testing.assert_close(ours, expected)
    inputs, pull = [image, *layer.parameters()], torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, inputs, pull) for out in (ours, expected)), atol=1e-3, rtol=1e-4
    )
