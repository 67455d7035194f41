"""Running the pipeline into an earlier result, around its edited and accepted lesions. No MRML here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from time import perf_counter

from tumorseg.analysis.cache import CachedCandidate, SegmentationCache, SourcedCandidate
from tumorseg.analysis.detections import find_superseded_detections
from tumorseg.analysis.lesions import finalize_lesions
from tumorseg.analysis.measurement import SEGMENT, measure_segment
from tumorseg.analysis.pipeline import Request, analyze_request, run_pipeline
from tumorseg.analysis.record import LesionRecord, PromptSource, ResultRecord
from tumorseg.files.results.lesions import create_segmentation_from_mask
from tumorseg.imaging.prompts import NO_CORRECTIONS, Box, Corrections, Prompt
from tumorseg.imaging.segments import Segment
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import FOUND, REMOVED, Candidate, Lesion, LesionSegmentation, Measurement
from tumorseg.measure.result import Result
from tumorseg.progress import Progress, scale_progress, track_progress


@dataclass(frozen=True, eq=False)
class LesionState:
    """A lesion's record, with its segment as it is now."""

    entry: LesionRecord
    mask: Volume | None = None
    digest: str = ""
    name: str = ""
    accepted: bool = False

    @property
    def is_edited(self) -> bool:
        return self.digest != self.entry.segmented_digest

    @property
    def is_protected(self) -> bool:
        """Whether no run may change its mask."""
        return self.is_edited or self.accepted or self.entry.origin is None


