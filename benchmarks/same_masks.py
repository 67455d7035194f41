"""Whether the logic class and the command line give identical masks: python benchmarks/same_masks.py DATA"""

import argparse
from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tumorseg
from tumorseg.cli.main import main as run_command
from tumorseg.scene import TumorSegExtensionLogic, get_application_logic
from tumorseg.scene.host import get_nodes

AS_LABEL_MAP = 1


def compare_masks(data: Path) -> None:
    """Every scan, loaded by Slicer's own readers, against the command line's file."""
    logic, run_count, differing_count = TumorSegExtensionLogic(), 0, 0
    for organ, images, option, input_path in _list_runs(data):
        logic.scene.Clear()
        result = _segment_with_logic(logic, organ, images, option, input_path)
        with TemporaryDirectory() as output_directory, redirect_stdout(StringIO()):
            run_command([organ, *map(str, images), option, str(input_path), "-o", output_directory])
            labels = tumorseg.read_labels(Path(output_directory, "segmentation.seg.nrrd")).array.astype(int)
        for entry in result.list_entries():
            if mask := result.read_states([entry], result.exam)[0].mask:
                labels[result.exam.grid.locate_crop(mask.grid)] -= entry.number * mask.array
        run_count += 1
        if labels.any():
            differing_count += 1
            print(f"{input_path}: {np.count_nonzero(labels)} voxels differ", flush=True)
    print(f"{run_count - differing_count} of {run_count} runs give identical masks")


def _list_runs(data: Path) -> Iterator[tuple[str, list[Path], str, Path]]:
    for option, pattern in ("--markups", "*.mrk.json"), ("--liver-mask", "liver.nii.gz"):
        for input_path in sorted(data.glob(f"liver/*/{pattern}")):
            yield "liver", [input_path.with_name("ct.nii.gz")], option, input_path
    for input_path in sorted(data.glob("breast/*/box.mrk.json")):
        yield "breast", sorted(input_path.parent.glob("phase*.nii.gz")), "--markups", input_path


def _segment_with_logic(logic, organ, images, option, input_path):
    load = get_application_logic().GetModuleLogic("Volumes").AddArchetypeVolume
    volumes = [load(str(path), path.name, 0) for path in images]
    if option == "--liver-mask":
        return logic.segmentLiver(*volumes, liverMask=load(str(input_path), "Liver", AS_LABEL_MAP))
    get_application_logic().GetModuleLogic("Markups").LoadMarkups(str(input_path))
    prompts = get_nodes(logic.scene, "vtkMRMLMarkupsNode")
    return (
        logic.segmentLiver(*volumes, prompts) if organ == "liver" else logic.segmentBreast(volumes, prompts)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the directory of the public scans")
    compare_masks(parser.parse_args().data)
