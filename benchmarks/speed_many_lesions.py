"""200 lesions in a DICOM CT of 512 x 512 x 1000 voxels."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

import tumorseg
from speed_inputs import CT_CASE, format_shape, pad_volume
from speed_meter import LIBRARY, format_seconds, measure_once, print_row
from tumorseg import Line, Volume

sys.path.append(str(Path(__file__).parents[1] / "Testing"))
from support import dicom_files

CT_SHAPE = (1000, 512, 512)
TILE_COUNTS = (8, 5, 5)
"""Lesions along (k, j, i)."""
TILE_MARGIN_MM = 15


def run_benchmark(data_directory: Path, scratch_directory: Path) -> None:
    dicom_directory, output_directory = scratch_directory / "dicom", scratch_directory / "result"
    lines = write_tiled_ct(data_directory / "liver" / CT_CASE, dicom_directory)
    ct, results = tumorseg.read_volume(dicom_directory), []
    settings = tumorseg.LiverSettings(always_outline=True)  # the tiles do not form a liver
    segmenting = measure_once(lambda: results.append(tumorseg.segment_liver(ct, lines, settings=settings)))
    (result,) = results
    inputs, outputs = tumorseg.Inputs(images=(dicom_directory,)), tumorseg.Outputs(dicom=True)
    writing = measure_once(
        partial(tumorseg.write_result, result, output_directory, inputs=inputs, outputs=outputs)
    )
    seg_mb = (output_directory / "dicom" / "segmentation.dcm").stat().st_size / 1e6
    print_row(
        f"Write {len(result.outlines)} lesions in {format_shape(CT_SHAPE)}, with SEG and report",
        LIBRARY,
        writing,
        f"{writing.cpu_s / segmenting.cpu_s:.2f} x the CPU time of segmenting them "
        f"({format_seconds(segmenting.cpu_s)} s); the SEG has {seg_mb:.0f} MB",
    )
    reference = result.label_map()
    shifted = Volume(np.roll(reference.array, (1, 2), axis=(0, 2)), reference.grid)
    cost = measure_once(partial(tumorseg.compare, shifted, reference))
    print_row("Compare them with a shifted copy", LIBRARY, cost)


def write_tiled_ct(case_directory: Path, output_directory: Path) -> list[Line]:
    """Write a DICOM series of evenly spaced copies of a case's median lesion, and return a line on each."""
    scan = tumorseg.read_volume(case_directory / "ct.nii.gz")
    lines = sorted(tumorseg.read_prompts(case_directory / "line.mrk.json"), key=lambda line: line.length_mm)
    ends_ras = lines[len(lines) // 2].get_extreme_points_ras()
    tile_shape = np.floor_divide(CT_SHAPE, TILE_COUNTS)
    crop = scan.crop(scan.grid.compute_window(ends_ras, TILE_MARGIN_MM))
    tile = pad_volume(Volume(np.maximum(crop.array, -1024), crop.grid), tuple(tile_shape), mode="edge")
    ct = pad_volume(Volume.from_array(np.tile(tile.array, TILE_COUNTS), tile.grid.ijk_to_ras), CT_SHAPE)
    dicom_files.save_datasets(output_directory, dicom_files.create_slice_datasets(ct, modality="CT"))
    shifts_mm = (np.array(list(np.ndindex(TILE_COUNTS))) * tile_shape) @ tile.grid.steps_mm
    return [Line(*ends_ras + shift_mm) for shift_mm in shifts_mm]
