"""Risk features measured in exams, under each segmentation method."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from tumorseg.analysis.breast import segment_breast
from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.analysis.radiomics import add_radiomics
from tumorseg.errors import InputError
from tumorseg.files.case_table import Case
from tumorseg.files.images.reading import read_segments, read_series
from tumorseg.files.markups import read_prompts
from tumorseg.imaging.prompts import Box, Prompt
from tumorseg.imaging.segments import Segment
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import Lesion
from tumorseg.measure.radiomics import FEATURE_PREFIX
from tumorseg.progress import Progress, track_progress
from tumorseg.risk.model import Protocol
from tumorseg.risk.settings import RiskSettings
from tumorseg.study.breast.baselines import ALL_METHODS
from tumorseg.study.risk.features import (
    FeatureSet,
    ScoredCase,
    check_scores,
    format_names,
    require_score,
    select_candidates,
)

REFERENCE = "reference"
DEFAULT = "default"


@dataclass(frozen=True, eq=False)
class ScoredExam:
    """A case in memory. Its score belongs to its largest lesion."""

    case: str
    series: DynamicSeries
    score: float | None
    references: tuple[Volume, ...] = ()
    """A mask for each outlined lesion."""
    prompts: tuple[Prompt, ...] = ()
    patient: str = ""


def measure_exam_features(
    cases: Sequence[Case | ScoredExam], settings: RiskSettings, *, compare: bool, progress: Progress
) -> list[FeatureSet]:
    """Measure the largest lesion of every case.

    Args:
        cases: Scored cases, on disk or in memory.
        settings: Selects the segmentation method and the candidate features.
        compare: Measure under every applicable method, not only the preferred one.
        progress: Progress callback.

    Returns:
        One feature set per method, the preferred one first.

    Raises:
        InputError: If a score, reference or prompt is missing, or the exams differ in their phases.
    """
    patients = [case.patient or case.case for case in cases]
    scores = [require_score(case.score, f"Case {case.case}") for case in cases]
    check_scores(patients, scores, settings.cutoff, "Among the cases")
    prompts = [_load_prompts(case) for case in cases]
    methods = _find_applicable_methods(cases, prompts, settings.method)
    measured: dict[str, list[ScoredCase]] = {method: [] for method in (methods if compare else methods[:1])}
    omitted: dict[str, dict[str, list[str]]] = {method: {} for method in measured}
    phase_counts, times = [], []
    for index, case in enumerate(track_progress(cases, progress, "Measuring case")):
        with _prefix_errors_with_case(case):
            series = _load_series(case)
            phase_counts.append(len(series.phases) - 1)
            times.append(series.compute_elapsed_s())
            if phase_counts[index] != phase_counts[0] or (times[index] is None) != (times[0] is None):
                raise InputError(
                    f"it has {_describe_protocol(phase_counts[index], times[index])}, but case "
                    f"{cases[0].case} has {_describe_protocol(phase_counts[0], times[0])}. "
                    "A risk model needs exams of one kind; list the matching phases and their times for each."
                )
            for method, rows in measured.items():
                try:
                    lesion, cause = (
                        _measure_largest_lesion(method, case, series, prompts[index], settings),
                        "no lesion was found.",
                    )
                except InputError as error:
                    if method == methods[0]:
                        raise
                    lesion, cause = None, str(error)  # one method's refusal must not stop the comparison
                if lesion:
                    rows.append(
                        ScoredCase(
                            case.case, patients[index], scores[index], values := _get_numeric_values(lesion)
                        )
                    )
                    select_candidates(list(values), settings)  # a mistyped name fails at the first case
                else:
                    omitted[method].setdefault(cause, []).append(case.case)
    known_times_s = np.array([elapsed_s for elapsed_s in times if elapsed_s is not None])
    protocol = Protocol(
        phase_counts[0],
        np.array([known_times_s.min(axis=0), known_times_s.max(axis=0)]) if len(known_times_s) else None,
    )
    return [
        _create_feature_set(method, rows, omitted[method], protocol, settings)
        for method, rows in measured.items()
    ]


def _find_applicable_methods(
    cases: Sequence[Case | ScoredExam], prompts: Sequence[Sequence[Prompt]], requested_method: str
) -> list[str]:
    """Return the methods that can segment every case, the preferred one first."""
    has_reference = [bool(case.reference if isinstance(case, Case) else case.references) for case in cases]
    has_box = [any(isinstance(prompt, Box) for prompt in case_prompts) for case_prompts in prompts]
    requirements = {
        REFERENCE: ("a reference", has_reference),
        DEFAULT: ("a prompt in its markups", list(map(bool, prompts))),
    }
    requirements |= {method: ("a box in its markups", has_box) for method in ALL_METHODS if method != DEFAULT}
    applicable = [
        method
        for method, (_, is_met) in requirements.items()
        if all(is_met) and requested_method in ("auto", method)
    ]
    if not applicable:
        method = (
            requested_method if requested_method != "auto" else REFERENCE if any(has_reference) else DEFAULT
        )
        requirement, is_met = requirements[method]
        raise InputError(
            f"Case {cases[is_met.index(False)].case} lacks {requirement}, which the method '{method}' needs. "
            "Give every case a reference, or every case markups."
        )
    return applicable


@contextmanager
def _prefix_errors_with_case(case: Case | ScoredExam) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Case {case.case}: {error}") from error


def _load_prompts(case: Case | ScoredExam) -> Sequence[Prompt]:
    if isinstance(case, ScoredExam):
        return case.prompts
    with _prefix_errors_with_case(case):
        return [prompt for path in case.markups for prompt in read_prompts(path)]


def _load_series(case: Case | ScoredExam) -> DynamicSeries:
    if isinstance(case, ScoredExam):
        return case.series
    return read_series(case.images, times_s=case.times_s, injection_s=case.injection_s, series=case.series)


def _describe_protocol(post_phases: int, times: object) -> str:
    return f"{post_phases} post-contrast phases {'without' if times is None else 'with'} times"


def _measure_largest_lesion(
    method: str,
    case: Case | ScoredExam,
    series: DynamicSeries,
    prompts: Sequence[Prompt],
    settings: RiskSettings,
) -> Lesion | None:
    """Measured as any other run would, so that a model later meets the features that it learned."""
    if method == DEFAULT:
        result = segment_breast(series, prompts)
    else:
        if method != REFERENCE:
            outlines = (ALL_METHODS[method](series, box) for box in prompts if isinstance(box, Box))
            masks = [outline.mask for outline in outlines if outline and outline.mask.array.any()]
            if not masks:
                return None
        elif isinstance(case, ScoredExam):
            masks = list(case.references)
        else:
            assert case.reference is not None
            masks = [segment.mask for segment in read_segments(case.reference)]
        result = measure_segmentation(
            series, [Segment(index, "", mask) for index, mask in enumerate(masks, 1)]
        )
    sizes = {
        lesion: np.count_nonzero(lesion.outline.mask.array) for lesion in result.lesions if lesion.outline
    }
    largest = max(sizes, key=sizes.__getitem__, default=None)
    if largest and (settings.radiomics or FEATURE_PREFIX in settings.features):
        return add_radiomics(replace(result, lesions=(largest,)), settings).lesions[0]
    return largest


def _get_numeric_values(lesion: Lesion) -> Mapping[str, float | None]:
    cells = lesion.measurement.values.items()
    return {
        column.name: value for column, value in cells if column.kind is float and not isinstance(value, str)
    }


def _create_feature_set(
    method: str,
    rows: Sequence[ScoredCase],
    omitted: Mapping[str, Sequence[str]],
    protocol: Protocol,
    settings: RiskSettings,
) -> FeatureSet:
    available = list(dict.fromkeys(name for row in rows for name in row.values))
    notes = tuple(f"Left out {format_names(names)}: {cause}" for cause, names in omitted.items())
    return FeatureSet(
        method, tuple(rows), select_candidates(available, settings) if rows else (), protocol, notes
    )
