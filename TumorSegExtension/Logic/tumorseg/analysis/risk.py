"""Recurrence risk for the lesions of a breast result, from a user's own model."""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from tumorseg.analysis.radiomics import add_radiomics
from tumorseg.errors import InputError
from tumorseg.files.models import read_model
from tumorseg.imaging.grid import Array
from tumorseg.imaging.series import DynamicSeries
from tumorseg.measure.lesion import Lesion
from tumorseg.measure.radiomics import FEATURE_PREFIX, PARAMETER_COLUMNS
from tumorseg.measure.result import Result
from tumorseg.measure.table import Column
from tumorseg.risk.model import Protocol, RiskModel, parse_group_number
from tumorseg.settings import RadiomicsSettings

RISK = Column("recurrence_risk", "", "Calibrated chance of a recurrence score at or above risk_cutoff")
CUTOFF = Column("risk_cutoff", "", "Lowest score that the risk model counts as high risk")
MODEL_AUC = Column("risk_model_auc", "", "The risk model's cross-validated AUC; 0.5 is chance")
MODEL_AUC_LOW = Column("risk_model_auc_low", "", "Lower end of the 95% interval of that AUC")
MODEL_AUC_HIGH = Column("risk_model_auc_high", "", "Upper end of the 95% interval of that AUC")
RISK_COLUMNS = (RISK, CUTOFF, MODEL_AUC, MODEL_AUC_LOW, MODEL_AUC_HIGH)

_NOTE = "Risk model:"


def add_risk(result: Result, model: RiskModel | str | PathLike[str]) -> Result:
    """Predict the recurrence risk of every segmented lesion.

    Args:
        result: A breast result.
        model: A risk model, or the path of its file.

    Returns:
        A copy of ``result`` with ``RISK_COLUMNS``, which replace those of any earlier model.

    Raises:
        InputError: If the exam's phases differ from the model's, or a feature is not measured in it.
    """
    risk = read_model(RiskModel, model) if isinstance(model, str | PathLike) else model
    if not isinstance(result.image, DynamicSeries):
        raise InputError(
            "The image is a single volume; a risk model needs a breast DCE-MRI exam with its phases."
        )
    _require_protocol(result.image, risk.protocol)
    accuracy = risk.accuracy
    measured = result
    if any(name.startswith(FEATURE_PREFIX) for name in risk.features):
        # With the model's resampling and binning; the result's own radiomics, if any, stay as they are.
        measured = add_radiomics(result, RadiomicsSettings(**get_radiomics_parameters(risk)))

    def add_lesion_risk(lesion: Lesion, measured_lesion: Lesion) -> Lesion:
        if lesion.outline is None:
            return lesion
        probability = float(risk.predict_probability(_collect_features(measured_lesion, risk)))
        cells = probability, risk.cutoff, accuracy.auc, accuracy.auc_low, accuracy.auc_high
        values = {**lesion.measurement.values, **dict(zip(RISK_COLUMNS, cells, strict=True))}
        return replace(lesion, measurement=replace(lesion.measurement, values=values))

    verdict = "" if accuracy.beats_chance else " It has not been shown to predict better than chance."
    notes = [note for note in result.run_notes if not note.startswith(_NOTE)]
    notes.append(f"{_NOTE} cross-validated {accuracy}, for a score of {risk.cutoff:g} or more.{verdict}")
    lesions = tuple(map(add_lesion_risk, result.lesions, measured.lesions))
    return replace(result, lesions=lesions, run_notes=tuple(notes))


def get_radiomics_parameters(model: RiskModel) -> dict[str, Any]:
    """Return the resampling and binning settings that ``model`` was trained with, by name."""
    settings = model.metadata.get("settings", {})
    return {column.name: settings[column.name] for column in PARAMETER_COLUMNS if column.name in settings}


def _require_protocol(series: DynamicSeries, protocol: Protocol) -> None:
    elapsed_s = series.compute_elapsed_s()
    time_range_s = None if elapsed_s is None else np.array([elapsed_s, elapsed_s])
    protocol.require_match(Protocol(len(series.phases) - 1, time_range_s))
    if protocol.elapsed_s is not None and elapsed_s is None:
        raise InputError("The exam has no phase times, but the risk model's exams had; give the times.")


def _collect_features(lesion: Lesion, model: RiskModel) -> Array:
    """The model's features. Only an empty group's statistics and undefined radiomics may be missing."""
    cells = {column.name: value for column, value in lesion.row.items() if column.kind is not str}
    for name in model.features:
        if name not in cells:
            raise InputError(
                f"The risk model needs {name}, which is not measured in this exam. Use a model that was "
                "trained on exams like this one, or on their lesions.csv columns."
            )
        group = parse_group_number(name)
        if group and model.protocol.post_phases is None:
            raise InputError(
                f"The risk model needs {name}, but its table did not show how many phases its exams had. "
                "Train it on a table that has every group's share column."
            )
        empty_group = group and cells[f"group{group}_share"] == 0
        if cells[name] is None and not empty_group and not name.startswith(FEATURE_PREFIX):
            raise InputError(
                f"The risk model needs {name}, which is empty for lesion {lesion.number}. Slopes need phase "
                "times, and 3D measures more than one slice; give those, or use another model."
            )
    return np.array([cells[name] for name in model.features], dtype=float)
