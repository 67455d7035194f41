import numpy as np

from support.runs import create_breast_sample, create_liver_sample
from tumorseg.files.markups import read_prompts, write_markups


def test_the_ct_is_in_hu_with_a_dark_lesion_at_each_prompt():
    sample = create_liver_sample()
    hu, labels, liver = sample.image.array, sample.reference.array, sample.liver_mask.array > 0
    assert hu.min() < -990 and hu.max() > 500
    assert 100 < np.median(hu[liver]) < 125
    assert 1200 < liver.sum() * sample.image.grid.voxel_volume_mm3 / 1000 < 2000
    for number, prompt in enumerate(sample.prompts, 1):
        assert sample.reference.sample_points(prompt.centre_ras, order=0) == number
        assert 40 < hu[labels == number].mean() < 80


def test_the_breast_tumour_enhances_fast_and_washes_out():
    sample = create_breast_sample()
    pre, early, _, late = (phase.array[sample.reference.array > 0].mean() for phase in sample.image.phases)
    assert early > 2 * pre and late < 0.93 * early


def test_the_prompts_survive_a_markups_file(tmp_path):
    write_markups(create_liver_sample().prompts, tmp_path / "p.mrk.json")
    assert tuple(read_prompts(tmp_path / "p.mrk.json")) == create_liver_sample().prompts
