"""Run the method, its ablations and the baselines on a held-out scan, and score them as table rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from time import perf_counter

import numpy as np
from scipy import ndimage

from tumorseg.analysis.liver import create_candidates, segment_liver
from tumorseg.errors import InputError
from tumorseg.imaging.prompts import NO_CORRECTIONS, Corrections, Prompt, Vector, to_vector
from tumorseg.imaging.volume import Volume
from tumorseg.liver.candidate import LiverCandidate
from tumorseg.liver.manifold.segmenter import ManifoldSegmenter
from tumorseg.liver.model import LiverModel
from tumorseg.liver.ray_model.model import RayModel
from tumorseg.liver.settings import LiverSettings
from tumorseg.measure.agreement import (
    DICE,
    compute_agreement,
    compute_band_errors_percent,
    compute_dice,
    compute_dice_from_sizes,
)
from tumorseg.measure.lesion import CONFIDENCE, FOUND, LesionSegmentation, NoLesion
from tumorseg.measure.result import Result
from tumorseg.measure.table import Column, Row, Value
from tumorseg.study.liver import columns
from tumorseg.study.liver.scans import LabelledScan
from tumorseg.study.liver.trials import (
    Trial,
    compute_diameter_mm,
    list_measurable_lesions,
    sample_negative_prompts,
)
from tumorseg.synthetic.phantoms import add_noise

AnyLiverModel = LiverModel | RayModel
Baseline = Callable[[Volume, Prompt], Volume]
"""A comparison method: a mask on a crop of the CT."""

NOISE_LEVELS_HU = (10.0, 20.0, 40.0)
CORRECTION_POINT_COUNT = 3


def score_scan(
    scan: LabelledScan,
    trials: Sequence[Trial],
    models: Mapping[str, AnyLiverModel],
    baselines: Mapping[str, Baseline],
    sweep_noise: bool,
    seed: int,
) -> tuple[list[Row], list[Row]]:
    """Score every method on one held-out scan.

    Args:
        scan: The scan, with its references.
        trials: The prompts on its lesions.
        models: By name; one is 'default'.
        baselines: The comparison methods, by name.
        sweep_noise: Also score each box at ``NOISE_LEVELS_HU``.
        seed: Of the prompts where there is no lesion.

    Returns:
        The rows of the prompts, and those of the whole-liver searches, with the case table's other columns.
    """
    model = models["default"]
    prompt_rows: list[Row] = []
    for number in sorted({trial.lesion for trial in trials}):
        lesion_trials = [trial for trial in trials if trial.lesion == number]
        description = _describe_lesion(scan, number)
        rows = _score_lesion(scan, lesion_trials, models, baselines, sweep_noise)
        prompt_rows += [{**description, **row} for row in rows]
    prompt_rows += _score_negative_prompts(scan, model, np.random.default_rng(seed))
    groups = {Column(name, "", columns.GROUPING, str): text for name, text in scan.metadata.items()}
    search_rows = _score_searches(scan, model)
    return [{**groups, **row} for row in prompt_rows], [{**groups, **row} for row in search_rows]


def _score_lesion(
    scan: LabelledScan,
    trials: Sequence[Trial],
    models: Mapping[str, AnyLiverModel],
    baselines: Mapping[str, Baseline],
    sweep_noise: bool,
) -> Iterator[Row]:
    """Yield the rows of one lesion's trials, then the Dice between the masks of each two kinds of prompt."""
    reference, masks_by_kind = scan.masks[trials[0].lesion], {}
    for trial in trials:
        key: Row = {columns.PROMPT: trial.kind, columns.NOISE: 0.0}
        start_time_s = perf_counter()
        (candidate,) = create_candidates(scan.ct, [trial.prompt], models["default"], LiverSettings())
        segmentation = candidate.segment(NO_CORRECTIONS)
        elapsed_s = perf_counter() - start_time_s
        scores = _score_mask(get_mask(segmentation), reference, scan)
        yield {
            **key,
            columns.METHOD: "default",
            **scores,
            **_describe_status(segmentation),
            columns.SECONDS: elapsed_s,
        }

        masks = {}
        if trial.kind in ("line", "box", "point"):
            masks_by_kind[trial.kind] = get_mask(segmentation)
            masks["default, corrected"] = _simulate_corrections(candidate, segmentation, reference)
        if trial.kind in ("line", "box"):
            for name, segmenter in _create_ablations(models).items():
                masks[name] = get_mask(replace(candidate, segmenter=segmenter).segment(NO_CORRECTIONS))
            masks |= {name: baseline(scan.ct, trial.prompt) for name, baseline in baselines.items()}
        for name, mask in masks.items():
            yield {**key, columns.METHOD: name, **_score_mask(mask, reference, scan)}
        if sweep_noise and trial.kind == "box":
            yield from ({**key, **row} for row in _sweep_noise(scan, trial, models["default"], baselines))
    for first, second in combinations(masks_by_kind, 2):
        dice = compute_mask_dice(masks_by_kind[first], masks_by_kind[second])
        yield {
            columns.PROMPT: f"{first} against {second}",
            columns.NOISE: 0.0,
            columns.METHOD: "default",
            DICE: dice,
        }


