"""The published tables, with fewer runs; and the commands that make a paper's section."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

import klx
from klx.cli.app import execute

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "experiments" / "published_tables.py"))
ROWS = [row for rows in SCRIPT["TABLES"].values() for row in rows]
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*handful")]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.policy} on {row.arms}")
def test_a_published_row(row):
    *_, distance = SCRIPT["play"](row, share=min(1, 4e6 / (row.runs * row.horizon)))
    assert abs(distance) < 4


def test_the_commands_of_a_papers_section(tmp_path, monkeypatch, unoptimised):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "paper.md").read_text("utf-8")
    text = (ROOT / "experiments" / "paper-section" / "spec.toml").read_text("utf-8")
    assert text.split("\n", 1)[1] in page
    spec = tomllib.loads(text)
    policies = {name: spec["policy"][name] for name in ("new variant", "kl-UCB++")}
    spec |= {"horizon": 20, "runs": 8, "policy": policies}
    klx.sweep(spec | {"grid": spec["grid"] | {"k": [2, 5]}}, "section.nc")
    for command in re.findall(r"^klx (show .*)", page, re.MULTILINE):
        assert execute(shlex.split(command.replace("100,1000,5000", "10,20"))) == 0
    assert len(list(tmp_path.iterdir())) == 9
