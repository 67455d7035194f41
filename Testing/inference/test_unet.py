"""The U-Net's forward pass against SciPy's correlation and explicit loops."""

import numpy as np
import pytest
from scipy import ndimage

from tumorseg.inference.unet import UNet, list_kernel_shapes


def create_network(rng, widths=(3, 4, 5)):
    shapes = list_kernel_shapes(2, widths, 3)
    kernels = tuple(rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape) for shape in shapes)
    return UNet(kernels, tuple(rng.normal(0, 0.1, shape[-1]) for shape in shapes))


def compute_reference(network, x):
    layers = iter(zip(network.kernels, network.biases, strict=True))

    def convolve(x):
        kernel, bias = next(layers)
        outputs = [
            sum(ndimage.correlate(x[..., c], kernel[..., c, o], mode="constant") for c in range(x.shape[-1]))
            for o in range(len(bias))
        ]
        return np.stack(outputs, -1) + bias

    def apply_block(x):
        return np.maximum(x + convolve(np.maximum(convolve(x), 0)), 0)

    def downsample(x):
        kernel, bias = next(layers)
        taps = kernel.reshape(2, 2, 2, x.shape[-1], -1)
        return np.maximum(
            sum(x[k::2, j::2, i::2] @ taps[k, j, i] for k, j, i in np.ndindex(2, 2, 2)) + bias, 0
        )

    def upsample(x):
        kernel, bias = next(layers)
        taps, offsets = kernel.reshape(-1, 2, 2, 2, len(bias) // 8), bias.reshape(2, 2, 2, -1)
        output = np.zeros((*np.multiply(x.shape[:3], 2), taps.shape[-1]))
        for k, j, i in np.ndindex(2, 2, 2):
            output[k::2, j::2, i::2] = x @ taps[:, k, j, i] + offsets[k, j, i]
        return output

    first = apply_block(downsample(x))
    second = apply_block(downsample(first))
    third = apply_block(apply_block(downsample(second)))
    return upsample(apply_block(upsample(apply_block(upsample(third) + second)) + first))


@pytest.mark.parametrize("shape", [(8, 8, 8), (16, 8, 24), (24, 40, 32)])
def test_forward_pass_matches_reference(shape):
    rng = np.random.default_rng(0)
    network, inputs = create_network(rng), rng.normal(size=(*shape, 2)).astype(np.float32)
    assert np.abs(network.compute_logits(inputs) - compute_reference(network, inputs)).max() < 1e-4


def test_inconsistent_kernels_are_refused():
    network = create_network(np.random.default_rng(0))
    with pytest.raises(ValueError, match="kernels have shapes"):
        UNet(network.kernels[:1] + network.kernels[2:], network.biases)