def _describe_status(segmentation: LesionSegmentation | NoLesion | None) -> Row:
    return {
        columns.FLAGGED: int(not segmentation or segmentation.status != FOUND),
        CONFIDENCE: segmentation.confidence if segmentation else None,
    }


def _score_negative_prompts(
    scan: LabelledScan, model: AnyLiverModel, rng: np.random.Generator
) -> Iterator[Row]:
    prompts = sample_negative_prompts(scan, rng)
    candidates = create_candidates(scan.ct, [prompt for _, prompt in prompts], model, LiverSettings())
    for (kind, _), candidate in zip(prompts, candidates, strict=True):
        segmentation = candidate.segment(NO_CORRECTIONS)
        key: Row = {
            columns.CASE: scan.name,
            columns.PROMPT: kind,
            columns.METHOD: "default",
            columns.NOISE: 0.0,
        }
        yield {**key, columns.OUTLINED: int(bool(segmentation)), **_describe_status(segmentation)}


def _score_searches(scan: LabelledScan, model: AnyLiverModel) -> list[Row]:
    """Score the whole liver with no mask, and from the reference mask with the tumours and without them."""
    reference_array, measurable = scan.lesions.array, list_measurable_lesions(scan)
    masks: dict[str, Volume | None] = {"no mask": None}
    if liver := scan.liver_mask:
        masks |= {
            "liver mask": liver,
            "liver mask without tumours": Volume(liver.array & (reference_array == 0), liver.grid),
        }
    rows: list[Row] = []
    for kind, mask in masks.items():
        try:
            result = segment_liver(scan.ct, liver_mask=mask, model=model)
        except InputError:  # no liver was found, which scores as an empty result
            result = Result("liver", scan.ct, LiverSettings())
        labels = result.label_map().array
        covered_sizes = np.bincount(reference_array[labels > 0], minlength=len(scan.masks) + 1)
        is_detected = [
            bool(covered_sizes[n] > columns.MIN_DETECTED_FRACTION * scan.masks[n].array.sum())
            for n in measurable
        ]
        rows.append({
            columns.CASE: scan.name,
            columns.PROMPT: kind,
            columns.METHOD: "default",
            DICE: compute_dice(labels > 0, reference_array > 0) if scan.masks else None,
            columns.LIVER_DICE: compute_mask_dice(result.organ_mask, liver) if liver and not mask else None,
            columns.MEASURABLE: len(measurable),
            columns.DETECTED: sum(is_detected),
            columns.FALSE_LESIONS: len(set(result.outlines) - set(np.unique(labels[reference_array > 0]))),
            columns.SECONDS: result.seconds.get("segment"),
        })  # fmt: skip
    return rows


def _disable_cliques(segmenter: ManifoldSegmenter) -> ManifoldSegmenter:
    return replace(segmenter, weights=replace(segmenter.weights, cliques=0.0))


def _create_ablations(models: Mapping[str, AnyLiverModel]) -> dict[str, ManifoldSegmenter]:
    """Return the default segmenter with terms disabled, and the other models' segmenters, by name."""
    default_segmenter = models["default"].segmenter
    unary = replace(default_segmenter.weights, dense=0.0, neighbours=0.0, cliques=0.0)
    return {
        "no cliques": _disable_cliques(default_segmenter),
        "unary alone": replace(default_segmenter, weights=unary),
        "network alone": replace(default_segmenter, weights=replace(unary, network=1.0, bias=0.0)),
        **{name: model.segmenter for name, model in models.items() if name != "default"},
    }


def _sweep_noise(
    scan: LabelledScan, trial: Trial, model: AnyLiverModel, baselines: Mapping[str, Baseline]
) -> list[Row]:
    """Return the Dice of one trial at each of ``NOISE_LEVELS_HU`` (the paper's Fig. 8)."""
    corners = trial.prompt.get_extreme_points_ras()
    crop = scan.ct.crop(scan.ct.grid.compute_window(corners, 10 + 0.6 * np.ptp(corners, axis=0).max()))
    rows: list[Row] = []
    for noise_hu in NOISE_LEVELS_HU:
        ct = add_noise(crop, noise_hu, trial.lesion)
        (candidate,) = create_candidates(ct, [trial.prompt], model, LiverSettings(always_outline=True))
        masks = {
            "default": get_mask(candidate.segment(NO_CORRECTIONS)),
            "no cliques": get_mask(
                replace(candidate, segmenter=_disable_cliques(model.segmenter)).segment(NO_CORRECTIONS)
            ),
            **{name: baseline(ct, trial.prompt) for name, baseline in baselines.items()},
        }
        rows += [
            {
                columns.NOISE: noise_hu,
                columns.METHOD: name,
                DICE: compute_mask_dice(mask, scan.masks[trial.lesion]),
            }
            for name, mask in masks.items()
        ]
    return rows


