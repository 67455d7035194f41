"""Write ``format_1/``: generated examples of everything that release 0.1.0 stores for its users.

This documents how the fixtures were made. It imports that release's internals, so it runs only on a
checkout of commit 6b26f96:

    git worktree add /tmp/release 6b26f96
    python Testing/regression/write_format_1.py /tmp/release /tmp/format_1

Never write the fixtures with newer code: they stand for files that users already have.
"""

# ruff: noqa: E402, I001
import csv
import runpy
import sys
from pathlib import Path

RELEASE, OUTPUT = map(Path, sys.argv[1:])
sys.path[:0] = [str(RELEASE / "TumorSegExtension" / "Logic"), str(RELEASE / "Testing")]

import numpy as np
import pytest

import tumorseg
from host.desktop import Desktop
from host.user import User
from support.mrml import add_prompt, add_segments, add_volume, export_label_array, paint_segment
from tumorseg.cli.main import main
from tumorseg.files.markups import write_markups
from tumorseg.study.samples import create_breast_sample, create_liver_sample

baselines = runpy.run_path(str(Path(__file__).parents[1] / "support" / "baselines.py"))
describe_result = baselines["describe_result"]
IMAGES, MODELS, TRAINING = OUTPUT / "images", OUTPUT / "models", OUTPUT.with_name(f"{OUTPUT.name}_training")
TIMES = "0 120 270 450"


