"""A cohort's review page and its plots."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from tumorseg.cohort.directory import REVIEW, FileWriter
from tumorseg.cohort.plan import Cohort
from tumorseg.cohort.response import ENDPOINTS, PatientResponse
from tumorseg.cohort.validation import MATCH, MATCHED, MISSED_COUNT, REFERENCE_DIAMETER, REFERENCE_VOLUME
from tumorseg.files.case_table import Case
from tumorseg.files.results.directory import LESIONS, REPORT
from tumorseg.measure.agreement import DICE
from tumorseg.measure.burden import LESION_COUNT
from tumorseg.measure.lesion import CONFIDENCE, DOUBTFUL, EDITED, LESION, NAME, STATUS
from tumorseg.measure.size import LONGEST_DIAMETER, VOLUME
from tumorseg.reports import cohort_plots
from tumorseg.reports.page import THUMBNAIL, render_template
from tumorseg.reports.plots import save_figure

WATERFALL, SPIDER = "waterfall.png", "spider.png"
_SHOWN_COLUMNS = (
    *(LESION, NAME, STATUS, CONFIDENCE, VOLUME, LONGEST_DIAMETER, EDITED),
    *(DICE, MATCH, REFERENCE_VOLUME, REFERENCE_DIAMETER),
)
_BLAND_ALTMAN_PLOTS = {
    "bland-altman-diameter.png": ("Longest diameter", LONGEST_DIAMETER, REFERENCE_DIAMETER, False),
    "bland-altman-volume.png": ("Volume", VOLUME, REFERENCE_VOLUME, True),
}
"""By file name: the title, the result's and the reference's column, and whether differences are relative."""


class ReviewEntry(NamedTuple):
    """One lesion on the review page."""

    case: Case
    is_segmented: bool
    cells: Mapping[str, Any]
    """``_SHOWN_COLUMNS`` and ``notes``, by name."""


@dataclass
class ReviewPage:
    """Collects what the page shows of every case."""

    cohort: Cohort
    failures: Mapping[str, str]
    """The causes, without paths."""
    patients: Sequence[PatientResponse] = ()
    patient_metadata: Mapping[str, Sequence[tuple[str, str]]] = field(default_factory=dict)
    _entries: list[ReviewEntry] = field(default_factory=list)
    _empty_cases: list[tuple[Case, bool]] = field(default_factory=list)
    """The cases without a row, and whether each is evaluable."""
    _cases_by_note: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _missed_count: int = 0

    def add_case(self, case: Case, lesion_rows: Sequence[Mapping[str, Any]], scan: Mapping[str, Any]) -> None:
        """Add a case's rows of ``lesions.csv`` and its row of ``scans.csv``."""
        names = [*(column.name for column in _SHOWN_COLUMNS), "notes"]
        for row in lesion_rows:
            self._entries.append(
                ReviewEntry(case, bool(row.get("diameters")), {name: row.get(name) for name in names})
            )
        if not lesion_rows:
            self._empty_cases.append((case, scan[LESION_COUNT.name] is not None))
        if scan["notes"]:
            self._cases_by_note[scan["notes"]].append(case.case)
        self._missed_count += scan.get(MISSED_COUNT.name, 0)

    def create_writers(self) -> dict[str, FileWriter]:
        """Return the writers of the plots and, last, of the page, by file name."""
        figures: dict[str, Any] = {}
        segmented = [entry for entry in self._entries if entry.is_segmented]
        write_page = partial(
            render_template,
            "review.html",
            organ=self.cohort.shared_job.organ,
            case_count=len(self.cohort.cases),
            segmented=sorted(segmented, key=_get_review_priority),
            unsegmented=[entry for entry in self._entries if not entry.is_segmented],
            empty_cases=self._empty_cases,
            cases_by_note=self._cases_by_note,
            failures=self.failures,
            case_urls=self._get_urls(self.cohort.results),
            response=self._summarize_response(figures) if self.patients else None,
            validation=self._summarize_validation(figures) if self.cohort.agreements else None,
            files={"table": LESIONS, "report": REPORT, "thumbnail": THUMBNAIL},
        )
        return {
            **{name: partial(save_figure, figure) for name, figure in figures.items()},
            REVIEW: write_page,
        }

    def _get_urls(self, directories: Mapping[str, Path]) -> dict[str, str]:
        root = self.cohort.directory
        return {key: quote(directory.relative_to(root).as_posix()) for key, directory in directories.items()}

    def _summarize_response(self, figures: dict[str, Any]) -> dict[str, Any]:
        """Return the values of the response section, and add its plots to ``figures``."""
        endpoint = ENDPOINTS[str(self.cohort.shared_job.organ)]
        use_dates = all(patient.has_dates for patient in self.patients if len(patient.visits) > 1)
        courses = (patient.create_trajectory(endpoint, use_dates=use_dates) for patient in self.patients)
        if trajectories := [course for course in courses if course]:
            plot_arguments = trajectories, endpoint.description, endpoint.thresholds_percent
            figures[WATERFALL] = cohort_plots.plot_waterfall(*plot_arguments)
            figures[SPIDER] = cohort_plots.plot_spider(*plot_arguments, in_weeks=use_dates)
        return {
            "patients": self.patients,
            "metadata": self.patient_metadata,
            "counts": Counter(patient.patient_row["best_response"] for patient in self.patients),
            "endpoint": endpoint,
            "plots": [WATERFALL, SPIDER] if trajectories else [],
            "unplotted_count": len(self.patients) - len(trajectories),
            "urls": self._get_urls(self.cohort.follow_ups),
        }

    def _summarize_validation(self, figures: dict[str, Any]) -> dict[str, Any]:
        """Return the values of the agreement section, and add its plots to ``figures``."""
        scored = [entry.cells for entry in self._entries if entry.cells[MATCH.name]]
        plots = []
        for name, (title, column, reference_column, is_relative) in _BLAND_ALTMAN_PLOTS.items():
            values = [(c[column.name], c[reference_column.name]) for c in scored if c[MATCH.name] == MATCHED]
            if len(pairs := np.array([pair for pair in values if None not in pair])):
                figures[name] = cohort_plots.plot_bland_altman(
                    pairs, title, column.unit, relative=is_relative
                )
                differences = cohort_plots.compute_differences(pairs, relative=is_relative)
                limits = cohort_plots.compute_limits_of_agreement(differences) if len(pairs) > 1 else None
                unit = "%" if is_relative else column.unit
                plots.append(
                    {"file": name, "title": title, "count": len(pairs), "limits": limits, "unit": unit}
                )
        dice_scores = [cells[DICE.name] for cells in scored]
        return {
            "case_count": len(self.cohort.agreements),
            "lesion_count": len(scored),
            "mean_dice": float(np.mean(dice_scores)) if scored else None,
            "dice_quartiles": np.percentile(dice_scores, [25, 50, 75]).tolist() if scored else None,
            "matches": Counter(cells[MATCH.name] for cells in scored),
            "missed_count": self._missed_count,
            "edited_count": sum(bool(cells[EDITED.name]) for cells in scored),
            "plots": plots,
        }


def _get_review_priority(entry: ReviewEntry) -> tuple[bool, bool, float]:
    """Doubtful lesions first, then by rising confidence; those without one last."""
    confidence = entry.cells[CONFIDENCE.name]
    return entry.cells[STATUS.name] != DOUBTFUL, confidence is None, confidence or 0.0
