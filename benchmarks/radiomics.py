"""CPU time of the radiomics of one lesion, beside Pictologics: ``pip install pictologics`` first.

python benchmarks/radiomics.py
"""

import time
from functools import partial

import numpy as np
import pictologics
from scipy import ndimage

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume
from tumorseg.measure.radiomics import compute_image_features, compute_shape_features
from tumorseg.settings import RadiomicsSettings

WARM_UP_DIAMETER_MM = 8
DIAMETERS_MM = (10, 30, 60, 120)
PEER_STEPS = [
    {"step": "discretise", "params": {"method": "FBN", "n_bins": 32}},
    {"step": "extract_features", "params": {"families": ["intensity", "morphology", "texture", "histogram"]}},
]


def create_lesion(diameter_mm: int) -> tuple[np.ndarray, np.ndarray]:
    """Return smooth noise and a ball, on voxels of 1 mm."""
    size = diameter_mm + 5
    mask = np.linalg.norm(np.indices((size,) * 3) - size // 2, axis=0) <= diameter_mm / 2
    return ndimage.gaussian_filter(np.random.default_rng(0).normal(60, 150, mask.shape), 1), mask


def run_tumorseg(values: np.ndarray, mask: np.ndarray) -> None:
    compute_shape_features(Volume(mask, Grid.from_steps(mask.shape, (1, 1, 1))))
    compute_image_features("image", values, mask, RadiomicsSettings())


def run_pictologics(pipeline: pictologics.RadiomicsPipeline, values: np.ndarray, mask: np.ndarray) -> None:
    images = (pictologics.Image(array.astype(float), (1, 1, 1), (0, 0, 0)) for array in (values, mask))
    features = pipeline.run(*images, config_names=["benchmark"])["benchmark"]
    assert features.notna().sum() > 100


def main() -> None:
    pipeline = pictologics.RadiomicsPipeline().add_config("benchmark", PEER_STEPS)
    methods = run_tumorseg, partial(run_pictologics, pipeline)
    for method in methods:
        method(*create_lesion(WARM_UP_DIAMETER_MM))
    print("| Diameter, mm | MIRP as used here, s | Pictologics, s |\n|--:|--:|--:|")
    for diameter_mm in DIAMETERS_MM:
        lesion, cells = create_lesion(diameter_mm), [str(diameter_mm)]
        run_pictologics(pipeline, *lesion)  # numba compiles other kernels for larger lesions
        for method in methods:
            start_time_s = time.process_time()
            method(*lesion)
            cells.append(f"{time.process_time() - start_time_s:.3f}")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
