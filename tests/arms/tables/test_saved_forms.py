"""A CSV of rewards, as spreadsheets save it."""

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
    arms = read(text)
    assert arms.names == ("old page", "new")
    assert arms.values.tolist() == [-1250.5, 0.125, 0.5, 1]
    assert arms.probabilities.tolist() == [[0, 1 / 2, 1 / 2, 0], [1 / 3, 0, 0, 2 / 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        (CLEAN.replace("arm,reward", "variant,clicks,day"), "column named 'arm'"),
        (CLEAN.replace("arm,reward", "arm,reward,reward"), "two columns"),
        ("arm,reward\n", "at least 2 arms"),
        (CLEAN.replace("0.5\n", "0,5\n"), "line 2 has 3 cells.*decimal comma"),
        (CLEAN.replace("0.5\n", "\n"), "line 2 has no reward"),
        (CLEAN.replace("0.5\n", "NaN\n"), "line 2.*not a number"),
        (CLEAN.replace("0.5\n", "50%\n"), "line 2.*not a number"),
        (CLEAN.replace("0.5\n", "1e999\n"), "line 2.*too large"),
        (CLEAN.replace("0.125", '"0,125"'), "line 4.*another decimal mark"),
        ("arm;reward\na;2\nb;1.234\n", "line 3.*may be 1.234 or 1234"),
        ('arm,reward\na,2\nb,"1,234"\n', "line 3.*may be 1.234 or 1234"),
        (CLEAN + "NEW,1\n", "line 7.*letter case"),
        (CLEAN + "Total,3\n", "line 7.*summary row"),
    ],
)
def test_what_is_ambiguous_is_named(text, cause, read):
    with pytest.raises(klx.InputError, match=cause):
        read(text)


def test_other_encodings_are_refused(read):
    with pytest.raises(klx.InputError, match="save it as UTF-8"):
        read(CLEAN, "utf-16")
