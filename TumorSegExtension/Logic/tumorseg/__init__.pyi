# The public API. Type checkers read this list, and so does __init__.py, through lazy_loader.

from .analysis.breast import kinetic_maps as kinetic_maps
from .analysis.breast import segment_breast as segment_breast
from .analysis.carry_forward import carry_forward as carry_forward
from .analysis.comparison import compare as compare
from .analysis.follow_up import Match as Match
from .analysis.follow_up import Visit as Visit
from .analysis.follow_up import follow_up as follow_up
from .analysis.lesions import correct as correct
from .analysis.liver import segment_liver as segment_liver
from .analysis.measurement import measure_segmentation as measure_segmentation
from .analysis.radiomics import add_radiomics as add_radiomics
from .analysis.risk import add_risk as add_risk
from .breast.settings import BreastSettings as BreastSettings
from .cohort.runner import run_cohort as run_cohort
from .errors import Cancelled as Cancelled
from .errors import InputError as InputError
from .files.dicom.export import write_dicom as write_dicom
from .files.images.reading import read_image as read_image
from .files.images.reading import read_labels as read_labels
from .files.images.reading import read_segments as read_segments
from .files.images.reading import read_series as read_series
from .files.images.reading import read_volume as read_volume
from .files.images.reading import write_volume as write_volume
from .files.markups import read_points as read_points
from .files.markups import read_prompts as read_prompts
from .files.results.directory import Inputs as Inputs
from .files.results.directory import Outputs as Outputs
from .files.results.directory import read_result as read_result
from .files.results.directory import write_result as write_result
from .imaging.grid import Grid as Grid
from .imaging.prompts import Box as Box
from .imaging.prompts import Corrections as Corrections
from .imaging.prompts import Line as Line
from .imaging.prompts import Point as Point
from .imaging.series import DynamicSeries as DynamicSeries
from .imaging.volume import Volume as Volume
from .liver.settings import LiverSettings as LiverSettings
from .measure.result import Result as Result
from .risk.settings import RiskSettings as RiskSettings
from .settings import RadiomicsSettings as RadiomicsSettings
from .study.risk_training import evaluate_risk as evaluate_risk
from .study.risk_training import train_risk as train_risk

__version__: str