def _simulate_corrections(
    candidate: LiverCandidate, segmentation: LesionSegmentation | NoLesion | None, reference: Volume
) -> Volume | None:
    """Return the mask after ``CORRECTION_POINT_COUNT`` points, each deepest in the remaining error."""
    include: list[Vector] = []
    exclude: list[Vector] = []
    image_grid = candidate.ct.grid
    for _ in range(CORRECTION_POINT_COUNT):
        crops = [reference, *([segmentation.mask] if segmentation else [])]
        grid = image_grid.crop(
            image_grid.compute_window(np.vstack([crop.grid.compute_corners_ras() for crop in crops]), 2.0)
        )
        grid = grid.crop(tuple(slice(None, None, n // 64 + 1) for n in grid.shape))
        reference_array = reference.resample_mask(grid)
        mask = segmentation.mask.resample_mask(grid) if segmentation else np.zeros_like(reference_array)
        depths = [
            ndimage.distance_transform_edt(np.pad(error_mask, 1), sampling=grid.spacing_mm)
            for error_mask in (reference_array & ~mask, mask & ~reference_array)
        ]
        if not np.any(depths):
            break
        is_false_positive, *voxel = np.unravel_index(np.argmax(depths), np.shape(depths))
        (exclude if is_false_positive else include).append(to_vector(grid.to_ras(np.subtract(voxel, 1))))
        try:
            segmentation = candidate.segment(Corrections(tuple(include), tuple(exclude)))
        except InputError:  # an include point is too far from the lesion
            break
    return get_mask(segmentation)


def _score_mask(mask: Volume | None, reference: Volume, scan: LabelledScan) -> Row:
    if mask is None or (mask := mask.crop_to_foreground()) is None:
        return {columns.OUTLINED: 0, DICE: 0.0, columns.DIAMETER_ERROR: 100.0}
    error_percent = 100 * abs(
        compute_diameter_mm(mask, scan.ct.grid) / compute_diameter_mm(reference, scan.ct.grid) - 1
    )
    bands = dict(
        zip(columns.BANDS, compute_band_errors_percent(mask, reference, columns.BAND_WIDTHS_MM), strict=True)
    )
    return {
        columns.OUTLINED: 1,
        **compute_agreement(mask, reference),
        columns.DIAMETER_ERROR: error_percent,
        **bands,
    }


def _describe_lesion(scan: LabelledScan, number: int) -> dict[Column, Value]:
    window = scan.ct.grid.compute_window(scan.masks[number].grid.compute_corners_ras(), 6.0)
    hu, is_lesion = scan.ct.array[window], scan.lesions.array[window] == number
    liver = scan.liver_mask.array[window] if scan.liver_mask else np.ones_like(is_lesion)
    is_background = liver & (scan.lesions.array[window] == 0)
    is_subcapsular = (ndimage.binary_dilation(is_lesion) & ~liver).any()
    return {
        columns.CASE: scan.name,
        columns.PATIENT: scan.patient,
        columns.LESION: number,
        columns.DIAMETER: compute_diameter_mm(scan.masks[number], scan.ct.grid),
        columns.SLICE_STEP: float(scan.ct.grid.spacing_mm[0]),
        columns.CONTRAST: float(np.median(hu[is_lesion]) - np.median(hu[is_background]))
        if is_background.any()
        else None,
        columns.SITE: ("subcapsular" if is_subcapsular else "deep") if scan.liver_mask else None,
    }


def get_mask(segmentation: LesionSegmentation | NoLesion | None) -> Volume | None:
    """Return the mask of a candidate's result, or None if it found no lesion."""
    return segmentation.mask if segmentation else None


def compute_mask_dice(mask: Volume | None, other_mask: Volume | None) -> float:
    """Return the Dice of two boolean crops of one grid; 0 if either is None."""
    if mask is None or other_mask is None:
        return 0.0
    shared_size = int((mask.array & other_mask.resample_mask(mask.grid)).sum())
    return float(compute_dice_from_sizes(shared_size, int(mask.array.sum()), int(other_mask.array.sum())))
