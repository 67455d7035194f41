from types import SimpleNamespace

import pytest

from support.mrml import add_prompt, add_volume, create_empty_scene
from tumorseg.imaging.series import DynamicSeries
from tumorseg.scene import TumorSegExtensionLogic
from tumorseg.synthetic.samples import create_breast_sample, create_liver_sample


@pytest.fixture
def scene():
    yield create_empty_scene()
    create_empty_scene()


@pytest.fixture
def logic(scene):
    return TumorSegExtensionLogic(scene)


@pytest.fixture(scope="session")
def liver():
    """The sample CT around its lesions."""
    sample = create_liver_sample()
    window = sample.image.grid.compute_window([prompt.centre_ras for prompt in sample.prompts], (22, 32, 32))
    parts = (volume.crop(window) for volume in (sample.image, sample.reference, sample.liver_mask))
    return SimpleNamespace(
        prompts=sample.prompts, **dict(zip(("image", "reference", "liver_mask"), parts, strict=True))
    )


@pytest.fixture(scope="session")
def breast():
    """The sample exam around its tumour, and its prompt."""
    sample = create_breast_sample()
    window = sample.image.grid.compute_window(sample.prompts[0].get_extreme_points_ras(), 12)
    phases = tuple(phase.crop(window) for phase in sample.image.phases)
    return DynamicSeries(phases, sample.image.times_s), sample.prompts[0]


@pytest.fixture
def ct(scene, liver):
    return add_volume(scene, liver.image)


@pytest.fixture
def marks(scene, liver):
    """A line, an ROI and a point, each on a lesion of its own."""
    return [add_prompt(scene, prompt) for prompt in liver.prompts]


@pytest.fixture
def phases(scene, breast):
    return [add_volume(scene, phase, f"Phase {n}") for n, phase in enumerate(breast[0].phases)]
