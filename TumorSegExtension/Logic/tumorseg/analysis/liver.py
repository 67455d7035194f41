"""Segment and measure the liver and its tumours in CT."""

from collections.abc import Sequence
from os import PathLike
from time import perf_counter

import numpy as np
from scipy.special import logit

from tumorseg.analysis.detections import find_superseded_detections
from tumorseg.analysis.lesions import check_prompts, finalize_lesions, resolve_overlaps
from tumorseg.errors import InputError
from tumorseg.files.models import read_model, read_shipped_model
from tumorseg.imaging.mask_checks import match_mask_to_image
from tumorseg.imaging.prompts import NO_CORRECTIONS, Corrections, Point, Prompt, to_vector
from tumorseg.imaging.volume import Volume
from tumorseg.inference.threads import limit_blas_threads, map_in_threads
from tumorseg.liver.candidate import LiverCandidate
from tumorseg.liver.contrast_phase import classify_contrast_phase
from tumorseg.liver.detection import Detection, LiverSearch, search_liver, verify_presence
from tumorseg.liver.model import LiverModel, LiverNetworks
from tumorseg.liver.organ import convert_liver_mask, is_in_liver, predict_liver, segment_organ
from tumorseg.liver.preprocessing import require_hounsfield
from tumorseg.liver.ray_model.model import RayModel
from tumorseg.liver.ray_model.patch_cache import PatchCache
from tumorseg.liver.settings import LiverSettings
from tumorseg.liver.views import locate_lesion
from tumorseg.measure.contrast_phase import CONTRAST_PHASE
from tumorseg.measure.result import Result
from tumorseg.measure.size import LONGEST_DIAMETER, measure_size
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress

MIN_DETECTION_LOG_ODDS = 4.0
"""A detection is reported from this sum of the detector's log-odds and half the lesion network's."""


def segment_liver(
    ct: Volume,
    prompts: Sequence[Prompt] = (),
    *,
    liver_mask: Volume | None = None,
    detect: bool = False,
    corrections: Corrections = NO_CORRECTIONS,
    settings: LiverSettings | None = None,
    model: LiverModel | RayModel | str | PathLike[str] | None = None,
    progress: Progress = ignore_progress,
) -> Result:
    """Segment and measure each prompt's lesion or, without prompts, the liver and all its lesions.

    Args:
        ct: A contrast-enhanced CT in HU.
        prompts: A line, box or point for each lesion, in RAS millimetres.
        liver_mask: The liver on any grid, with or without its tumours. It replaces the predicted one.
        detect: Search the whole liver even if there are prompts. Further lesions follow the prompted ones.
        corrections: Include and exclude points.
        settings: None for the defaults.
        model: A model or its file; None for the shipped model of ``settings.preset``.
        progress: Progress callback.

    Returns:
        One lesion for each prompt, then the detected ones by falling volume. ``organ_mask`` and the
        contrast phase in ``values`` are set after a search, or if ``liver_mask`` is given. The phase is
        also set if a prompt gives no lesion.

    Raises:
        InputError: If ``ct`` is not in HU, a prompt lies outside it, or a search finds no liver.
    """
    settings = settings or LiverSettings()
    check_prompts(ct.grid, prompts)
    require_hounsfield(ct)
    model = load_liver_model(model, settings.preset)
    with limit_blas_threads():
        start_time_s, networks, search = perf_counter(), get_networks(model), None
        liver = liver_mask and convert_liver_mask(match_mask_to_image(liver_mask, ct), ct)
        if detect or not prompts:
            progress(0, "Segmenting the liver")
            region = liver or segment_organ(networks.organ, ct)
            progress(0.15, "Searching the liver")
            search = search_liver(networks.detector, ct, region)
            liver = liver or search.create_liver_mask(ct.grid)
        candidates = create_candidates(
            ct, prompts, model, settings, liver, scale_progress(progress, 0.3, 0.5)
        )
        if search and liver:
            detected = _detect_lesions(ct, search, liver, model, settings, scale_progress(progress, 0.5, 0.9))
            candidates += _select_new_lesions(candidates, detected)
        # 'no lesion found' needs a phase that can show one, so it is worth segmenting the liver.
        is_any_empty = any(candidate.segment(NO_CORRECTIONS) is None for candidate in candidates)
        phase_mask = liver or (_predict_coarse_liver(networks, ct) if is_any_empty else None)
        values = {CONTRAST_PHASE: classify_contrast_phase(ct, phase_mask).value} if phase_mask else {}
        return finalize_lesions(
            Result("liver", ct, settings, model.metadata, organ_mask=liver, values=values),
            dict(enumerate(candidates, 1)),
            corrections,
            start_time_s=start_time_s,
            progress=scale_progress(progress, 0.9 if search else 0.5, 1),
        )


def load_liver_model(
    model: LiverModel | RayModel | str | PathLike[str] | None, preset: str = "default"
) -> LiverModel | RayModel:
    """Return ``model``, the model in its file, or for None the shipped one of ``preset``."""
    if model is None:
        return read_shipped_model(LiverModel, f"liver-{preset}")
    if isinstance(model, LiverModel | RayModel):
        return model
    model_classes: tuple[type[LiverModel | RayModel], ...] = LiverModel, RayModel
    return read_model(model_classes, model)


