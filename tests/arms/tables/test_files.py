"""Made-up tables in the shapes of public ones, by every road and as people save them."""

import csv
import io
import json
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klx
from klx.cli.app import execute
from klx.studies.spec import read_spec
from klx.studies.study import Study
from klx.theory import lower

FILES = Path(__file__).with_name("files")
# The file, its settings, its means or its refusal, and its note.
CASES = [
    ("other_names.csv", {}, "'time', 'item', 'position', 'clicked'.*arm=COLUMN; reward=COLUMN", ""),
    (
        "other_names.csv",
        {"arm": "item", "reward": "clicked"},
        {"14": 1 / 4, "27": 2 / 3},
        "'item' for arm; 'clicked' for reward. Not used: 'time', 'position'",
    ),
    (
        "true_false.csv",
        {"arm": "version", "reward": "returned"},
        {"early gate": 1 / 3, "late gate": 3 / 4},
        "Not used: 'user', 'levels'",
    ),
    ("two_columns.csv", {}, {"Page A": 41, "Page B": 162}, "'Page' for arm; 'Seconds' for reward"),
    ("column_per_arm.csv", {"layout": "wide"}, {"Ad 1": 0.2, "Ad 2": 0.4, "Ad 3": 0.75}, ""),
    ("weights.csv", {"weight": "count"}, {"short": 0.014, "long": 0.008}, ""),
    (
        "trials.csv",
        {"arm": "headline", "reward": "clicks", "trials": "impressions"},
        {"plain": 0.03, "question": 0.05},
        "",
    ),
    (
        "ratings.csv",
        {"arm": "caption", "counts": "dull,fair,funny", "values": "0,0.5,1"},
        {"first": 0.35, "second": 0.2, "third": 0},
        "",
    ),
    (
        "no_header.csv",
        {"arm": 2, "reward": 3},
        {"31": 3, "50": 4.5},
        "Not used: column 1, column 4",
    ),
    ("open_quote.csv", {}, "row 3.*open quote", ""),
    ("summary_rows.csv", {}, "line 4: the arm 'a Total' is the sum", ""),
    (
        "shares.tsv",
        {"arm": "caption", "counts": "dull,fair,funny", "values": "0,0.5,1"},
        {"a": 0.333335, "b": 0.625},
        "",
    ),
    ("unnamed_series.csv", {}, {"a": 0.5, "b": 1}, "'0' for reward"),
    ("unused_count.csv", {}, "weight=count", ""),
    (
        "last_row_sums.csv",
        {"arm": "headline", "reward": "clicks", "trials": "views"},
        "line 4 is the sum of the other rows",
        "",
    ),
    ("wide_with_id.csv", {"layout": "wide"}, "arm=A,B$", ""),
    ("missing_rewards.csv", {}, {"early": 4.5, "late": 7}, "skipped 1 row with no reward"),
    (
        "outcome_words.csv",
        {"arm": "title", "reward": "outcome", "weight": "visitors", "success": "bought"},
        {"short": 0.014, "long": 0.008},
        "",
    ),
    ("row_per_arm.csv", {"layout": "rows", "arm": "model"}, {"small": 40, "large": 70}, ""),
    ("lower_is_better.csv", {"better": "lower"}, {"near": 25, "far": 100}, "'ms' for reward"),
    ("percent.csv", {}, {"old": 0.11, "new": 0.15}, "'rate' for reward"),
    ("scores.jsonl", {}, {"small": 5, "large": 9}, "'score' for reward"),
]
READABLE = [case[:3] for case in CASES if isinstance(case[2], dict) and case[0].endswith(".csv")]


def flag(name, settings):
    return "; ".join([str(FILES / name), *(f"{key}={x}" for key, x in settings.items())])


def check(names, means, expected):
    assert list(names) == list(expected)
    assert_allclose(means, list(expected.values()), rtol=1e-12)


def by_python(name, settings, tmp_path):
    arms = klx.arms.from_table(FILES / name, **settings)
    return arms.names, arms.table_means


