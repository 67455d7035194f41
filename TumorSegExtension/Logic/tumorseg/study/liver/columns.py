"""The columns of a liver evaluation's tables, and the thresholds that define them."""

from tumorseg.measure.table import Column

MEASURABLE_MM = 10.0
MIN_DETECTED_FRACTION = 0.1
BAND_WIDTHS_MM = (1.0, 2.0, 4.0, 8.0)
GROUPING = "From the case table"
"""The description that marks a column copied from the case table."""

CASE = Column("case", "", "The case's ID", str)
PATIENT = Column("patient", "", "Its patient, by whom the folds are split", str)
LESION = Column("lesion", "", "The connected part of the reference", int)
PROMPT = Column("prompt", "", "The kind of prompt", str)
METHOD = Column("method", "", "The method or variant", str)
NOISE = Column("added_noise_hu", "HU", "Standard deviation of noise added to the CT")
DIAMETER = Column("reference_diameter_mm", "mm", "The reference's longest diameter in the acquired plane")
SLICE_STEP = Column("slice_step_mm", "mm", "Distance between slices")
CONTRAST = Column("contrast_hu", "HU", "Median within the reference less the median around it")
SITE = Column("site", "", "'subcapsular' if the lesion touches the liver's edge, else 'deep'", str)
DIAMETER_ERROR = Column("diameter_error_percent", "%", "Absolute error of the longest diameter")
OUTLINED = Column("outlined", "", "1 if there is a mask, 0 for 'no lesion found'", int)
FLAGGED = Column("flagged", "", "1 if the status is not 'ok'", int)
LIVER_DICE = Column("liver_dice", "", "Dice of the predicted liver")
SECONDS = Column("seconds", "s", "Time to segment")
BANDS = tuple(
    Column(f"band_{mm:g}mm_error_percent", "%", "Wrong voxels that near the edge") for mm in BAND_WIDTHS_MM
)
MEASURABLE = Column("measurable", "", f"Reference lesions of {MEASURABLE_MM:g} mm or more", int)
DETECTED = Column("detected", "", f"Those of them covered by over {MIN_DETECTED_FRACTION:.0%}", int)
FALSE_LESIONS = Column("false_lesions", "", "Segmented lesions that touch no reference lesion", int)