def get_networks(model: LiverModel | RayModel | None = None) -> LiverNetworks:
    """Return the networks of ``model``, or the shipped ones if it has none."""
    return (isinstance(model, LiverModel) and model.networks) or read_shipped_model(
        LiverNetworks, "liver-networks"
    )


def create_candidates(
    ct: Volume,
    prompts: Sequence[Prompt],
    model: LiverModel | RayModel,
    settings: LiverSettings,
    liver: Volume | None = None,
    progress: Progress = ignore_progress,
) -> list[LiverCandidate]:
    """Run the lesion locator at each prompt.

    Args:
        ct: The image, in HU.
        prompts: In RAS millimetres.
        model: The liver model, of either format.
        settings: The segmentation settings.
        liver: A boolean liver mask; None to predict it near the prompts.
        progress: Progress callback.

    Returns:
        A candidate for each prompt, in order.
    """
    upright, remaining = ct.reorient_to_canonical(), track_progress(prompts, progress, "Locating lesion")
    if isinstance(model, RayModel):
        return [
            LiverCandidate(
                prompt,
                ct,
                model.locator.locate_lesion(PatchCache(upright), prompt),
                model.segmenter,
                settings,
            )
            for prompt in remaining
        ]
    networks = get_networks(model)
    if prompts and liver is None:
        log_odds = predict_liver(
            networks.organ, ct, np.vstack([prompt.get_extreme_points_ras() for prompt in prompts])
        )
        liver = Volume(log_odds.array > 0, log_odds.grid)

    def create_candidate(prompt: Prompt) -> LiverCandidate:
        view = locate_lesion(networks.lesion, upright, prompt)
        assert liver
        if is_hepatic := is_in_liver(view, liver):
            view = verify_presence(networks.detector, view, liver)
        candidate = LiverCandidate(prompt, ct, view, model.segmenter, settings, is_hepatic)
        candidate.segment(NO_CORRECTIONS)  # cached, so that the CRF also runs in this thread
        return candidate

    return [
        candidate for _, candidate in zip(remaining, map_in_threads(create_candidate, prompts), strict=True)
    ]


def _predict_coarse_liver(networks: LiverNetworks, ct: Volume) -> Volume | None:
    try:
        log_odds = segment_organ(networks.organ, ct)
    except InputError:  # a crop or a phantom
        return None
    return Volume(log_odds.array > 0, log_odds.grid)


def _detect_lesions(
    ct: Volume,
    search: LiverSearch,
    liver: Volume,
    model: LiverModel | RayModel,
    settings: LiverSettings,
    progress: Progress,
) -> list[LiverCandidate]:
    upright = ct.reorient_to_canonical()
    if isinstance(model, RayModel):
        return [
            LiverCandidate(
                Point(to_vector(found.ellipsoid.centre_ras)),
                ct,
                found,
                model.segmenter,
                settings,
                is_detected=True,
            )
            for found in model.detect_lesions(upright, liver, progress)
        ]
    network, detections = get_networks(model).lesion, search.list_detections()

    def verify_detection(detection: Detection) -> LiverCandidate | None:
        view = locate_lesion(network, upright, detection.box)
        log_odds = logit(np.clip([detection.peak_probability, view.presence], 1e-3, 1 - 1e-3)) @ (1, 0.5)
        if log_odds < MIN_DETECTION_LOG_ODDS or not is_in_liver(view, liver):
            return None
        candidate = LiverCandidate(detection.box, ct, view, model.segmenter, settings, is_detected=True)
        candidate.segment(NO_CORRECTIONS)
        return candidate

    remaining, verified = (
        track_progress(detections, progress, "Checking candidate"),
        map_in_threads(verify_detection, detections),
    )
    return [candidate for _, candidate in zip(remaining, verified, strict=True) if candidate]


def _select_new_lesions(
    prompted: Sequence[LiverCandidate], detected: Sequence[LiverCandidate]
) -> list[LiverCandidate]:
    """Return the detections that are large enough and overlap no other lesion, by falling volume."""
    if not detected:
        return []
    grid, min_diameter_mm = detected[0].ct.grid, detected[0].settings.min_diameter_mm
    superseded = find_superseded_detections(prompted, detected)
    segmentations = {
        index: lesion
        for index, candidate in enumerate(detected)
        if index not in superseded and (lesion := candidate.segment(NO_CORRECTIONS))
    }
    # The largest first, so that part of a lesion counts as a duplicate of the whole.
    order = sorted(segmentations, key=lambda index: -segmentations[index].mask.array.sum())
    distinct, _ = resolve_overlaps({index: segmentations[index] for index in order}, grid)
    voxel_counts = {
        index: int(mask.array.sum())
        for index, lesion in distinct.items()
        if (mask := lesion.mask.crop_to_foreground())
        and float(measure_size(mask, grid)[0][LONGEST_DIAMETER] or 0) >= min_diameter_mm
    }
    return [detected[index] for index in sorted(voxel_counts, key=lambda index: -voxel_counts[index])]
