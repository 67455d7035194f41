"""The generated sample cases as nodes."""

from dataclasses import dataclass

from tumorseg.analysis.organs import get_organ
from tumorseg.imaging.volume import Volume
from tumorseg.progress import Progress
from tumorseg.scene.host import Node, Scene
from tumorseg.scene.jobs.job import SceneJob, create_scene_job
from tumorseg.scene.nodes.exam import add_image
from tumorseg.scene.nodes.markups import add_prompt
from tumorseg.scene.nodes.segments import add_segmentation, create_segment, label_as_liver, put_segment
from tumorseg.synthetic.samples import Sample, create_breast_sample, create_liver_sample

ABDOMEN_WINDOW_HU = (350, 60)
SAMPLES = {
    "liver": (create_liver_sample, "Sample liver CT"),
    "breast": (create_breast_sample, "Sample breast MRI"),
}


@dataclass(frozen=True)
class SampleNodes:
    image: Node
    """A volume for the liver, a sequence for the breast."""
    volumeNode: Node
    prompts: list[Node]
    liverMask: Node = None
    """A segmentation, hidden."""


def create_sample_job(scene: Scene, organ: str) -> SceneJob[SampleNodes]:
    """Return the job that generates the sample of ``organ``, 'liver' or 'breast', and adds its nodes."""
    get_organ(organ)
    create_sample, image_name = SAMPLES[organ]

    def compute(progress: Progress) -> Sample:
        progress(0.0, "Generating the sample")
        return create_sample()

    def write(sample: Sample) -> SampleNodes:
        exam = add_image(scene, sample.image, image_name)
        prompts = [
            add_prompt(scene, prompt, f"Sample {type(prompt).__name__.lower()}") for prompt in sample.prompts
        ]
        if sample.liver_mask is None:
            return SampleNodes(exam.sources[0], exam.volumeNode, prompts)
        exam.volumeNode.GetDisplayNode().SetAutoWindowLevel(False)
        exam.volumeNode.GetDisplayNode().SetWindowLevel(*ABDOMEN_WINDOW_HU)
        segment = create_segment(Volume(sample.liver_mask.array != 0, exam.grid), exam, None)
        label_as_liver(segment)
        liver = add_segmentation(scene, exam, "Sample liver mask")
        put_segment(liver, segment)
        liver.GetDisplayNode().SetVisibility(False)
        return SampleNodes(exam.sources[0], exam.volumeNode, prompts, liver)

    return create_scene_job(scene, [], compute, write)
