"""Finds the diagnostic scans, and the dynamic contrast-enhanced exam, among the series of a study."""

import re
from collections import Counter
from collections.abc import Sequence
from math import isclose

import numpy as np

from tumorseg.files.dicom.selection import create_selection_error, get_study_key, is_auxiliary_series
from tumorseg.files.dicom.series import (
    COMPLEX_TYPES,
    COMPONENT_TYPES,
    FAT_TYPES,
    IN_AND_OPPOSED_PHASE_TYPES,
    WATER_TYPES,
    Series,
)
from tumorseg.files.dicom.stacks import group_by
from tumorseg.files.dicom.timing import get_acquisition_time_s

MIN_PHASES = 3
PARALLEL_COSINE = 0.98
PARAMETER_TOLERANCE = 0.1
"""Relative difference within which echo times, repetition times and flip angles are the same."""
MAX_T1_REPETITION_MS = 1000.0
NOT_T1_TYPES = COMPLEX_TYPES | FAT_TYPES | {"DIFFUSION"}
NOT_T1_WORDS = {"t2", "stir", "tirm", "dwi", "dti", "adc", "diff", "diffusion"}
PRE_WORDS = {"pre", "precontrast", "pregad", "native", "mask", "baseline"}
POST_WORDS = {"post", "postcontrast", "postgad", "pass", "late", "delay", "delayed"}
PHASE_WORDS = PRE_WORDS | POST_WORDS | {"ph", "phase", "st", "nd", "rd", "th", "early", "min", "s"}
PHASE_WORDS |= {"dyn", "dynamic", "dce", "contrast", "c", "gad", "gd"}
"""What may differ between the descriptions of one exam's phases, besides numbers."""
GE_POST_PREFIX = re.compile(r"Ph\d+/")
WATER_DESCRIPTION = re.compile(r"_W$|\bWATER:")
"""As Siemens and GE name Dixon water images."""


def select_diagnostic_series(all_series: Sequence[Series]) -> list[Series]:
    """Leave out localisers, subtractions, projections, reformats and, beside 3D scans, single images.

    Raises:
        InputError: If nothing remains.
    """
    scans = [series for series in all_series if not is_auxiliary_series(series)]
    if not scans:
        raise create_selection_error("There are only localisers, subtractions and projections", all_series)
    scans = [series for series in scans if len(series.positions) > 1 or _is_dynamic(series)] or scans
    originals = [series for series in scans if "DERIVED" not in series.image_type]

    def is_reformat(series: Series) -> bool:
        sources = [source for source in originals if get_study_key(source) == get_study_key(series)]
        return bool(sources) and not any(_are_parallel(series, source) for source in sources)

    return [series for series in scans if not is_reformat(series)]


def find_dynamic_exam(candidates: Sequence[Series]) -> list[Series] | None:
    """Find the series that make up the one contrast-enhanced MR exam.

    Args:
        candidates: As ``select_diagnostic_series`` returns them.

    Returns:
        The series, any that is described as pre-contrast first; None if there is no such exam.

    Raises:
        InputError: If there are several exams, or it is uncertain which series are its phases.
    """
    t1_series = _remove_dixon_siblings([series for series in candidates if _may_be_t1(series)])
    exams = [group for group in _group_by_protocol(t1_series) if _count_phases(group) >= MIN_PHASES]
    if not exams and _count_phases(t1_series) >= MIN_PHASES:
        is_one_protocol = all(_have_same_protocol_and_grid(t1_series[0], series) for series in t1_series)
        exams = [t1_series] if is_one_protocol else []
    if len({get_study_key(exam[0]) for exam in exams}) == 1:
        exams = [exam for exam in exams if "DERIVED" not in exam[0].image_type or _is_water(exam[0])] or exams
    if not exams:
        return None
    if len(exams) > 1:
        raise create_selection_error("There are several dynamic exams", candidates)
    exam = sorted(exams[0], key=lambda series: not series.words & PRE_WORDS)
    if ambiguity := _describe_ambiguity(exam, t1_series):
        raise create_selection_error(ambiguity, candidates)
    return exam


def _remove_dixon_siblings(candidates: Sequence[Series]) -> list[Series]:
    """Fat dilutes the enhancement of in-phase and opposed-phase images, so the water images replace them."""
    water_series = list(filter(_is_water, candidates))

    def is_sibling(series: Series, water: Series) -> bool:
        start_s = get_acquisition_time_s(series.first)
        is_simultaneous = start_s is not None and series.start == water.start
        is_marked = bool(series.image_type & IN_AND_OPPOSED_PHASE_TYPES) and start_s is None
        return get_study_key(series) == get_study_key(water) and (is_simultaneous or is_marked)

    return [
        series
        for series in candidates
        if series in water_series or not any(is_sibling(series, water) for water in water_series)
    ]


