"""A small residual network on the rays.

Each node holds a segment of one ray. A layer mixes it with its neighbours along and across the rays and with
averages over its ray, its shell and the core. Weights are shared by all nodes, so few lesions suffice.
"""

from dataclasses import dataclass

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.liver.ray_model.rays import (
    CHANNEL_COUNT,
    CONTEXT_SIZE,
    DIRECTIONS,
    RADII,
    SAMPLE_COUNT,
    compute_ray_weights,
)

SAMPLES_PER_NODE = 4
NODE_COUNT = SAMPLE_COUNT // SAMPLES_PER_NODE
_RAY_COUNT = len(DIRECTIONS)
_INPUT_COUNT = SAMPLES_PER_NODE * CHANNEL_COUNT + NODE_COUNT + 4 + CONTEXT_SIZE

Mixer = tuple[Array | None, Array | None]
"""A linear map along the rays and one across them; None leaves that axis alone."""


def _create_mixers(degrees: float) -> list[Mixer]:
    all_rays = np.full((1, _RAY_COUNT), 1 / _RAY_COUNT, np.float32)
    core = (np.arange(NODE_COUNT) < 3).astype(np.float32)[None] / 3
    return [
        (None, None),
        (np.eye(NODE_COUNT, k=-1, dtype=np.float32), None),
        (np.eye(NODE_COUNT, k=1, dtype=np.float32), None),
        (None, compute_ray_weights(DIRECTIONS, degrees)),
        (np.full((1, NODE_COUNT), 1 / NODE_COUNT, np.float32), None),
        (None, all_rays),
        (core, all_rays),
    ]


_MIXERS = (_create_mixers(15), _create_mixers(30))
_POSITION_ENCODING = np.concatenate(
    [
        np.broadcast_to(np.eye(NODE_COUNT)[:, None], (NODE_COUNT, _RAY_COUNT, NODE_COUNT)),
        np.broadcast_to(
            np.column_stack(
                [
                    2 * np.abs(DIRECTIONS[:, 0]) - 1,
                    2 * DIRECTIONS[:, 2] ** 4,
                    5 * np.abs(DIRECTIONS).max(axis=1) - 4,
                ]
            ),
            (NODE_COUNT, _RAY_COUNT, 3),
        ),
        np.broadcast_to(np.log(RADII[2::SAMPLES_PER_NODE])[:, None, None], (NODE_COUNT, _RAY_COUNT, 1)),
    ],
    axis=-1,
    dtype=np.float32,
)


@dataclass(frozen=True, eq=False)
class RayNetwork:
    """The weights. The field names are keys of model files."""

    entry: Array
    """(inputs, width)."""
    mixing: Array
    """(layer, mixer, width, width)."""
    bias: Array
    """(layer, 1 + CONTEXT_SIZE, width): each layer's bias is linear in the context."""
    merging: Array
    """(layer, width, width)."""
    exit: Array
    """(width, 2 * SAMPLES_PER_NODE): lesion and tumour log-odds."""

    def __post_init__(self) -> None:
        expected = _list_weight_shapes(len(self.mixing), len(self.exit))
        found = [array.shape for array in (self.entry, self.mixing, self.bias, self.merging, self.exit)]
        if found != expected:
            raise ValueError(f"the ray network's arrays have the shapes {found}; expected {expected}")

    def forward(self, channels: Array, context: Array) -> Array:
        """Return the (sample, ray, 2) lesion and tumour log-odds for the fields of ``RayInputs``."""
        node_inputs = (
            channels.reshape(NODE_COUNT, SAMPLES_PER_NODE, _RAY_COUNT, -1)
            .swapaxes(1, 2)
            .reshape(NODE_COUNT, _RAY_COUNT, -1)
        )
        inputs = np.concatenate(
            [
                node_inputs,
                _POSITION_ENCODING,
                np.broadcast_to(context, (NODE_COUNT, _RAY_COUNT, CONTEXT_SIZE)),
            ],
            axis=-1,
        )
        bias_inputs = np.append(context, np.float32(1))
        state = _apply_weights(inputs, self.entry)
        for layer, (mixing, bias, merging) in enumerate(
            zip(self.mixing, self.bias, self.merging, strict=True)
        ):
            mixed = [_apply_mixer(state, *mixer) for mixer in _MIXERS[layer % 2]]
            terms = [
                _apply_weights(mixed_state, weights)
                for mixed_state, weights in zip(mixed, mixing, strict=True)
            ]
            hidden = terms[0]
            for term in (*terms[1:-2], terms[-2] + terms[-1] + bias_inputs @ bias):
                hidden += term
            np.maximum(hidden, 0, out=hidden)
            state = state + _apply_weights(hidden, merging)
        return (
            _apply_weights(state, self.exit)
            .reshape(NODE_COUNT, _RAY_COUNT, SAMPLES_PER_NODE, 2)
            .swapaxes(1, 2)
            .reshape(SAMPLE_COUNT, _RAY_COUNT, 2)
        )


def _list_weight_shapes(layers: int, width: int) -> list[tuple[int, ...]]:
    mixing = (layers, len(_MIXERS[0]), width, width)
    return [
        (_INPUT_COUNT, width),
        mixing,
        (layers, 1 + CONTEXT_SIZE, width),
        (layers, width, width),
        (width, 2 * SAMPLES_PER_NODE),
    ]


def _apply_mixer(state: Array, along: Array | None, across: Array | None) -> Array:
    if across is not None:
        state = across @ state
    if along is not None:
        state = (along @ state.reshape(len(state), -1)).reshape(len(along), *state.shape[1:])
    return state


def _apply_weights(state: Array, weights: Array) -> Array:
    return (state.reshape(-1, state.shape[-1]) @ weights).reshape(*state.shape[:-1], -1)
