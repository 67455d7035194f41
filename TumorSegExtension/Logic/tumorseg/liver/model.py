"""The learned parameters of the liver method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tumorseg.inference.unet import UNet
from tumorseg.liver.encoding import INPUT_CHANNELS, OUTPUT_CHANNELS
from tumorseg.liver.manifold.segmenter import ManifoldSegmenter


@dataclass(frozen=True, eq=False)
class LiverNetworks:
    """What ``tumorseg train networks`` writes."""

    KIND: ClassVar[str] = "networks"
    FORMAT_VERSION: ClassVar[int] = 2

    organ: UNet
    detector: UNet
    lesion: UNet
    metadata: Mapping[str, Any]

    def __post_init__(self) -> None:
        for name, channel_count in INPUT_CHANNELS.items():
            network = getattr(self, name)
            found, expected = (
                (network.input_channels, network.output_channels),
                (channel_count, OUTPUT_CHANNELS),
            )
            if found != expected:
                raise ValueError(
                    f"the {name} network has {found} input and output channels; expected {expected}"
                )


@dataclass(frozen=True, eq=False)
class LiverModel:
    """What ``tumorseg train liver`` writes."""

    KIND: ClassVar[str] = "liver"
    FORMAT_VERSION: ClassVar[int] = 2

    networks: LiverNetworks | None
    """None in the shipped presets, which share one file of networks."""
    segmenter: ManifoldSegmenter
    metadata: Mapping[str, Any]
