import nibabel as nib
import numpy as np
import pytest

from tumorseg.errors import InputError
from tumorseg.files.images.reading import read_labels, read_segments

AFFINE = np.diag([4.0, 4, 4, 1])
LIVER, SPLEEN = np.s_[2:22, 2:22, 2:22], np.s_[5:15, 5:15, 26:36]


def create_labels(*labelled_windows):
    labels = np.zeros((24, 24, 40), np.uint8)
    for label, window in labelled_windows:
        labels[window] = label
    return labels


def write_labels(directory, labels, names=None):
    image = nib.Nifti1Image(labels.T, AFFINE)
    if names:
        entries = "".join(
            f'<Label Key="{key}" Red="1"><![CDATA[{name}]]></Label>' for key, name in names.items()
        )
        table = f"<CaretExtension><LabelTable>{entries}</LabelTable></CaretExtension>"
        image.header.extensions.append(nib.nifti1.Nifti1Extension(0, table.encode()))
    image.to_filename(directory / "labels.nii.gz")
    return directory / "labels.nii.gz"


def test_label_table_names_segments(tmp_path):
    path = write_labels(
        tmp_path, create_labels((5, LIVER), (1, SPLEEN)), {1: "spleen", 5: "liver", 6: "lung"}
    )
    assert [(segment.number, segment.name) for segment in read_segments(path)] == [
        (1, "spleen"),
        (5, "liver"),
    ]


def test_label_table_selects_organ(tmp_path):
    path = write_labels(tmp_path, create_labels((5, LIVER), (1, SPLEEN)), {1: "spleen", 5: "liver"})
    np.testing.assert_array_equal(read_labels(path, organ="liver").array, create_labels((5, LIVER)))


def test_unnamed_separate_organs_are_refused(tmp_path):
    with pytest.raises(InputError, match="several organs: label 1"):
        read_labels(write_labels(tmp_path, create_labels((5, LIVER), (1, SPLEEN))), organ="liver")


@pytest.mark.parametrize(
    "part",
    [np.s_[4:14, 4:14, 4:14], np.s_[2:22, 2:22, 16:22], np.s_[3:5, 3:5, 30:32]],
    ids=["tumour", "lobe", "speck"],
)
def test_unnamed_parts_of_one_organ_are_kept(tmp_path, part):
    labels = create_labels((1, LIVER), (2, part))
    np.testing.assert_array_equal(read_labels(write_labels(tmp_path, labels), organ="liver").array, labels)


def test_unnamed_adjacent_organs_are_refused_unless_trusted(tmp_path):
    labels = create_labels((5, LIVER), (1, np.s_[5:15, 5:15, 22:30]), (2, np.s_[5:15, 5:15, 30:38]))
    path = write_labels(tmp_path, labels)
    with pytest.raises(InputError, match="several organs"):
        read_labels(path, organ="liver")
    np.testing.assert_array_equal(read_labels(path, organ="liver", trust_mask=True).array, labels)


def test_unnamed_lesions_within_organ_are_kept(tmp_path):
    labels = create_labels((1, LIVER), (2, np.s_[2:10, 2:10, 2:10]), (3, np.s_[12:20, 12:20, 12:20]))
    np.testing.assert_array_equal(read_labels(write_labels(tmp_path, labels), organ="liver").array, labels)


def test_labels_stored_with_scale_slope_are_rounded(tmp_path):
    labels = create_labels((1, LIVER), (2, SPLEEN))
    image = nib.Nifti1Image(labels.T.astype(float), AFFINE)
    image.set_data_dtype(np.int16)
    image.to_filename(tmp_path / "a.nii")
    assert 1 not in nib.load(tmp_path / "a.nii").get_fdata()
    np.testing.assert_array_equal(read_labels(tmp_path / "a.nii").array, labels)