def _describe_ambiguity(exam: Sequence[Series], candidates: Sequence[Series]) -> str:
    """Why taking these series as one exam, with its first phase as the baseline, might be wrong; or ""."""
    first = exam[0]
    for other in candidates:
        is_similar = _have_same_protocol_and_grid(first, other) or other.words & PRE_WORDS
        if other not in exam and _have_same_protocol(first, other) and is_similar:
            return f"{other.name} may or may not be a phase of the exam"
    start_counts = Counter(get_acquisition_time_s(series.first) for series in exam)
    if sum(map(_is_dynamic, exam)) > 1 or sum(count > 1 for count in start_counts.values()) > 1:
        return "The phases seem to be there twice"
    if not first.words & PRE_WORDS and all(map(_is_post_contrast, exam)):
        return "Every series of the exam is described as post-contrast, but a pre-contrast phase is needed"
    if _has_several_baselines(exam):
        return "Several series seem to be pre-contrast, but the exam needs just one"
    for series in exam:
        for other in exam:
            if _have_same_protocol_and_grid(series, other) and len(series.positions) < len(other.positions):
                return f"{series.name} has fewer slices than another phase, so it may have a missing slice"
    return ""


def _has_several_baselines(exam: Sequence[Series]) -> bool:
    single_phases = [series for series in exam if series.phase_count == 1]
    with_agent = [series for series in exam if series.first.get_text("ContrastBolusAgent")]
    without_agent_count = sum(
        series not in with_agent and not _is_post_contrast(series) for series in single_phases
    )
    named_pre_count = sum(
        bool(series.words & PRE_WORDS) and not series.words & POST_WORDS for series in single_phases
    )
    return (bool(with_agent) and without_agent_count > 1) or 1 < named_pre_count < len(exam)


def _group_by_protocol(candidates: Sequence[Series]) -> list[list[Series]]:
    """Series with the same settings, and the same description but for the words that name a phase."""
    groups = []
    for remaining in group_by(candidates, lambda series: series.words - PHASE_WORDS):
        while remaining:
            groups.append([series for series in remaining if _have_same_protocol(remaining[0], series)])
            remaining = [series for series in remaining if series not in groups[-1]]
    return groups


def _have_same_protocol(series: Series, other: Series) -> bool:
    """Return whether nothing recorded says that the two were acquired or processed differently."""
    for keywords in (("EffectiveEchoTime", "EchoTime"), ("RepetitionTime",), ("FlipAngle",)):
        value, other_value = series.first.get_number(*keywords), other.first.get_number(*keywords)
        if value and other_value and not isclose(value, other_value, rel_tol=PARAMETER_TOLERANCE):
            return False
    return (
        get_study_key(series) == get_study_key(other)
        and _are_parallel(series, other)
        and _is_fat_saturated(series) == _is_fat_saturated(other)
        and not (series.image_type ^ other.image_type) & (COMPONENT_TYPES | {"DERIVED"})
    )


def _have_same_protocol_and_grid(series: Series, other: Series) -> bool:
    same_pixels = np.allclose(series.first.steps_mm, other.first.steps_mm, atol=0.01)
    return _have_same_protocol(series, other) and series.first.shape == other.first.shape and same_pixels


def _is_dynamic(series: Series) -> bool:
    return _may_be_t1(series) and series.phase_count >= MIN_PHASES


def _is_fat_saturated(series: Series) -> bool:
    return "FS" in series.first.get_text("ScanOptions").split("\\")


def _is_post_contrast(series: Series) -> bool:
    return bool(series.words & POST_WORDS or GE_POST_PREFIX.match(series.description))


def _is_water(series: Series) -> bool:
    return bool(series.image_type & WATER_TYPES or WATER_DESCRIPTION.search(series.description))


def _may_be_t1(series: Series) -> bool:
    has_long_repetition = (series.first.get_number("RepetitionTime") or 0) > MAX_T1_REPETITION_MS
    has_other_contrast = series.words & NOT_T1_WORDS or series.image_type & NOT_T1_TYPES
    return series.first.get_text("Modality") == "MR" and not has_long_repetition and not has_other_contrast


def _are_parallel(series: Series, other: Series) -> bool:
    return bool(abs(series.first.normal @ other.first.normal) > PARALLEL_COSINE)


def _count_phases(group: Sequence[Series]) -> int:
    return sum(series.phase_count for series in group)