@dataclass(frozen=True, eq=False)
class ResultUpdate:
    """What a run computed, for the scene to write."""

    result: Result
    record: ResultRecord
    cache: SegmentationCache
    origins: Mapping[int, PromptSource] = field(default_factory=dict)
    """By number, for the lesions that the method segmented."""
    kept: Mapping[int, LesionState] = field(default_factory=dict)
    """By number, for the lesions whose segments stay as they are."""
    notes: tuple[str, ...] = ()
    maps: Mapping[str, Volume] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class IncrementalRun:
    """One run into a result. With no ``states``, the result is new."""

    request: Request
    record: ResultRecord
    cache: SegmentationCache
    states: Sequence[LesionState] = ()
    organ_mask: Volume | None = None
    """The result's liver as it is now."""
    is_organ_edited: bool = False
    measure_only: bool = False

    def run(self, progress: Progress) -> ResultUpdate:
        """Run the pipeline with this run's first step."""
        updates = []

        def analyze(_: Request, progress: Progress) -> Result:
            updates.append(
                self._measure_segments(progress) if self.measure_only else self._segment_lesions(progress)
            )
            return updates[0].result

        result, maps = run_pipeline(self.request, progress, analyze=analyze)
        (update,) = updates
        # The record keeps the first step's notes, so that those of an earlier risk model do not accumulate.
        record = replace(self.record, run_notes=update.result.run_notes)
        return replace(update, result=result, record=record, maps=maps)

    def _measure_segments(self, progress: Progress) -> ResultUpdate:
        base = self._create_base_result()
        result = replace(base, lesions=tuple(self._measure_states(base, self.states, progress)))
        return ResultUpdate(
            result, self.record, self.cache, kept={state.entry.number: state for state in self.states}
        )

    def _segment_lesions(self, progress: Progress) -> ResultUpdate:
        record = self.record
        if not record.last_number and not self.is_organ_edited:
            return self._segment_first(progress)
        states = {state.entry.number: state for state in self.states}
        kept = {number: state for number, state in states.items() if state.is_protected}
        excluded_sources = [*record.deleted, *(state.entry.origin for state in kept.values())]
        base, cache = self._update_candidates(excluded_sources, scale_progress(progress, 0, 0.8))
        searched = [pair for pair in cache.searched or () if not any(map(pair[0].matches, excluded_sources))]
        superseded = find_superseded_detections(
            [candidate for _, candidate in cache.prompted], [candidate for _, candidate in searched]
        )
        searched = [pair for index, pair in enumerate(searched) if index not in superseded]
        replaceable = [state.entry for number, state in states.items() if number not in kept]
        numbered = _assign_numbers([*cache.prompted, *searched], replaceable, record.last_number)
        origins = {number: source for number, (source, _) in numbered.items()}

        protected = self._measure_states(base, list(kept.values()), scale_progress(progress, 0.8, 0.85))
        fixed_lesions = [
            replace(lesion, outline=create_segmentation_from_mask(lesion.outline.mask))
            for lesion in protected
            if lesion.outline
        ]
        candidates: dict[int, Candidate] = {
            lesion.number: _FixedCandidate(lesion.outline) for lesion in fixed_lesions if lesion.outline
        }
        fixed_numbers = ", ".join(map(str, candidates))
        candidates |= {number: candidate for number, (_, candidate) in numbered.items()}
        result = finalize_lesions(
            base,
            candidates,
            record.corrections,
            start_time_s=perf_counter(),
            progress=scale_progress(progress, 0.85, 1),
            measured_lesions=[*cache.segmented_lesions, *fixed_lesions],
        )
        cache = replace(cache, segmented_lesions=result.lesions)
        segmented = [
            _carry_identity(lesion, source, states.get(lesion.number))
            for lesion in result.lesions
            if (source := origins.get(lesion.number)) and (lesion.outline or not source.searched)
        ]
        lesions = tuple(sorted([*protected, *segmented], key=lambda lesion: lesion.number))
        note = f"Edited, accepted or made elsewhere, and so left as is: lesion {fixed_numbers}."
        return ResultUpdate(
            replace(result, lesions=lesions), record, cache, origins, kept, (note,) if fixed_numbers else ()
        )

    def _segment_first(self, progress: Progress) -> ResultUpdate:
        """Run the method directly: there is no lesion to protect yet."""
        record, request = self.record, self.request
        if record.searched and record.prompts:
            request = replace(request, options={**request.options, "detect": True})
        result = analyze_request(request, progress)
        pairs, prompt_count = _pair_candidates(result, record.prompts), len(record.prompts)
        searched = pairs[prompt_count:] if record.searched else None
        cache = replace(
            self.cache, prompted=pairs[:prompt_count], searched=searched, segmented_lesions=result.lesions
        )
        origins = {number: source for number, (source, _) in zip(result.candidates, pairs, strict=True)}
        return ResultUpdate(result, self.record, cache, origins)

    def _update_candidates(
        self, excluded_sources: Sequence[PromptSource | None], progress: Progress
    ) -> tuple[Result, SegmentationCache]:
        """Run the method for what the cache lacks. Returns the result without lesions, and the new cache."""
        record, cache, base = self.record, self.cache, self._create_base_result()
        sources = [
            source
            for source in map(PromptSource, record.prompts)
            if not any(map(source.matches, excluded_sources))
        ]
        cached = dict(cache.prompted)
        if missing := [source.prompt for source in sources if _find_candidate(source, cached) is None]:
            request = replace(self.request, prompts=missing, corrections=NO_CORRECTIONS)
            result = analyze_request(request, scale_progress(progress, 0, 0.5 if record.searched else 1))
            cached |= _pair_candidates(result, missing)
            base = self._merge_base_result(base, result)
        prompted = tuple(
            (source, candidate) for source in sources if (candidate := _find_candidate(source, cached))
        )
        cache = replace(cache, prompted=prompted)
        if record.searched and cache.searched is None:
            request = replace(self.request, prompts=(), corrections=NO_CORRECTIONS)
            result = analyze_request(request, scale_progress(progress, 0.5, 1))
            cache = replace(cache, searched=_pair_candidates(result, ()))
            base = self._merge_base_result(base, result)
        return base, cache

    def _create_base_result(self) -> Result:
        record, image = self.record, self.request.image
        notes = record.run_notes
        if not notes and isinstance(image, DynamicSeries):
            from tumorseg.analysis.breast import create_series_notes

            notes = create_series_notes(image, self.request.settings)
        return Result(
            record.organ,
            image,
            record.settings,
            record.model_metadata,
            notes,
            corrections=record.corrections,
            organ_mask=self.organ_mask,
            values=record.scan_row,
        )

    def _merge_base_result(self, base: Result, result: Result) -> Result:
        organ_mask = base.organ_mask if self.is_organ_edited else result.organ_mask or base.organ_mask
        return replace(result, lesions=(), organ_mask=organ_mask, values={**base.values, **result.values})

    def _measure_states(
        self, base: Result, states: Sequence[LesionState], progress: Progress
    ) -> list[Lesion]:
        return [
            _apply_state(self._measure_state(base, state), state)
            for state in track_progress(states, progress, "Measuring")
        ]

    def _measure_state(self, base: Result, state: LesionState) -> Lesion:
        entry, stored = state.entry, state.entry.lesion
        if state.mask is None:
            if not entry.segment_id:
                return stored
            return replace(
                stored, status=REMOVED, measurement=stored.measurement.drop_mask_measures(), diameters=()
            )
        if cached := self.cache.lesions.get((entry.number, state.digest)):
            return cached
        lesion = measure_segment(base, Segment(entry.number, "", state.mask), stored)
        if lesion.outline is None or state.digest != entry.measured_digest:
            return lesion
        # The mask is unchanged, so the cells that only the method knows, such as the confidence, still hold.
        values = {**lesion.measurement.values, **stored.measurement.values}
        return replace(
            lesion,
            status=stored.status,
            outline=replace(lesion.outline, confidence=entry.confidence),
            measurement=replace(lesion.measurement, values=values),
        )


