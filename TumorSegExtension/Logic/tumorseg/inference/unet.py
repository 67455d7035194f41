"""A compact residual 3D U-Net on NumPy and BLAS alone. Arrays are (batch, k, j, i, channel), float32.

All convolutions run at half the input resolution or less. ``apply_topology`` also serves training in PyTorch.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.inference.threads import map_in_threads

BLOCK_COUNTS = (1, 1, 2)
"""Residual blocks at each level of the encoder. The decoder has one at each level."""
SIZE_MULTIPLE = 2 ** len(BLOCK_COUNTS)
"""Each spatial size of an input is a multiple of this."""
_BLOCK_ROWS = 1024
_MIN_THREADED_BLOCKS = 12


@dataclass(frozen=True, eq=False)
class UNet:
    """The weights of each layer, in the order of ``list_kernel_shapes``, with normalisation folded in."""

    kernels: tuple[Array, ...]
    biases: tuple[Array, ...]

    def __post_init__(self) -> None:
        expected = list_kernel_shapes(self.input_channels, self.widths, self.output_channels)
        kernel_shapes = [kernel.shape for kernel in self.kernels]
        if kernel_shapes != expected or [bias.shape for bias in self.biases] != [
            shape[-1:] for shape in expected
        ]:
            raise ValueError(f"the U-Net's kernels have shapes {kernel_shapes}; expected {expected}")

    @property
    def input_channels(self) -> int:
        return len(self.kernels[0]) // 8

    @property
    def output_channels(self) -> int:
        return self.kernels[-1].shape[-1] // 8

    @property
    def widths(self) -> tuple[int, ...]:
        """Channels at each level."""
        dense = [kernel for kernel in self.kernels if kernel.ndim == 2]
        return tuple(kernel.shape[1] for kernel in dense[: len(BLOCK_COUNTS)])

    @cached_property
    def _layers(self) -> list[Callable[[Array], Array]]:
        return [
            partial(_apply_layer, kernel.astype(np.float32), bias.astype(np.float32))
            for kernel, bias in zip(self.kernels, self.biases, strict=True)
        ]

    def compute_logits(self, inputs: Array) -> Array:
        """Map (k, j, i, input_channels) to (k, j, i, output_channels); sizes divide by ``SIZE_MULTIPLE``."""
        return apply_topology(inputs[None], self._layers, lambda x: np.maximum(x, 0, out=x), np)[0]


def list_kernel_shapes(
    input_channels: int, widths: Sequence[int], output_channels: int
) -> list[tuple[int, ...]]:
    """List the kernel shapes of a U-Net.

    Args:
        input_channels: The number of input channels.
        widths: The number of channels at each level.
        output_channels: The number of output channels.

    Returns:
        For each layer, (3, 3, 3, in, out) for a convolution or (in, out) for a dense layer.
    """
    shapes: list[tuple[int, ...]] = []
    for previous, width, block_count in zip((input_channels, *widths), widths, BLOCK_COUNTS, strict=False):
        shapes += [(8 * previous, width), *[(3, 3, 3, width, width)] * (2 * block_count)]
    for previous, width in zip(widths[:0:-1], widths[-2::-1], strict=True):
        shapes += [(previous, 8 * width), *[(3, 3, 3, width, width)] * 2]
    return [*shapes, (widths[0], 8 * output_channels)]


def apply_topology(
    x: Any, layers: Iterable[Callable[[Any], Any]], relu: Callable[[Any], Any], xp: Any
) -> Any:
    """Run the network's graph.

    Args:
        x: (batch, k, j, i, channel) inputs.
        layers: One function for each entry of ``list_kernel_shapes``.
        relu: The activation, which may work in place.
        xp: The array library of ``x``: ``numpy`` or ``torch``.

    Returns:
        (batch, k, j, i, output_channels) logits.
    """
    remaining = iter(layers)

    def apply_block(x: Any) -> Any:
        hidden = relu(next(remaining)(x))
        return relu(x + next(remaining)(hidden))

    def downsample(x: Any) -> Any:
        batch, k, j, i, _ = x.shape
        cells = xp.moveaxis(x.reshape(batch, k // 2, 2, j // 2, 2, i // 2, -1), (2, 4), (4, 5))
        return next(remaining)(cells.reshape(batch, k // 2, j // 2, i // 2, -1))

    def upsample(x: Any) -> Any:
        batch, k, j, i, _ = x.shape
        cells = next(remaining)(x).reshape(batch, k, j, i, 2, 2, -1)
        return xp.moveaxis(cells, (4, 5), (2, 4)).reshape(batch, 2 * k, 2 * j, 2 * i, -1)

    skips = []
    for block_count in BLOCK_COUNTS:
        x = relu(downsample(x))
        for _ in range(block_count):
            x = apply_block(x)
        skips.append(x)
    for skip in skips[-2::-1]:
        x = apply_block(upsample(x) + skip)
    return upsample(x)


def _apply_layer(kernel: Array, bias: Array, x: Array) -> Array:
    if kernel.ndim > 2:
        return _convolve(x[0], kernel, bias)[None]
    output = x.reshape(-1, len(kernel)) @ kernel
    output += bias
    return output.reshape(*x.shape[:-1], -1)


def _convolve(x: Array, kernel: Array, bias: Array) -> Array:
    """Zero-padded 3 x 3 x 3 convolution. In the flattened padded array each tap is a constant row offset."""
    depth, height, width, channels = x.shape
    # Adjacent rows and slices share one border of zeros.
    padded = np.zeros((depth + 4, height + 1, width + 1, channels), np.float32)
    padded[1:-3, 1:, 1:] = x
    row_stride, slice_stride = width + 1, (height + 1) * (width + 1)
    rows = np.lib.stride_tricks.sliding_window_view(padded.ravel(), 3 * channels)[::channels].copy()
    taps = kernel.reshape(9, 3 * channels, -1)
    offsets = [k * slice_stride + j * row_stride for k in range(3) for j in range(3)]
    output = np.empty((depth * slice_stride, len(bias)), np.float32)

    def convolve_block(start: int) -> None:
        block = output[start : start + _BLOCK_ROWS]
        block[:] = bias
        for offset, tap in zip(offsets, taps, strict=True):
            block += rows[start + offset : start + offset + len(block)] @ tap

    starts = range(0, len(output), _BLOCK_ROWS)
    list((map_in_threads if len(starts) >= _MIN_THREADED_BLOCKS else map)(convolve_block, starts))
    return output.reshape(depth, height + 1, width + 1, -1)[:, :-1, :-1]
