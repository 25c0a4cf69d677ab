"""One table of rewards, in each format and as spreadsheets save it."""

import io
import sys

import pandas as pd
import pytest

import klx

CLEAN = "arm,reward\nold page,0.5\nnew,1\nold page,0.125\nnew,-1250.5\nnew,1\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "rewards.csv").write_bytes(text.encode(encoding))
        return klx.arms.from_table(tmp_path / "rewards.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace("1250", "1.250"),
        SEMICOLONS.replace("-1250", "−1\u00a0250").removeprefix("arm;reward\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("-1250.5", '"-1,250.5"'),
        CLEAN.replace("\n", ",,\n\n,,\n"),
        CLEAN.replace("arm,reward", "Arms,REWARD"),
        CLEAN.replace("new,1\n", "new,1\narm,reward\n"),
        CLEAN.replace("reward\n", "reward\n,(EUR)\n"),
        CLEAN.removeprefix("arm,reward\n"),
        "Trial 3; arms and rewards, 2024\n\n" + CLEAN,
        CLEAN.replace("arm,reward", "variant,clicks"),
        "sep=;\n" + SEMICOLONS,
        "\n".join(",".join(["x", *line.split(",")[::-1]]) for line in CLEAN.splitlines()),
        "\n".join('"' + line.replace(";", '","') + '"' for line in SEMICOLONS.splitlines()),
    ],
)
def test_as_saved(text, read):
    check(read(text))


def check(arms):
    assert arms.names == ("old page", "new")
    assert arms.values.tolist() == [-1250.5, 0.125, 0.5, 1]
    assert arms.probabilities.tolist() == [[0, 1 / 2, 1 / 2, 0], [1 / 3, 0, 0, 2 / 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("variant,clicks,day\na,1,2\nb,0,3\n", "column named 'arm'"),
        (CLEAN.replace("arm,reward", "arm,reward,reward"), "two columns"),
        ("arm,reward\n", "at least 2 arms"),
        (CLEAN.replace("0.5\n", "0,5\n"), "line 2.*past the table's 2 columns.*decimal comma"),
        (CLEAN.replace("0.5\n", "#DIV/0!\n"), "line 2.*not a number"),
        (CLEAN.replace("0.5\n", "50%\n"), "line 3.*among percentages"),
        (CLEAN.replace("0.5\n", "1e999\n"), "line 2.*too large"),
        (CLEAN.replace("0.125", '"0,125"'), "line 4.*another decimal mark"),
        ("arm;reward\na;2\nb;1.234\n", "line 3.*decimals or thousands"),
        ('arm,reward\na,2\nb,"1,234"\n', "line 3.*decimals or thousands"),
        (CLEAN + "NEW,1\n", "line 7.*letter case"),
        (CLEAN + "Total,-1247.9\n", "line 7 is the sum"),
    ],
)
def test_what_is_ambiguous_is_named(text, cause, read):
    with pytest.raises(klx.InputError, match=cause):
        read(text)


def test_other_encodings_are_refused(read):
    with pytest.raises(klx.InputError, match="save it as UTF-8"):
        read(CLEAN, "utf-16")


SAVERS = {
    ".csv.gz": pd.DataFrame.to_csv,
    ".CSV.ZIP": pd.DataFrame.to_csv,
    ".tsv.xz": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    ".jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    ".jsonl.bz2": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    ".parquet": pd.DataFrame.to_parquet,
    ".xlsx": lambda frame, path: frame.to_excel(path, startrow=2, startcol=1),
}


@pytest.mark.parametrize("ending", SAVERS)
def test_the_ending_chooses_the_format(ending, tmp_path):
    assert ending.lower() in klx.arms.tables.ENDINGS
    SAVERS[ending](pd.read_csv(io.StringIO(CLEAN)), path := tmp_path / f"rewards{ending}")
    check(klx.arms.from_table(path))
    path.write_bytes(path.read_bytes()[:25])
    with pytest.raises(klx.InputError, match=r"cannot be read as .*\S$"):
        klx.arms.from_table(path)


def test_a_sheet_is_chosen_by_name_and_a_missing_reader_is_named(tmp_path, monkeypatch):
    with pd.ExcelWriter(path := tmp_path / "rewards.xlsx") as book:
        pd.DataFrame({"about": ["a trial"]}).to_excel(book, sheet_name="Notes")
        pd.read_csv(io.StringIO(CLEAN)).to_excel(book, sheet_name="Data")
    check(klx.arms.from_table(path, sheet="Data"))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(klx.InputError, match="pip install openpyxl"):
        klx.arms.from_table(path)
