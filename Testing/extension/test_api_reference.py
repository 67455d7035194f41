"""The generated API reference matches the source."""

import ast

import tumorseg
from support import api_reference


def test_api_reference_is_current():
    is_current = api_reference.PAGE_PATH.read_text(encoding="utf-8") == api_reference.create_page()
    assert is_current, f"docs/reference/api.md is out of date; run: {api_reference.UPDATE_COMMAND}"


def test_api_reference_has_a_section_for_every_public_name():
    page = api_reference.create_page()
    assert [
        name for name in [*tumorseg.__all__, "TumorSegExtensionLogic"] if f"### [{name}]" not in page
    ] == []


def test_signature_keeps_defaults_and_keyword_only_marker():
    signature = "scale(image: Volume, factor: float = 2.0, *, order: int, **options: Any) -> Volume"
    (function,) = ast.parse(f"def {signature}: ...").body
    assert api_reference.format_signature(function, "scale") == f"```python\n{signature}\n```"
