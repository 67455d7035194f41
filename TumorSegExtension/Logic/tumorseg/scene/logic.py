"""The logic class, the same in desktop Slicer and on ``slicer-core``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from tumorseg.analysis.cache import SegmentationCache
from tumorseg.analysis.organs import BREAST, LIVER, Organ, get_organ
from tumorseg.analysis.pipeline import Request, analyze_request
from tumorseg.analysis.record import ResultRecord
from tumorseg.errors import InputError
from tumorseg.imaging.prompts import Box, Prompt
from tumorseg.scene.host import Node, Scene, get_current_scene, get_nodes, to_list
from tumorseg.scene.jobs import files as file_jobs
from tumorseg.scene.jobs import updates
from tumorseg.scene.jobs.carry_forward import create_carry_forward_job
from tumorseg.scene.jobs.job import SceneJob, create_scene_job, make_blocking
from tumorseg.scene.jobs.training import Outlined, create_training_job
from tumorseg.scene.nodes.bundle import write_bundle
from tumorseg.scene.nodes.exam import Exam, create_dynamic_exam, create_volume_exam, infer_exam
from tumorseg.scene.nodes.maps import create_kinetic_maps_job
from tumorseg.scene.nodes.markups import count_prompts, read_boxes, read_corrections, read_prompts
from tumorseg.scene.nodes.samples import SampleNodes, create_sample_job
from tumorseg.scene.nodes.segments import create_labelmap, get_segment_ids, set_accepted
from tumorseg.scene.nodes.transforms import get_parent_transform
from tumorseg.scene.results import reports
from tumorseg.scene.results.reports import Report
from tumorseg.scene.results.result import RECORD_NODE, RECORD_PARAMETER, SceneResult
from tumorseg.scene.results.writer import remove_lesion, remove_result
from tumorseg.settings import Settings, select_radiomics_settings

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from slicer import vtkOrientedImageData

    from tumorseg.breast.model import BreastModel
    from tumorseg.cohort.runner import CohortRun
    from tumorseg.liver.model import LiverModel
    from tumorseg.liver.ray_model.model import RayModel
    from tumorseg.measure.result import Result
    from tumorseg.risk.model import RiskModel

type File = str | PathLike[str]
type Times = Sequence[float] | None
type ImageInput = Exam | Node | Sequence[Node]
type PromptInput = Prompt | Node | Sequence[Prompt | Node]
type BoxInput = Box | Node | Sequence[Box | Node]
type PointInput = Node | Sequence[ArrayLike | Node] | None
type LiverModelInput = LiverModel | RayModel | File | None
type BreastModelInput = BreastModel | File | None
type RiskModelInput = RiskModel | File | None


class TumorSegExtensionLogic:
    """Segments and measures tumours, from MRML nodes to MRML nodes.

    Each ``prepareX`` reads its nodes and returns a ``SceneJob``; ``x`` runs that job to the end and also
    takes ``progress``. Bad input raises ``InputError``. A failed or cancelled job leaves the scene as it was.
    """

    def __init__(self, scene: Scene = None) -> None:
        self.scene = get_current_scene() if scene is None else scene
        self._results: WeakValueDictionary[str, SceneResult] = WeakValueDictionary()

    def prepareSegmentLiver(
        self,
        ctNode: Node,
        prompts: PromptInput = (),
        *,
        liverMask: Node = None,
        liverSegmentId: str | None = None,
        detect: bool | None = None,
        include: PointInput = None,
        exclude: PointInput = None,
        settings: Settings | None = None,
        model: LiverModelInput = None,
        maps: bool = False,
        into: SceneResult | None = None,
    ) -> SceneJob[SceneResult]:
        """Segment the lesion at each prompt or, without prompts, every lesion in the liver.

        Args:
            ctNode: A scalar volume in HU.
            prompts: Markups lines, ROIs and point lists, or prompts in world RAS millimetres.
            liverMask: The liver, as a label map or segmentation; by default it is segmented too.
            liverSegmentId: The liver's segment, if ``liverMask`` has several and none is called 'Liver'.
            detect: Whether to segment the liver and search it; by default only without prompts. A result
                ``into`` that was searched stays so.
            include: Points that a lesion must contain, as point lists or world positions.
            exclude: Points that no lesion may contain.
            settings: ``LiverSettings``; None for the defaults.
            model: A model or its path; None for the shipped one.
            maps: Whether to add the probability map.
            into: An earlier result to update; give all its prompts again. Edited and accepted lesions stay.
        """
        exam = create_volume_exam(ctNode)
        record = self._create_record(LIVER, exam, prompts, include, exclude, settings, model)
        record = replace(
            record,
            searched=not record.prompts if detect is None else detect,
            has_liver_mask=liverMask is not None,
            liver_segment_id=liverSegmentId,
        )
        if into is not None:
            record = updates.merge_request(into, exam, record)
        if not (record.was_segmented or record.last_number):
            raise InputError("There is no prompt; mark a lesion, or search the whole liver (detect=True).")
        cache = replace(into.cache if into else SegmentationCache(), model=model)
        inputs = [*to_list(prompts), *to_list(include), *to_list(exclude)]
        return self._register_result_of(
            updates.create_segment_job(
                self.scene, exam, record, cache, into, inputs=inputs, liver_node=liverMask, maps=maps
            )
        )

    def prepareSegmentBreast(
        self,
        phases: ImageInput,
        prompts: PromptInput = (),
        *,
        times: Times = None,
        injectionTime: float | None = None,
        include: PointInput = None,
        exclude: PointInput = None,
        settings: Settings | None = None,
        model: BreastModelInput = None,
        riskModel: RiskModelInput = None,
        ftvBoxes: BoxInput = (),
        ftvOmit: BoxInput = (),
        maps: bool = False,
        kineticMaps: bool = False,
        into: SceneResult | None = None,
    ) -> SceneJob[SceneResult]:
        """Segment the lesion at each prompt. Arguments not listed are as for ``prepareSegmentLiver``.

        Args:
            phases: As for ``exam``.
            times: Each phase's time in seconds; by default those of the nodes.
            injectionTime: In seconds, on the clock of ``times``.
            riskModel: A risk model or its path, to add the recurrence risk.
            ftvBoxes: ROIs for functional tumour volume. A lesion takes the one around its prompt's centre.
            ftvOmit: ROIs to leave out of functional tumour volume.
            kineticMaps: Whether to add the whole exam's kinetic maps.
        """
        exam = create_dynamic_exam(phases).override_times(times, injectionTime)
        record = self._create_record(BREAST, exam, prompts, include, exclude, settings, model)
        if not (record.prompts or (isinstance(into, SceneResult) and into.record.last_number)):
            raise InputError(
                "There is no prompt; draw a line across the lesion, a box around it or a point in it."
            )
        record = replace(
            record,
            risk_model=updates.get_model_path(riskModel),
            ftv_boxes=read_boxes(ftvBoxes, exam.frame, "ftvBoxes"),
            ftv_omit=read_boxes(ftvOmit, exam.frame, "ftvOmit"),
        )
        if into is not None:
            record = updates.merge_request(into, exam, record)
        cache = replace(into.cache if into else SegmentationCache(), model=model, risk_model=riskModel)
        inputs = [*to_list(prompts), *to_list(include), *to_list(exclude)]
        return self._register_result_of(
            updates.create_segment_job(
                self.scene, exam, record, cache, into, inputs=inputs, maps=maps, kinetic_maps=kineticMaps
            )
        )

    def prepareCorrect(
        self, result: SceneResult, *, include: PointInput = None, exclude: PointInput = None
    ) -> SceneJob[SceneResult]:
        """Segment again under correction points, without starting over.

        Args:
            result: A result of ``segmentLiver`` or ``segmentBreast``.
            include: All include points placed so far, as point lists or world positions.
            exclude: All exclude points likewise.
        """
        exam, record = result.exam, result.get_current_record()
        if not record.was_segmented:
            raise InputError("These outlines were made elsewhere; change them in the Segment Editor instead.")
        record = replace(record, corrections=read_corrections(include, exclude, exam.frame))
        inputs = [*to_list(include), *to_list(exclude)]
        return updates.create_segment_job(self.scene, exam, record, result.cache, result, inputs=inputs)

    def prepareMeasure(
        self,
        image: ImageInput,
        segmentationNode: Node,
        *,
        segmentIds: Sequence[str] | None = None,
        times: Times = None,
        injectionTime: float | None = None,
        settings: Settings | None = None,
        riskModel: RiskModelInput = None,
        ftvBoxes: BoxInput = (),
        ftvOmit: BoxInput = (),
    ) -> SceneJob[SceneResult]:
        """Measure any segmentation without changing it. A result's own keeps that result's definitions.

        Args:
            image: A volume, or a breast exam's phases.
            segmentationNode: The segmentation.
            segmentIds: The segments to measure, by ID or name; by default all.
            times: Each phase's time in seconds.
            injectionTime: In seconds, on the clock of ``times``.
            settings: For the kinetic measures and radiomics.
            riskModel: A risk model or its path, to add the recurrence risk.
            ftvBoxes: ROIs for functional tumour volume. A segment takes the one around its centre.
            ftvOmit: ROIs to leave out of functional tumour volume.
        """
        exam = infer_exam(image)
        owners = (result for result in self.results() if result.segmentationNode is segmentationNode)
        source = next((result for result in owners if result.has_sources(exam)), None)
        if source and exam.dynamic:  # measuring again changes no definition
            settings = settings or source.record.settings
            if exam.timesSource != "given" and exam.order == source.exam.order:
                exam = source.exam
        exam = exam.override_times(times, injectionTime)
        if not exam.dynamic and (riskModel is not None or times is not None or ftvBoxes or ftvOmit):
            raise InputError(
                "Times, FTV regions and risk models need a breast exam's phases, but one volume was given."
            )
        selected_ids = get_segment_ids(segmentationNode, segmentIds)
        record = ResultRecord(
            organ=BREAST.name if exam.dynamic else None,
            settings=BREAST.resolve_settings(settings)
            if exam.dynamic
            else select_radiomics_settings(settings),
            risk_model=updates.get_model_path(riskModel),
            segment_ids=None if segmentIds is None else tuple(selected_ids),
            ftv_boxes=read_boxes(ftvBoxes, exam.frame, "ftvBoxes"),
            ftv_omit=read_boxes(ftvOmit, exam.frame, "ftvOmit"),
            borrowed=True,
        )
        return self._register_result_of(
            updates.create_measure_job(
                self.scene, exam, record, SegmentationCache(risk_model=riskModel), segmentationNode, source
            )
        )

    def prepareMeasureAgain(
        self, result: SceneResult, *, riskModel: RiskModelInput = None
    ) -> SceneJob[SceneResult]:
        """Measure the segments as they are now. Segments that the user added get rows too.

        Args:
            result: The result to update.
            riskModel: A risk model or its path, to add the recurrence risk; None keeps the result's own.

        Raises:
            InputError: If ``riskModel`` is given for a single volume.
        """
        record, cache = result.get_current_record(), result.cache
        if riskModel is not None:
            if not result.exam.dynamic:
                raise InputError("A risk model needs a breast exam, but this result is of one volume.")
            record = replace(record, risk_model=updates.get_model_path(riskModel))
            cache = replace(cache, risk_model=riskModel)
        return updates.create_remeasure_job(result, record, cache)

    def prepareAddMaps(self, result: SceneResult) -> SceneJob[SceneResult]:
        """Add the probability map and any label maps of the lesions. Later runs keep them up to date."""
        record = result.get_current_record()
        if not record.was_segmented:
            return updates.create_remeasure_job(result, record, result.cache, maps=True)
        return updates.create_segment_job(self.scene, result.exam, record, result.cache, result, maps=True)

    def prepareKineticMaps(
        self,
        phases: ImageInput,
        *,
        times: Times = None,
        injectionTime: float | None = None,
        settings: Settings | None = None,
        into: Mapping[str, Node] | None = None,
    ) -> SceneJob[dict[str, Node]]:
        """Compute the kinetic maps of a whole exam, as volume nodes beside it.

        Args:
            phases: As for ``exam``.
            times: Each phase's time in seconds; by default those of the nodes.
            injectionTime: In seconds, on the clock of ``times``.
            settings: ``BreastSettings``; None for the defaults.
            into: The nodes of an earlier call, to refill.

        Returns:
            A job that gives the nodes by map name.
        """
        exam = create_dynamic_exam(phases).override_times(times, injectionTime)
        return create_kinetic_maps_job(self.scene, exam, BREAST.resolve_settings(settings), into or {})

    def prepareOutline(
        self,
        organ: str,
        image: ImageInput,
        prompts: PromptInput,
        *,
        frame: Node = None,
        times: Times = None,
        settings: Settings | None = None,
        model: LiverModelInput | BreastModelInput = None,
    ) -> SceneJob[list["vtkOrientedImageData"]]:
        """Segment the lesion at each prompt, without adding a node.

        Args:
            organ: 'liver' or 'breast'.
            image: A CT volume node, or phases as for ``exam``.
            prompts: Markups lines, ROIs and point lists, or prompts in world RAS millimetres.
            frame: The node whose coordinates the labelmaps use; None for the world.
            times: Each phase's time in seconds; by default those of the nodes.
            settings: The organ's settings; None for the defaults.
            model: A model or its path; None for the shipped one.

        Returns:
            A job that gives a cropped labelmap for each lesion found.

        Raises:
            InputError: If there is no prompt.
        """
        organ_record = get_organ(organ)
        exam = (
            create_dynamic_exam(image).override_times(times, None)
            if organ_record.is_dynamic
            else create_volume_exam(image)
        )
        record = self._create_record(organ_record, exam, prompts, None, None, settings, model)
        if not record.prompts:
            raise InputError(
                "There is no prompt; draw a line across the lesion, a box around it or a point in it."
            )
        request = replace(updates.create_request(exam, record, SegmentationCache()), model=model)

        def create_labelmaps(result: "Result") -> list["vtkOrientedImageData"]:
            masks = filter(None, (outline.mask.crop_to_foreground() for outline in result.outlines.values()))
            return [create_labelmap(get_parent_transform(frame), mask, exam) for mask in masks]

        return create_scene_job(
            self.scene, [*exam.sources, frame], partial(analyze_request, request), create_labelmaps
        )

    def prepareCarryForward(
        self,
        earlierResults: SceneResult | Sequence[SceneResult],
        image: ImageInput,
        *,
        times: Times = None,
        injectionTime: float | None = None,
        settings: Settings | None = None,
        model: LiverModelInput | BreastModelInput = None,
        aligned: bool = False,
        reidentified: bool = False,
    ) -> SceneJob[SceneResult]:
        """Segment a later CT or breast exam from the lesions of earlier visits.

        Args:
            earlierResults: One result for each earlier visit, the baseline first.
            image: The later volume, or phases as for ``exam``.
            times: Each phase's time in seconds; by default those of the nodes.
            injectionTime: In seconds, on the clock of ``times``.
            settings: The organ's settings; by default the baseline's.
            model: A model or its path; None for the shipped one.
            aligned: Whether the images are registered already.
            reidentified: Whether to accept visits whose DICOM patient IDs differ.
        """
        exam = infer_exam(image).override_times(times, injectionTime)
        request = Request(
            organ=None,
            image=exam.read(),
            settings=settings,
            model=model,
            options={"aligned": aligned, "reidentified": reidentified},
        )
        results = list(earlierResults) if isinstance(earlierResults, Sequence) else [earlierResults]
        return self._register_result_of(create_carry_forward_job(self.scene, results, exam, request))

    def prepareFollowUp(
        self, /, results: Sequence[SceneResult], *, into: Report | None = None, **options: Any
    ) -> SceneJob[Report]:
        """Match lesions over visits and assess the response.

        Args:
            results: One result for each visit, in order of time.
            into: An earlier report, whose nodes are replaced.
            **options: Keywords of ``tumorseg.follow_up``; None stands for the default.

        Returns:
            A job that gives a report whose ``value`` is the ``FollowUp``.
        """
        specified_options = {name: value for name, value in options.items() if value is not None}
        return reports.create_follow_up_job(self.scene, results, into, specified_options)

    def prepareExportFollowUp(
        self, report: Report, folder: File, *, overwrite: bool = False
    ) -> SceneJob[Path]:
        """Write the directory that ``tumorseg follow-up`` writes.

        Args:
            report: From ``followUp``.
            folder: The output directory.
            overwrite: Whether to replace an earlier export.
        """
        return file_jobs.create_follow_up_export_job(report.value, Path(folder), overwrite=overwrite)

    def prepareCompare(
        self,
        segmentationNode: Node,
        referenceNode: Node,
        *,
        segmentIds: Sequence[str] | None = None,
        referenceIds: Sequence[str] | None = None,
    ) -> SceneJob[Report]:
        """Measure the agreement of a segmentation with a reference.

        Args:
            segmentationNode: The segmentation to score.
            referenceNode: The reference segmentation.
            segmentIds: The segments to score, by ID or name; by default all.
            referenceIds: The reference's segments likewise.

        Returns:
            A job that gives a report whose ``value`` is the agreement ``Table``.
        """
        return reports.create_comparison_job(
            self.scene, segmentationNode, referenceNode, segmentIds, referenceIds
        )

    def prepareTrain(
        self,
        kind: str,
        cases: File | Sequence[Outlined],
        path: File,
        *,
        settings: Settings | None = None,
        overwrite: bool = False,
    ) -> SceneJob[Path]:
        """Train a model and save it.

        Args:
            kind: 'liver', 'breast' or 'risk'.
            cases: A case table's path, or segmented cases in the scene.
            path: The model file to write.
            settings: The training settings of ``kind``; None for the defaults.
            overwrite: Whether to replace an earlier model at ``path``.

        Returns:
            A job that gives ``path``.
        """
        return create_training_job(kind, cases, Path(path), settings, overwrite)

    def prepareRunCohort(
        self, /, organ: str, casesPath: File, folder: File, **options: Any
    ) -> SceneJob["CohortRun"]:
        """Run every case of a case table.

        Args:
            organ: 'liver' or 'breast'.
            casesPath: The case table.
            folder: The output directory: new, empty, or that of an earlier run, to resume.
            **options: Keywords of ``tumorseg.run_cohort``.
        """
        return file_jobs.create_cohort_job(organ, casesPath, folder, options)

    def prepareExport(
        self,
        result: SceneResult,
        folder: File,
        *,
        overwrite: bool = False,
        nifti: bool = False,
        dicomSource: File | None = None,
    ) -> SceneJob[Path]:
        """Write a result directory of the segments as they are now.

        Args:
            result: The result.
            folder: The output directory.
            overwrite: Whether to replace an earlier export that holds no edited or accepted lesion.
            nifti: Whether to write the label map as NIfTI too.
            dicomSource: The image's DICOM directory, to write a SEG and a report instead of an image copy.
        """
        return file_jobs.create_export_job(
            result, Path(folder), overwrite=overwrite, nifti=nifti, dicom_source=dicomSource
        )

    def prepareOpenResult(self, folder: File) -> SceneJob[SceneResult]:
        """Load the result directory ``folder``, with its image, for review."""
        return self._register_result_of(file_jobs.create_open_job(self.scene, Path(folder)))

    def prepareLoadImage(self, paths: File | Sequence[File], *, series: str | None = None) -> SceneJob[Exam]:
        """Load a volume, or a breast exam as a sequence, from whatever the command line reads."""
        return file_jobs.create_load_job(self.scene, [Path(path) for path in to_list(paths)], series)

    def prepareLoadSample(self, organ: str) -> SceneJob[SampleNodes]:
        """Generate the 'liver' or 'breast' sample case, with its prompts."""
        return create_sample_job(self.scene, organ)

    segmentLiver = make_blocking(prepareSegmentLiver)
    segmentBreast = make_blocking(prepareSegmentBreast)
    correct = make_blocking(prepareCorrect)
    measure = make_blocking(prepareMeasure)
    measureAgain = make_blocking(prepareMeasureAgain)
    addMaps = make_blocking(prepareAddMaps)
    kineticMaps = make_blocking(prepareKineticMaps)
    outline = make_blocking(prepareOutline)
    carryForward = make_blocking(prepareCarryForward)
    followUp = make_blocking(prepareFollowUp)
    exportFollowUp = make_blocking(prepareExportFollowUp)
    compare = make_blocking(prepareCompare)
    train = make_blocking(prepareTrain)
    runCohort = make_blocking(prepareRunCohort)
    export = make_blocking(prepareExport)
    openResult = make_blocking(prepareOpenResult)
    loadImage = make_blocking(prepareLoadImage)
    loadSample = make_blocking(prepareLoadSample)

    def exam(self, phases: ImageInput) -> Exam:
        """Determine the phases and times of an image.

        Args:
            phases: A sequence, its browser or proxy, a multivolume, or volumes (pre-contrast first).

        Raises:
            InputError: If the nodes hold no scalar volumes, or one is given twice.
        """
        return infer_exam(phases)

    def promptCount(self, markupsNode: Node) -> int:
        """Return how many prompts ``markupsNode`` holds; 0 while it is unfinished."""
        return count_prompts(markupsNode)

    def cohortCases(self, folder: File) -> dict[str, Path]:
        """Return the result directory of each finished case of the cohort in ``folder``, by case ID."""
        from tumorseg.cohort.directory import read_case_directories

        return read_case_directories(folder)

    def results(self) -> list[SceneResult]:
        """Return every result in the scene, oldest first."""
        results = []
        for node in get_nodes(self.scene, RECORD_NODE):
            if node.GetParameter(RECORD_PARAMETER):
                registered_result = self._results.get(node.GetID())
                results.append(
                    registered_result
                    if registered_result and registered_result.node is node
                    else self._register_result(SceneResult(node))
                )
        return [result for result in results if result.exists]

    def result(self, node: Node) -> SceneResult | None:
        """Return the latest result whose segmentation, table or record is ``node``; None if there is none."""
        owners = (
            result
            for result in self.results()[::-1]
            if node in (result.node, result.segmentationNode, result.tableNode)
        )
        return None if node is None else next(owners, None)

    def accept(self, result: SceneResult, number: int, accepted: bool = True) -> None:
        """Mark a lesion as reviewed, so that no later run changes it.

        Args:
            result: The lesion's result.
            number: The lesion's number.
            accepted: False withdraws the acceptance.

        Raises:
            InputError: If there is no such lesion, or it has no segment.
        """
        segment = result.get_segment(result.get_entry(number))
        if segment is None:
            raise InputError(f"Lesion {number} has no outline to accept.")
        set_accepted(segment, accepted)
        result.node.Modified()

    def deleteLesion(
        self, result: SceneResult, number: int, *, prompts: PromptInput = (), include: PointInput = ()
    ) -> None:
        """Remove a lesion, so that later runs do not restore it.

        Args:
            result: The lesion's result.
            number: The lesion's number.
            prompts: Markups nodes from which to remove its prompt.
            include: Point lists from which to remove its include points.

        Raises:
            InputError: If there is no such lesion.
        """
        remove_lesion(result, number, prompts, include)

    def deleteResult(self, result: SceneResult) -> None:
        """Remove all the nodes that were made for a result."""
        remove_result(result)

    def saveScene(self, path: File, *, overwrite: bool = False) -> Path:
        """Save the scene with all its data.

        Args:
            path: A file name that ends in ``.mrb``.
            overwrite: Whether to replace an existing file.

        Returns:
            ``path``.

        Raises:
            InputError: If ``path`` has another suffix, may not be replaced, or cannot be written.
        """
        return write_bundle(self.scene, path, overwrite=overwrite)

    def _create_record(
        self,
        organ: Organ,
        exam: Exam,
        prompts: PromptInput,
        include: PointInput,
        exclude: PointInput,
        settings: Settings | None,
        model: LiverModelInput | BreastModelInput,
    ) -> ResultRecord:
        return ResultRecord(
            organ=organ.name,
            settings=organ.resolve_settings(settings),
            prompts=tuple(read_prompts(prompts, exam.frame)),
            corrections=read_corrections(include, exclude, exam.frame),
            model=updates.get_model_path(model),
        )

    def _register_result(self, result: SceneResult) -> SceneResult:
        self._results[result.node.GetID()] = result
        return result

    def _register_result_of(self, job: SceneJob[SceneResult]) -> SceneJob[SceneResult]:
        return SceneJob(job.compute, lambda value: self._register_result(job.write(value)))