def run_command(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def write_table(rows, path):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def write_images(directory, seed):
    """Write both samples, cropped around their lesions."""
    directory.mkdir(parents=True, exist_ok=True)
    liver, breast = create_liver_sample(seed), create_breast_sample(seed)
    window = liver.image.grid.compute_window(
        liver.reference.crop_to_foreground().grid.compute_corners_ras(), 14
    )
    classes = (liver.reference.array > 0) * np.where(liver.image.array < 50, 2, 1).astype(np.uint8)
    for name, volume in {
        "ct": liver.image,
        "liver-mask": liver.liver_mask,
        "liver-reference": tumorseg.Volume(classes, liver.image.grid),
    }.items():
        tumorseg.write_volume(volume.crop(window), directory / f"{name}.nrrd")
    window = breast.image.grid.compute_window(breast.prompts[0].get_extreme_points_ras(), 3)
    phases = {f"phase{index}": phase for index, phase in enumerate(breast.image.phases)}
    for name, volume in {**phases, "breast-reference": breast.reference}.items():
        tumorseg.write_volume(volume.crop(window), directory / f"{name}.nrrd")
    write_markups(liver.prompts, directory / "liver.mrk.json")
    write_markups(breast.prompts, directory / "breast.mrk.json")


def write_models():
    MODELS.mkdir()
    seeds = (1, 2, 3)
    for seed in seeds:
        write_images(TRAINING / str(seed), seed)
    for organ, cells in {
        "liver": {"images": "{}/ct.nrrd", "liver_mask": "{}/liver-mask.nrrd"},
        "breast": {"images": "{}/phase*.nrrd", "times": TIMES},
    }.items():
        cells |= {"case": "{}", "reference": f"{{}}/{organ}-reference.nrrd"}
        rows = [{name: cell.format(seed) for name, cell in cells.items()} for seed in seeds]
        write_table(rows, TRAINING / f"{organ}.csv")
    rng = np.random.default_rng(0)
    rows = []
    for score in range(5, 53, 3):
        shares = rng.dirichlet([score / 4, 4, 4])
        rows.append({"score": score, **{f"group{n}_share": share for n, share in enumerate(shares, 1)}})
    write_table(rows, TRAINING / "risk.csv")
    for kind, name, options in (
        ("risk", "risk", "--permutations 0"),
        ("breast", "breast", "--simulated-exams 2 --folds 2"),
        ("liver", "liver", "--effort 0.1"),
        ("liver", "liver-published-two-classes", "--effort 0.03 --preset published --classes 2"),
    ):
        run_command("train", kind, TRAINING / f"{kind}.csv", "-o", MODELS / f"{name}.npz", *options.split())


def erase_top_slice(path):
    """Edit a ``.seg.nrrd`` as a user would: remove lesion 1 from its highest slice."""
    import SimpleITK as sitk

    image = sitk.ReadImage(path)
    labels = sitk.GetArrayFromImage(image)
    top_slice = labels[np.argwhere(labels == 1)[:, 0].max()]
    top_slice[top_slice == 1] = 0
    edited = sitk.GetImageFromArray(labels)
    edited.CopyInformation(image)
    for key in image.GetMetaDataKeys():
        if key.startswith("Segment"):
            edited.SetMetaData(key, image.GetMetaData(key))
    sitk.WriteImage(edited, path, useCompression=True)


def write_results():
    """Write a result directory of each organ and a cohort; return their lesions by directory."""
    run_command("liver", IMAGES / "ct.nrrd", "--markups", IMAGES / "liver.mrk.json", "--threshold", 0.4,
                "-o", OUTPUT / "liver_result")  # fmt: skip
    run_command("breast", IMAGES / "phase*.nrrd", "--markups", IMAGES / "breast.mrk.json",
                "--times", TIMES.replace(" ", ","), "--risk-model", MODELS / "risk.npz",
                "-o", OUTPUT / "breast_result")  # fmt: skip
    cells = {"images": "images/ct.nrrd", "markups": "images/liver.mrk.json"}
    write_table([{"case": case, **cells} for case in ("007", "008")], OUTPUT / "cases.csv")
    command = ("cohort", "liver", OUTPUT / "cases.csv", "-o", OUTPUT / "cohort", "--workers", 1)
    run_command(*command)
    erase_top_slice(OUTPUT / "cohort" / "007" / "segmentation.seg.nrrd")
    run_command(*command)
    names = ("liver_result", "breast_result", "cohort/007/edited", "cohort/008")
    return {name: describe_result(tumorseg.read_result(OUTPUT / name)) for name in names}


def write_scene():
    """Save a scene from the panel: liver lesions accepted, edited and deleted, and a breast lesion."""
    desktop = Desktop(pytest.MonkeyPatch())
    desktop.select_module("TumorSegExtension")
    panel, logic, scene = desktop.widget.panel, desktop.widget.logic, desktop.scene
    user = User(desktop, panel.session)
    ct = add_volume(scene, tumorseg.read_volume(IMAGES / "ct.nrrd"), "CT")
    mask = add_segments(scene, ct, {"Liver": tumorseg.read_labels(IMAGES / "liver-mask.nrrd")}, "Organs")
    user.choose(panel.liver.ui.imageSelector, ct)
    user.enter(panel.liver.settings.controls["threshold"], 0.4)
    user.reach(panel.liver.ui.liverSelector).setCurrentNode(mask)
    line, box, point = tumorseg.read_prompts(IMAGES / "liver.mrk.json")
    buttons = panel.liver.drawing.ui
    user.draw(buttons.lineButton, *line.get_extreme_points_ras())
    user.draw(buttons.boxButton, *(box.centre_ras + np.outer([-17, 17], [1, 1, 0])))
    user.draw(buttons.pointButton, point.centre_ras)
    user.draw(buttons.pointButton, (92, 25, 20))
    liver = panel.liver.result
    logic.accept(liver, 1)
    logic.deleteLesion(liver, 3)
    segment_id = liver.lesions[1].segmentId
    edited = export_label_array(liver.segmentationNode, ct, [segment_id])
    edited[np.argwhere(edited)[:, 0].max()] = 0
    grid = tumorseg.read_volume(IMAGES / "ct.nrrd").grid
    paint_segment(liver.segmentationNode, segment_id, tumorseg.Volume(edited, grid), "MODE_REPLACE")
    logic.measureAgain(liver)
    paths = sorted(IMAGES.glob("phase*.nrrd"))
    phases = [add_volume(scene, tumorseg.read_volume(path), path.stem) for path in paths]
    (box,) = tumorseg.read_prompts(IMAGES / "breast.mrk.json")
    logic.segmentBreast(phases, [add_prompt(scene, box, "Breast box")], times=[0, 120, 270, 450])
    user.enter(panel.cohort.ui.workersSpinBox, 3)
    user.reach(panel.liver.ui.form)
    logic.saveScene(OUTPUT / "scene.mrb")
    results = [
        {
            "organ": result.organ,
            "image": result.volumeNode.GetName(),
            "rows": result.table.records(),
            "notes": list(result.notes),
            "lesions": [
                {name: getattr(lesion, name) for name in ("number", "status", "name", "accepted", "edited")}
                for lesion in result.lesions
            ],
        }
        for result in logic.results()
    ]
    desktop.close()
    return results


write_images(IMAGES, 0)
for reference_path in IMAGES.glob("*-reference.nrrd"):
    reference_path.unlink()
write_models()
breast = baselines["segment_stored_breast"](OUTPUT, model=MODELS / "breast.npz")
expected = {
    "models": {
        "breast": describe_result(breast),
        **{
            name: {
                scenario: describe_result(baselines["segment_stored_liver"](OUTPUT, name, scenario))
                for scenario in baselines["LIVER_SCENARIOS"]
            }
            for name in ("liver", "liver-published-two-classes")
        },
    },
    "results": write_results(),
    "scene": write_scene(),
}
baselines["write_baseline"](expected, OUTPUT / "expected.json")
