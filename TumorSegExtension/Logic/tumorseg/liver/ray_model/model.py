"""Liver model files of format 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tumorseg.imaging.volume import Volume
from tumorseg.liver.manifold.segmenter import ManifoldSegmenter
from tumorseg.liver.ray_model.detection import SearchRegion, propose_lesions, suppress_duplicates
from tumorseg.liver.ray_model.locator import Locator, RayLocalization
from tumorseg.liver.ray_model.patch_cache import PatchCache
from tumorseg.progress import Progress


@dataclass(frozen=True, eq=False)
class RayModel:
    """A released format of liver model, which can be read and run but no longer trained."""

    KIND: ClassVar[str] = "liver"
    FORMAT_VERSION: ClassVar[int] = 1
    RENAMED_KEYS: ClassVar[Mapping[str, str]] = {
        "outliner": "segmenter",
        "recipe": "config",
        "uses_rays": "uses_network",
        "rays": "network",
    }
    """From the file's keys to the fields of the classes that format 2 shares."""

    locator: Locator
    segmenter: ManifoldSegmenter
    metadata: Mapping[str, Any]

    def detect_lesions(self, ct: Volume, liver_mask: Volume, progress: Progress) -> list[RayLocalization]:
        """Return the lesions within ``liver_mask`` in a ``ct`` with the slice axis first."""
        liver = SearchRegion.from_mask(liver_mask, ct)
        patches = PatchCache(ct, liver.region.grid.pad(6).compute_corners_ras())
        proposals = propose_lesions(self.locator.reader, patches, liver, progress)
        return suppress_duplicates(self.locator.score_proposals(proposals), self.locator.search_threshold)
