"""A breast lesion's FTV, kinetics and laterality as coded content of a TID 1500 report.

DICOM has codes for the curve classes, but none for these quantities. They use a private coding scheme, whose
designator starts with "99" as PS3.3 section 8.2 requires.
"""

import highdicom as hd
import pydicom
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from tumorseg.breast.kinetics.curve_classes import INITIAL, PREDOMINANT, SHARES, WORST
from tumorseg.breast.kinetics.ftv import FTV, FTV_HIGH_SER
from tumorseg.breast.measurement import PEAK_PERCENT
from tumorseg.measure.lesion import Lesion

PRIVATE_SCHEME = "99TUMORSEG"
MILLILITRE, PERCENT = Code("mL", "UCUM", "milliliter"), Code("%", "UCUM", "percent")
QUANTITIES = {
    FTV: ("FTV", "Functional tumor volume", MILLILITRE, 1),
    FTV_HIGH_SER: ("FTV_HIGH_SER", "Functional tumor volume with SER above 0.9", MILLILITRE, 1),
    PEAK_PERCENT: ("PEAK_ENH", "Peak enhancement", PERCENT, 1),
    INITIAL: ("INITIAL_ENH", "Initial enhancement", PERCENT, 1),
    SHARES[0]: ("PERSISTENT", "Voxels with a persistent curve", PERCENT, 100),
    SHARES[1]: ("PLATEAU", "Voxels with a plateau curve", PERCENT, 100),
    SHARES[2]: ("WASHOUT", "Voxels with a washout curve", PERCENT, 100),
}
"""By column: the code's value and meaning, the unit, and the factor from the column's unit to it."""
EVALUATIONS = {
    PREDOMINANT: Code("PREDOMINANT", PRIVATE_SCHEME, "Predominant delayed phase curve"),
    WORST: Code("WORST", PRIVATE_SCHEME, "Worst delayed phase curve"),
}
CURVE_CODES = {
    "persistent": codes.DCM.PersistentDelayedPhaseType1Curve,
    "plateau": codes.DCM.PlateauDelayedPhaseType2Curve,
    "washout": codes.DCM.WashoutDelayedPhaseType3Curve,
}


def create_kinetic_measurements(lesion: Lesion) -> list[hd.sr.Measurement]:
    """Return a measurement for each of ``QUANTITIES`` that ``lesion`` has a value for."""
    values = {column.name: value for column, value in lesion.measurement.values.items()}
    return [
        hd.sr.Measurement(name=Code(code, PRIVATE_SCHEME, meaning), value=factor * float(value), unit=unit)
        for column, (code, meaning, unit, factor) in QUANTITIES.items()
        if (value := values.get(column.name)) is not None
    ]


def create_curve_evaluations(lesion: Lesion) -> list[hd.sr.QualitativeEvaluation]:
    """Return the predominant and the worst curve class of ``lesion``, if it has them."""
    values = {column.name: value for column, value in lesion.measurement.values.items()}
    return [
        hd.sr.QualitativeEvaluation(name=name, value=CURVE_CODES[str(value)])
        for column, name in EVALUATIONS.items()
        if (value := values.get(column.name))
    ]


def declare_private_scheme(report: pydicom.Dataset) -> None:
    """Add the private coding scheme to the ``CodingSchemeIdentificationSequence`` of ``report``."""
    scheme = hd.coding_schemes.CodingSchemeIdentificationItem(
        PRIVATE_SCHEME, name="TumorSegExtension breast kinetics"
    )
    report.CodingSchemeIdentificationSequence = [
        *report.get("CodingSchemeIdentificationSequence", ()),
        scheme,
    ]
