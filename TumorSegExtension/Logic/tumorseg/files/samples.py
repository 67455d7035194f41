"""The sample cases as the files that users bring."""

from pathlib import Path

from tumorseg.files.images.reading import write_volume
from tumorseg.files.markups import write_markups
from tumorseg.files.results.directory import Inputs
from tumorseg.files.tables import write_rows
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.synthetic.samples import BREAST_TIMES_S, create_breast_sample, create_liver_sample
from tumorseg.synthetic.study import generate_study


def write_samples(staged_directory: Path, output_directory: Path) -> dict[str, Inputs]:
    """Write the liver and the breast sample, each with a case table.

    Args:
        staged_directory: The temporary directory to write to.
        output_directory: Where ``staged_directory`` will be moved.

    Returns:
        Each organ's inputs, with paths in ``output_directory``.
    """
    liver, breast = create_liver_sample(), create_breast_sample()
    assert isinstance(liver.image, Volume) and isinstance(breast.image, DynamicSeries) and liver.liver_mask
    phases = {f"phase{n}.nrrd": phase for n, phase in enumerate(breast.image.phases)}
    for name, volume in {"ct.nrrd": liver.image, "liver-mask.nrrd": liver.liver_mask, **phases}.items():
        write_volume(volume, staged_directory / name)
    for organ, sample, cells in (
        ("liver", liver, {"images": "ct.nrrd"}),
        ("breast", breast, {"images": "phase*.nrrd", "times": " ".join(f"{s:g}" for s in BREAST_TIMES_S)}),
    ):
        row = {
            "case": "sample",
            **cells,
            "markups": f"{organ}.mrk.json",
            "reference": f"{organ}-reference.nrrd",
        }
        write_markups(sample.prompts, staged_directory / row["markups"])
        write_volume(sample.reference, staged_directory / row["reference"])
        write_rows(list(row), [row.values()], staged_directory / f"{organ}-cases.csv")
    return {
        "liver": Inputs(
            images=(output_directory / "ct.nrrd",), prompts=(output_directory / "liver.mrk.json",)
        ),
        "breast": Inputs(
            images=tuple(output_directory / name for name in phases),
            times_s=BREAST_TIMES_S,
            prompts=(output_directory / "breast.mrk.json",),
        ),
    }


def write_study(organ: str, directory: Path) -> None:
    """Write the generated 'liver' or 'breast' study and its ``cases.csv`` into the existing ``directory``."""
    rows = []
    for visit in generate_study(organ):
        sample, name = visit.sample, f"scans/{visit.patient}-{visit.date}"
        (directory / name).mkdir(parents=True)
        row = {"patient": visit.patient, "visit": visit.label, "date": str(visit.date), "Arm": visit.arm}
        if isinstance(sample.image, DynamicSeries):
            row |= {"images": f"{name}/phase*.nrrd", "times": " ".join(f"{s:g}" for s in BREAST_TIMES_S)}
            for index, phase in enumerate(sample.image.phases):
                write_volume(phase, directory / name / f"phase{index}.nrrd")
        else:
            row["images"] = f"{name}/ct.nrrd"
            write_volume(sample.image, directory / row["images"])
        row["markups"] = f"{name}/prompts.mrk.json" if sample.prompts else ""
        if sample.prompts:
            write_markups(sample.prompts, directory / row["markups"])
        row["reference"] = f"{name}/reference.nrrd"
        write_volume(sample.reference, directory / row["reference"])
        rows.append(row)
    write_rows(list(rows[0]), (row.values() for row in rows), directory / "cases.csv")
