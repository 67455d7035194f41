"""A search and later prompts on a real scan, where one detection can span several prompted lesions."""

import pytest

from support.mrml import add_volume
from tumorseg import read_prompts, read_volume, segment_liver


def test_detection_takes_no_voxels_from_later_prompts(logic, scene, real_data):
    directory = real_data / "liver" / "lits-001"
    image, prompts = read_volume(directory / "ct.nii.gz"), read_prompts(directory / "line.mrk.json")
    ct = add_volume(scene, image)
    result = logic.segmentLiver(ct, prompts, into=logic.segmentLiver(ct))
    expected = segment_liver(image, prompts, detect=True)
    assert sorted(lesion["volume_ml"] for lesion in result.lesions if lesion.segmentId) == pytest.approx(
        sorted(lesion["volume_ml"] for lesion in expected.lesions if lesion.outline)
    )
