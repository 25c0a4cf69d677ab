"""Run every example in the README and the manual, a page at a time, in an empty folder."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from klx.cli.app import execute

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if re.search(r"^```(python|console)", page.read_text("utf-8"), re.MULTILINE)
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "experiments", "experiments")
    names, examples = {"__name__": "__main__"}, 0
    for language, title, code in BLOCK.findall(page.read_text("utf-8")):
        if title:
            Path(title).write_text(code, "utf-8")
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            examples += 1
        elif language == "console":
            for command in re.findall(r"^\$ klx (.*)", code.replace("\\\n", " "), re.MULTILINE):
                assert execute(shlex.split(command, comments=True)) == 0, command
                examples += 1
    assert examples