def by_spec(name, settings, tmp_path):
    (tmp_path / name).write_bytes((FILES / name).read_bytes())
    arms = flag(name, settings).replace(str(FILES / name), name)
    (tmp_path / "spec.toml").write_text(f'arms = "{arms}"\npolicy = "ucb"\nhorizon = 5\nruns = 2')
    study = Study(read_spec(tmp_path / "spec.toml"))
    return study.arm_names, study.points[0].arms.means * (-1 if "better" in settings else 1)


@pytest.mark.parametrize("read", [by_python, by_spec])
@pytest.mark.parametrize(("name", "settings", "expected", "note"), CASES)
def test_from_python_and_a_spec(read, name, settings, expected, note, tmp_path, caplog):
    if isinstance(expected, str):
        with pytest.raises(klx.InputError, match=expected):
            read(name, settings, tmp_path)
    else:
        check(*read(name, settings, tmp_path), expected)
    assert re.search(note, caplog.text) if note else not caplog.text


@pytest.mark.parametrize(("name", "settings", "expected", "note"), CASES)
@pytest.mark.slow
def test_from_the_command(name, settings, expected, note, capsys, unoptimised, monkeypatch):
    # The bound would compile again for each table.
    monkeypatch.setattr(lower, "named_bound", lambda arms: None)
    sizes = ["--policy", "ucb", "--horizon", "5", "--runs", "2", "--json"]
    status = execute(["run", "--arms", flag(name, settings), *sizes])
    out, err = capsys.readouterr()
    if isinstance(expected, str):
        assert (status, err.count("\n")) == (2, 1)
        assert re.search(expected, err)
    else:
        report = json.loads(out)
        check(report["arms"], report["means"], expected)
        assert re.search(note, err) if note else not err


@pytest.mark.parametrize(("name", "settings", "expected"), READABLE)
def test_from_a_data_frame(name, settings, expected):
    frame = pd.read_csv(FILES / name, header=None if name == "no_header.csv" else 0)
    if name == "no_header.csv":
        frame.columns += 1
    arms = klx.arms.from_table(frame, **settings)
    check(arms.names, arms.table_means, expected)


def saved(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def with_commas(rows):
    return [[cell.replace(".", ",") for cell in row] for row in rows]


FORMS = {
    "semicolons and decimal commas": lambda rows: saved(with_commas(rows), delimiter=";"),
    "quoted decimal commas": lambda rows: saved(with_commas(rows), quoting=csv.QUOTE_ALL),
    "tabs": lambda rows: "\ufeff" + saved(rows, delimiter="\t"),
    "bars and spaces": lambda rows: "\n".join(map(" | ".join, rows)),
    "a title": lambda rows: saved([["Results, spring"], [], *rows]),
    "a padded title": lambda rows: saved([["Results, 2024", "", ""], *rows], delimiter=";"),
    "empty rows": lambda rows: saved(x for row in rows for x in ([], row, [""] * len(row))),
    "empty columns": lambda rows: saved([*row, "", ""] for row in rows),
}


@pytest.mark.parametrize("form", FORMS)
def test_as_people_save_them(form, tmp_path):
    for name, settings, expected in READABLE:
        rows = list(csv.reader((FILES / name).read_text().splitlines()))
        (tmp_path / "saved.csv").write_bytes(FORMS[form](rows).encode())
        arms = klx.arms.from_table(tmp_path / "saved.csv", **settings)
        check(arms.names, arms.table_means, expected)


@pytest.mark.slow
def test_arms_given_as_an_object_keep_their_names(unoptimised):
    arms = klx.arms.from_table(FILES / "weights.csv", weight="count")
    result = klx.sweep({"arms": arms, "policy": "ucb", "horizon": 5, "runs": 2})
    assert result.arm.values.tolist() == ["short", "long"]


def test_many_arms_are_no_constants_for_xla_to_fold(monkeypatch):
    def bound(arms):
        assert isinstance(arms.probabilities, jax.core.Tracer)
        return arms.means.max()

    monkeypatch.setattr(lower, "burnetas_katehakis", bound)
    assert lower.named_bound(klx.arms.Discrete([0, 1], np.full((4000, 2), 0.5)))[1] == 0.5
