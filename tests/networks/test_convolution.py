import pytest
import torch
import torch.nn.functional as F

from monai_surfreg.networks.convolution import conv3, convolve_depthwise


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


@pytest.mark.parametrize("channels", [5, 24, 48])
@pytest.mark.parametrize("shape", [(5, 6, 7), (9, 8)])
def test_a_depthwise_convolution_is_the_same_in_training_and_in_inference(channels, shape):
    layer = (torch.nn.Conv3d if len(shape) == 3 else torch.nn.Conv2d)(channels, channels, 3, 2, 1, groups=channels)
    image = torch.randn(2, channels, *shape, requires_grad=True)
    ours, expected = convolve_depthwise(image, layer.weight, layer.bias, 2, 1), layer(image)
    torch.testing.assert_close(ours, expected)
    inputs, pull = [image, *layer.parameters()], torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, pull) for out in (ours, expected)))
    with torch.no_grad():
        torch.testing.assert_close(convolve_depthwise(image, layer.weight, layer.bias, 2, 1), expected)
