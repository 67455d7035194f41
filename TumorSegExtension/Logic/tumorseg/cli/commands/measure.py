"""``tumorseg measure``."""

import argparse
from pathlib import Path

from tumorseg.breast.settings import BreastSettings
from tumorseg.cli.options import add_exam_options, add_trust_mask
from tumorseg.cli.registry import Commands, add_settings
from tumorseg.cli.running import add_result_options, get_exam_inputs, run_and_print
from tumorseg.settings import Setting


class MeasurementSettings(BreastSettings):
    """Offers only the breast settings that affect the measurement of an existing segmentation."""

    @classmethod
    def get_definitions(cls) -> dict[str, Setting]:
        """Return the definitions of the phase check, motion, FTV and radiomics settings."""
        settings = super().get_definitions()
        return {
            name: settings[name]
            for name in settings
            if name.startswith(("check_phases", "correct_motion", "ftv_", "radiomics"))
        }


def register(commands: Commands) -> None:
    """Add the ``measure`` command."""
    parser = commands.add(
        "measure", "measure an outline that was made elsewhere, or edited", _run_measure_command
    )
    parser.add_argument(
        "images", type=Path, nargs="+", metavar="IMAGE", help="one volume, or a breast exam as for 'breast'"
    )
    parser.add_argument(
        "--segmentation",
        type=Path,
        required=True,
        metavar="F",
        help="a label map, .seg.nrrd, DICOM SEG or RTSTRUCT",
    )
    parser.add_argument(
        "--segment", action="append", default=[], metavar="NAME", help="only this name or label; repeatable"
    )
    parser.add_argument(
        "--organ", choices=("liver", "breast"), help="for one volume: codes the segments; liver means HU"
    )
    add_trust_mask(parser)
    add_exam_options(parser)
    add_result_options(parser)
    add_settings(parser, MeasurementSettings)
    parser.set_defaults(**dict.fromkeys(MeasurementSettings.get_definitions()))  # None: not given


def _run_measure_command(arguments: argparse.Namespace) -> None:
    run_and_print(
        arguments,
        arguments.organ,
        _resolve_settings(arguments),
        images=tuple(arguments.images),
        segmentation=arguments.segmentation,
        segments=tuple(arguments.segment),
        trust_mask=arguments.trust_mask,
        **get_exam_inputs(arguments),
    )


def _resolve_settings(arguments: argparse.Namespace) -> BreastSettings | None:
    """Options that were not given keep the values of the result that the segmentation belongs to."""
    names = MeasurementSettings.get_definitions()
    overrides = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if not overrides:
        return None
    from tumorseg.files.images.reading import may_be_dicom, read_segments
    from tumorseg.files.results.directory import read_run
    from tumorseg.files.results.source_result import find_source_directory

    # An RT Structure Set needs the image's grid, and a result's own DICOM SEG is recognised by its path.
    segments = [] if may_be_dicom(arguments.segmentation) else read_segments(arguments.segmentation)
    directory = find_source_directory(arguments.segmentation, segments)
    recorded = read_run(directory)["settings"] if directory else {}
    return BreastSettings(**{name: recorded[name] for name in names if name in recorded} | overrides)
