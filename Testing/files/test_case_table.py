import pytest

from tumorseg.errors import InputError
from tumorseg.files.case_table import read_cases


@pytest.fixture
def table(tmp_path):
    directory = tmp_path / "étude [2026]"
    (directory / "a").mkdir(parents=True)
    for name in ("phase0.nii", "phase10.nii", "phase9.nii", "ct.nii", "one.mrk.json", "two.mrk.json"):
        (directory / "a" / name).touch()

    def write(text):
        (directory / "cases.csv").write_text(text, encoding="utf-8")
        return directory / "cases.csv"

    return write


def test_paths_start_at_the_table_and_ids_stay_as_typed(table):
    path = table(
        "Case,Images,Patient,Times,Markups,Score\n"
        '007,a\\phase*.nii,,"0,90,180",a/two.mrk.json; a/one.mrk.json,26\n'
        "7,a/ct.nii,1e3,,,\n"
    )
    first, second = read_cases(path)
    assert (first.case, first.patient, second.case, second.patient) == ("007", "007", "7", "1e3")
    assert first.images == tuple(path.parent / "a" / f"phase{n}.nii" for n in (0, 9, 10))
    assert [file.name for file in first.markups] == ["two.mrk.json", "one.mrk.json"]
    assert (first.times_s, first.score, second.times_s, second.score) == ((0, 90, 180), 26, None, None)


def test_spellings_of_one_patient_or_path_are_one(table):
    path = table(
        "case,images,patient\n"
        "a,../e\N{COMBINING ACUTE ACCENT}tude [2026]/a/ct.nii,Pat 1\n"
        "b,a/ct.nii,PAT\N{NO-BREAK SPACE}1\n"
    )
    first, second = read_cases(path)
    assert first.patient == second.patient and first.images[0].samefile(second.images[0])


@pytest.mark.parametrize("heading", ["markup", "Prompts"])
def test_prompts_under_wrong_heading_are_refused(table, heading):
    with pytest.raises(InputError, match=f"row 3: the column '{heading}' names a markups file"):
        read_cases(table(f"case,images,{heading}\na,a/ct.nii,\nb,a/ct.nii,a/one.mrk.json\n"))


def test_second_markups_column_is_metadata(table):
    (case,) = read_cases(table("case,images,markups,Reader 2\na,a/ct.nii,,a/two.mrk.json\n"))
    assert (case.markups, case.metadata) == ((), (("Reader 2", "a/two.mrk.json"),))


def test_every_problem_is_listed_at_once(table):
    path = table(
        "case,images,markups,liver_mask,times\n"
        "a,a/ct.nii,a/one.mrk.json,,\n"
        "A,a/ct.nii,,a/ct.nii,\n"
        "b,a/gone.nii,a/one.mrk.json,,\n"
        "c,a/ct.nii,NA,,\n"
        "d,a/ct.nii,a/one.mrk.json,,90180270\n"
        "e,a/*.nii,a/one.mrk.json,,\n"
        ",a/ct.nii,a/one.mrk.json,,\n"
    )
    with pytest.raises(InputError) as error:
        read_cases(path, required=[("markups", "liver_mask")])
    causes = ["6 problems", "twice", "gone.nii", "markups or liver_mask", "times", "order", "case is needed"]
    for line, cause in zip(str(error.value).splitlines(), causes, strict=True):
        assert cause in line


@pytest.mark.parametrize(("text", "cause"), [("case,images\n", "no cases"), ("case\na\n", "named images")])
def test_a_table_without_cases_is_refused(table, text, cause):
    with pytest.raises(InputError, match=cause):
        read_cases(table(text))


def test_case_id_defaults_to_patient_and_visit(table):
    cases = read_cases(table("patient,visit,date,images\nP1,Week 8,,a/ct.nii\nP1,,2026-01-12,a/ct.nii\n"))
    assert [case.case for case in cases] == ["P1_Week 8", "P1_2026-01-12"]


def test_other_columns_keep_headings_and_cells_as_typed(table):
    (case,) = read_cases(table("case,Study Arm,images,Site\na,007,a/ct.nii,NA\n"))
    assert case.metadata == (("Study Arm", "007"), ("Site", "NA"))


def test_headings_with_unit_or_plural_are_input_columns(table):
    header = "case,images,Times [s],Injection time (s),FTV boxes"
    (case,) = read_cases(table(f"{header}\na,a/phase*.nii,0 90 180,30,a/one.mrk.json\n"))
    assert (case.times_s, case.injection_s) == ((0, 90, 180), 30)
    assert [path.name for path in case.ftv_boxes] == ["one.mrk.json"]