def _apply_state(lesion: Lesion, state: LesionState) -> Lesion:
    """Give a lesion its segment's current name and review state."""
    values = lesion.measurement.values
    if SEGMENT in state.entry.lesion.measurement.values:
        values = {**values, SEGMENT: state.name}
    return replace(
        lesion,
        name=_get_user_name(state),
        edited=state.is_edited,
        accepted=state.accepted,
        measurement=replace(lesion.measurement, values=values),
    )


def _get_user_name(state: LesionState) -> str:
    if not state.entry.segment_id:
        return state.entry.lesion.name
    return "" if state.name == Lesion(state.entry.number, FOUND).segment_name else state.name


def _carry_identity(lesion: Lesion, source: PromptSource, state: LesionState | None) -> Lesion:
    """A lesion that is segmented again keeps its UID and name. A new markup name replaces the name."""
    lesion = lesion if source.searched else replace(lesion, prompt=source.prompt, name=source.prompt.name)
    if state is None or state.entry.origin is None:
        return lesion
    is_renamed = source.prompt.name != state.entry.origin.prompt.name
    if is_renamed and not source.matches(state.entry.origin):
        return lesion  # another markup took over the number
    name = lesion.name if is_renamed and lesion.name else _get_user_name(state)
    return replace(lesion, name=name, tracking_uid=state.entry.lesion.tracking_uid)


def _pair_candidates(result: Result, prompts: Sequence[Prompt]) -> tuple[SourcedCandidate, ...]:
    """A lesion that a search found is identified by its bounding box."""
    outlines = result.outlines

    def get_source(number: int) -> PromptSource:
        if number <= len(prompts):
            return PromptSource(prompts[number - 1])
        mask = outlines[number].mask.crop_to_foreground() if number in outlines else None
        return PromptSource(
            Box.from_grid(mask.grid) if mask else result.candidates[number].prompt, searched=True
        )

    return tuple(
        (get_source(number), CachedCandidate(candidate)) for number, candidate in result.candidates.items()
    )


def _find_candidate(source: PromptSource, cached: Mapping[PromptSource, Candidate]) -> Candidate | None:
    return cached.get(source) or next((cached[other] for other in cached if source.matches(other)), None)


def _assign_numbers(
    pairs: Sequence[SourcedCandidate], earlier: Sequence[LesionRecord], last_number: int
) -> dict[int, SourcedCandidate]:
    """Number the candidates. A prompt keeps its number; a new one takes a freed number or the next."""
    free = {entry.number: entry.origin for entry in earlier}
    numbers = []
    for source, _ in pairs:
        numbers.append(next((number for number, other in free.items() if source.matches(other)), 0))
        free.pop(numbers[-1], None)
    spare_numbers = chain(free, count(last_number + 1))
    return {number or next(spare_numbers): pair for number, pair in zip(numbers, pairs, strict=True)}


@dataclass(frozen=True)
class _FixedCandidate:
    """A protected lesion: no other takes its voxels, and correction points do not move it."""

    outline: LesionSegmentation

    @property
    def prompt(self) -> Prompt:
        return Box.from_grid(self.outline.mask.grid)

    def segment(self, corrections: Corrections) -> LesionSegmentation:
        return self.outline

    def measure(self, mask: Volume) -> Measurement:
        return Measurement()
