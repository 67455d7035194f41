"""A follow-up from files to an output directory. Raw scans among the visits are segmented on the way."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tumorseg.analysis.follow_up import follow_up
from tumorseg.analysis.organs import get_organ
from tumorseg.analysis.pipeline import FileJob, read_request, run_pipeline
from tumorseg.analysis.visits import create_visit, read_visit
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import require_inputs_kept, stage_directory
from tumorseg.files.images.reading import expand_paths
from tumorseg.files.manifest import MANIFEST, RUN
from tumorseg.files.results.directory import Inputs, Outputs, find_model_path, write_result_files
from tumorseg.files.results.response import COMMAND, write_follow_up_files
from tumorseg.longitudinal.visits import FollowUp, Visit
from tumorseg.progress import Progress, ignore_progress, scale_progress

LOADING_PROGRESS_SHARE = 0.7


def run_follow_up_job(
    paths: Sequence[Path],
    output_directory: Path,
    *,
    model: Path | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    **options: Any,
) -> FollowUp:
    """Assess one patient's visits and write the output directory, atomically.

    Args:
        paths: The baseline's result directory, then each later visit's result directory or raw scan. The
            earlier lesions are carried onto a raw scan under the baseline's settings, and the result of
            visit N is written to the subdirectory ``visitN``.
        output_directory: Receives the files of ``write_follow_up``.
        model: A model file for the raw scans; None for the baseline's.
        overwrite: Replace an unedited earlier follow-up in ``output_directory``.
        progress: Progress callback.
        **options: For ``follow_up``.

    Raises:
        InputError: If an input is invalid, or the output may not be replaced.
    """
    if output_directory.resolve() in [path.resolve() for path in paths]:
        raise InputError(f"{output_directory} is one of the visits; choose another output directory.")
    require_inputs_kept(output_directory, paths)
    carry_options = {name: options.get(name, False) for name in ("aligned", "reidentified")}
    visits: list[Visit] = []

    def segment_scan(path: Path, staging_directory: Path, scan_progress: Progress) -> Visit:
        organ, name = get_organ(visits[0].organ), f"visit{len(visits) + 1}"
        inputs = Inputs(images=tuple(expand_paths([path])), model=model or find_model_path(paths[0]))
        request = read_request(FileJob(organ.name, replace(inputs, earlier_results=tuple(paths[:1]))))
        request = replace(request, earlier_visits=visits, options={**request.options, **carry_options})
        result, _ = run_pipeline(request, scan_progress)
        with stage_directory(staging_directory / name, overwrite=False, command=organ.name) as directory:
            write_result_files(
                result, directory, output_directory / name, inputs=inputs, outputs=Outputs(), title=name
            )
        return create_visit(result, name)

    with stage_directory(output_directory, overwrite=overwrite, command=COMMAND) as staging_directory:
        for index, path in enumerate(paths):
            visit_progress = scale_progress(
                progress, *(LOADING_PROGRESS_SHARE * i / len(paths) for i in (index, index + 1))
            )
            visit_progress(0.0, f"Reading visit {index + 1}")
            if index == 0 or (path / RUN).exists() or (path / MANIFEST).exists():
                visits.append(read_visit(path))
            else:
                visits.append(segment_scan(path, staging_directory, visit_progress))
        outcome = follow_up(visits, progress=scale_progress(progress, LOADING_PROGRESS_SHARE, 1), **options)
        write_follow_up_files(outcome, staging_directory)
    return outcome
