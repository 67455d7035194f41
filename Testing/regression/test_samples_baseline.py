"""The shipped models on the generated samples. After an intended change, rewrite the baselines:

python -m pytest Testing/regression/test_samples_baseline.py --update-baselines
"""

import subprocess
import sys

import pytest

import tumorseg
from support import baselines

CASES = [(organ, preset) for organ in ("liver", "breast") for preset in ("default", "published")]


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    subprocess.run([sys.executable, "-m", "tumorseg", "demo", "-o", directory], check=True)
    return directory / "sample-images"


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def result_and_baseline(request, sample_directory):
    organ, preset = request.param
    if organ == "liver":
        result = tumorseg.segment_liver(
            tumorseg.read_volume(sample_directory / "ct.nrrd"),
            tumorseg.read_prompts(sample_directory / "liver.mrk.json"),
            settings=tumorseg.LiverSettings(preset=preset),
        )
    else:
        result = tumorseg.segment_breast(
            tumorseg.read_series(sorted(sample_directory.glob("phase*.nrrd")), times_s=(0, 120, 270, 450)),
            tumorseg.read_prompts(sample_directory / "breast.mrk.json"),
            settings=tumorseg.BreastSettings(preset=preset),
        )
    path = baselines.REGRESSION_DIRECTORY / "baselines" / f"{organ}-{preset}.json"
    if request.config.getoption("--update-baselines"):
        baselines.write_baseline(baselines.describe_result(result), path)
    return result, baselines.read_baseline(path)


def test_masks_match_baseline(result_and_baseline):
    baselines.assert_masks_match(*result_and_baseline)


def test_measurements_match_baseline(result_and_baseline):
    baselines.assert_measurements_match(*result_and_baseline)
