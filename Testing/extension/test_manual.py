"""The manual's links resolve, and the error messages that it quotes exist."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE_PATHS = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def read_prose(page_path):
    return re.sub(r"^```.*?^```", "", page_path.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def list_anchors(page_path):
    """Return the anchors that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page_path), re.MULTILINE)
    return {re.sub(r"\]\(.*?\)|[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def list_links(page_path):
    """Return the target file and the anchor, possibly empty, of each relative link."""
    links = re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", read_prose(page_path))
    return [((page_path.parent / path if path else page_path).resolve(), anchor) for path, anchor in links]


def list_broken_links(page_path):
    return [
        (target, anchor)
        for target, anchor in list_links(page_path)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_relative_links_and_anchors_resolve(page_path):
    assert list_broken_links(page_path) == []


def test_link_check_reports_missing_file_and_anchor(tmp_path):
    page_path = tmp_path / "page.md"
    page_path.write_text("## The run.json file\n[a](#the-runjson-file) [b](#absent) [c](absent.md)")
    assert list_broken_links(page_path) == [(page_path, "absent"), (tmp_path / "absent.md", "")]


def test_readme_links_to_every_page():
    linked_paths = {target for target, _ in list_links(ROOT / "README.md")}
    assert {path.resolve() for path in (ROOT / "docs").rglob("*.md")} <= linked_paths


def test_troubleshooting_quotes_real_messages():
    source_strings = "\n".join(
        node.value
        for path in (ROOT / "TumorSegExtension").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    first_cells = re.findall(
        r"^\| (`.*?) \|", read_prose(ROOT / "docs/guide/troubleshooting.md"), re.MULTILINE
    )
    messages = re.findall("`(.*?)`", " ".join(first_cells))
    fragments = [fragment.strip() for message in messages for fragment in message.split("…")]
    assert fragments
    assert [fragment for fragment in fragments if fragment not in source_strings] == []
