"""Settings, refusals and notes for tables of rewards."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klx
from klx.arms import from_table
from klx.arms.tables import cells, doubts, layouts, sources
from klx.specs.recipes import Reader

TRIALS = "arm=1; reward=won; trials=n"
PLAIN = "arm,reward\na,1\na,0\nb,1\nb,1\n"


@pytest.fixture
def read(tmp_path):
    def read(text, settings="", file="t.csv", mark=""):
        (tmp_path / file).write_text(text, "utf-8")
        recipe = Reader(folder=tmp_path).arms(mark + file + f"; {settings}" * bool(settings))
        return dict(zip(recipe.arm_names, recipe.build({}).means.tolist(), strict=True))

    return read


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("x,Page (new,Paid in all\n1,a,.5\n1,b,1\n", "ARM = page (NEW; reward=paid in all;"),
        ('x,page,"paid, net"\n1,a,.5\n1,b,1\n', "arm=page, reward=paid, net"),
        ("x,page,a; b=c\n1,a,.5\n1,b,1\n", 'arm=page; reward="a; b=c"'),
        ("page,3,x\na,.5,7\nb,1,7\n", "arm=page; reward=3"),
        ("page,3,x\na,.5,7\nb,1,7\n", "arm=1; reward=3; header=yes"),
        ("Results, spring\n\n2,a,.5\n3,b,1\n", "arm=2; reward=3"),
        ("2,a,.5\n3,b,1\n", "arm=2; reward=3"),
        ("page,paid,x\na,Yes,1\na,no,1\nb,TRUE,1\n", "arm=1; reward=2"),
        ("arm,paid,x\na,.5,1\nb,1,1\n", "reward=paid"),
        ("paid,page\n.5,a\n1,b\n", ""),
        (",page,paid\n0,a,.5\n1,b,1\n", ""),
        ("Results, spring\n\npage,paid\na,.5\nb,1\n", ""),
        ("page;won;n\na;600;1.200\nb;3;3\n", TRIALS),
        ('page,won,n\na,600,"1,200"\nb,3,3\na,0,0\n', TRIALS),
        ("page,won,n,w\na,1,4,2\na,4,4,1\nb,3,3,1\n", TRIALS + "; weight=w"),
        ("film,2,1\na,1,1\nb,0,5\n", "arm=film; counts=2,1; values=0,2/2"),
        ('film,"so, so",good\na,1,1\nb,0,5\n', 'counts="so, so", good; values=0,1'),
        ("day,a,b\nMon,1,NA\nTue,0,1\n", "layout=wide"),
        (",a,b\n0,1,\n1,0,1\n", "layout=Wide"),
        ("t,a,b,c\n1,1,1,9\n2,0,1,9\n3,,1,9\n", "layout=wide; arm=a,b"),
        ("page,paid\na,Y\na,N\nb,y\n", ""),
        ("a,Y\na,N\nb,Y\n", ""),
        ("page,paid\na,50 %\nb,100%\n", ""),
        ("page,paid\na,5e-1\nb,1\n", "better=higher; totals=none"),
        ("page,paid,remark\na,.5,seen\nb,1,seen\n", ""),
        ("page,paid\na,.5\nb,1\nSource: a survey\n", ""),
        ("page,paid\na,\na,.5\nb,null\nb,1\n", ""),
        ("page,end\na,left\na,Bought\nb,bought\nb,NA\n", "success=bought"),
        ("end,page\nleft,a\nbought,a\nbought,b\n", "success=bought"),
        ("a,left\na,bought\nb,bought\n", "success=bought"),
        ("day,a,b\nMon,won,won\nTue,lost,\n", "layout=wide; success=won"),
        ("model,x,y\na,won,lost\nb,won,\n", "layout=rows; success=won"),
        ("model,x,y,remark\na,1,0,new\nb,,1,old\n", "layout=rows; arm=model"),
        ("model,2020,2021,size\na,1,0,7\nb,1,1,70\n", "layout=rows; arm=model; reward=2020,2021"),
        ("x,y,model\n1,0,a\n1,1,b\n", "layout=rows"),
        ("arm,reward,x\na,1,7\na,0,3\nb,1,5\n", "weight=none"),
        ("row,arm,reward\n1,a,1\n2,a,0\n3,b,1\n", ""),
        ("page,won,n\na,1,2\na,NA,9\nb,3,3\n", TRIALS),
        ("arm;reward\na;0.500\nb;1.000\n", ""),
        ("arm;reward\na;1.000\na;0\nb;1.000\n", "decimal=point"),
        (
            'film,bad,good\na,"1,200",1200\nb,0,5\n',
            "counts=bad,good; values=0,1",
        ),
        ("a,b\n-,-\n1,1\n0,1\n", "layout=wide"),
        ("page;won;n\na;500;1.000\nb;3;3\n", TRIALS),
        ("a,b,n\n1,1,3\n0,,1\n0,1,2\n", "layout=wide; weight=n"),
    ],
)
def test_settings(text, settings, read):
    assert read(text, settings) == {"a": 0.5, "b": 1}


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("A,B\n1,0\n0,1\n", "", "'A', 'B'. Add arm=A; reward=B, or layout=wide"),
        ("page,paid\na,0,5\nb,1,5\n", "", "line 2.*past the table's 2 columns.*decimal comma"),
        (PLAIN, "header=maybe", "yes or no"),
        (PLAIN, "arm=page", "no column 'page'. The columns are 'arm', 'reward'"),
        (PLAIN, "arm=0", "number from 1 to 2"),
        (PLAIN, "arm=1; reward=arm", "both arm and reward"),
        (PLAIN, "wieght=n", "did you mean 'weight'"),
        (PLAIN, "wide", "not a setting"),
        (PLAIN, "arm=", "name or number"),
        (PLAIN, "arm=1; arm=2", "set twice"),
        (PLAIN, "layout=tall", "long or wide"),
        (PLAIN, "layout=wide; reward=2", "leave out reward="),
        (PLAIN, "counts=2", "go together"),
        (PLAIN, "counts=2; values=0,1", "one for each"),
        ("arm,reward,w\na,1,1\nb,1,-2\n", "weight=w", "line 3: the weight '-2' is negative"),
        ("arm,reward,w\na,1,1\nb,1,inf\n", "weight=w", "line 3: the weight 'inf' is not a number"),
        ("arm,reward,w\na,1,1\nb,1,0\n", "weight=w", "'b' has no observations"),
        ("arm,reward,w\na,1,1e308\na,0,1e308\nb,1,1\n", "weight=w", "too large"),
        ("page,won,n\na,1,2\nb,3,2\n", TRIALS, "line 3.*more than"),
        ("page,won,n\na,0.03,200\nb,1,2\n", TRIALS, "line 2.*not rates"),
        ("page,won,n\na,-1,2\nb,1,2\n", TRIALS, "line 2.*negative"),
        ("page,won,n\na,1,2\nb,1,2\nTotal,2,4\n", TRIALS, "line 4 is the sum"),
        ("1,31,oops\n2,31,3\n3,50,4\n", "arm=2; reward=3", "header=yes or header=no"),
        ("1,2\n0,1\n", "layout=wide", "header=yes or header=no"),
        ("t,a,b\n1,1,1\n2,0,1\n3,0,1\n", "layout=wide", "'t' may hold.*arm=a,b"),
        ("a,b,Total\n1,1,2\n", "layout=wide", "'Total' may hold rewards or the sum.*arm=a,b"),
        ("a,id,b\n1,907,0\n0,112,1\n", "layout=wide", "'id' may hold.*arm=a,b"),
        ("m,x,y,z\na,1,2,1.5\nb,2,7,4.5\nc,0,1,.5\n", "layout=rows", "the mean.*reward=x,y"),
        ("m,year,x,y\na,2019,1,2\nb,2024,2,7\n", "layout=rows", "'year' may hold.*reward=x,y"),
        ("m,2020,2021\na,1,2\nb,2,7\n", "layout=rows", "header=yes or header=no"),
        ("page,0\na,1\na,0\nb,1\nb,1\n", "", "line 1 may be the header"),
        ("page,paid\na,$5\nb,7 €\n", "", "line 2.*currency sign: remove"),
        ("page,paid\na,5%\nb,7\n", "", "line 3.*among percentages"),
        ("page,end\na,won\nb,lost\n", "", "line 2.*success=WORD"),
        ("page,end\na,won\nb,lost\nb,drew\n", "success=won", "line 4.*neither 'won' nor 'lost'"),
        ("arm,reward\na,won\nb,lost\n", "success=win", "no reward is 'win'"),
        ("page,paid\na,1\na,0\nb,NA\n", "", "'b' has no observations"),
        ("film\tx\ty\na\t1\t2.125\nb\t3\t9\n", "counts=x,y; values=0,1", "line 2.*decimal=point"),
        ("page,won,n\na,1,\nb,1,2\n", TRIALS, "line 2.*missing"),
        (PLAIN, "better=less", "higher or lower"),
        (PLAIN, "sheet=First", "only a spreadsheet"),
        (PLAIN, "trials=2; success=won", "leave out success="),
        (PLAIN + "a.,1\n", "", "line 6: the arms 'a' and 'a.'"),
        ('arm,reward,x\na,1,"one\nb,0,two"\nb,1,\n', "", "line 2 has a quote that takes in"),
        ("a,b\n1,0\n0,1\n1,1\n2,2\n", "layout=wide", "line 5 is the sum"),
        ("day,a,b\nMon,1,1\nTue,2,0\nTotal,3,1\n", "layout=wide", "line 4 is the sum"),
        ("a,a\n1,0\n", "layout=wide", "have one name"),
        ("x,arm,reward\n,1,0\n,1,1\n,2,1\nTotal,4,2\n", "", "line 5 is the sum"),
        (PLAIN + "Moyenne,0.75\nMax,1\n", "", "line 6 is the mean"),
        (PLAIN.replace("a,1", "合計,3\na,1"), "", "line 2 is the sum"),
        (PLAIN + 'b,"1\n' + "b,1\n" * 40_000, "", "row 5.*open quote"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_are_one_line(text, settings, cause, read, caplog):
    with pytest.raises(klx.InputError, match=cause) as refusal:
        read(text, settings)
    assert "\n" not in str(refusal.value)
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "settings", "note"),
    [
        ("A title\n" + PLAIN, "", "1 row above the table, from line 1"),
        (PLAIN + PLAIN, "", "1 row of the header again, from line 6"),
        (
            PLAIN.replace("reward\n", "reward\n,(EUR)\n"),
            "",
            "1 row of units or remarks, from line 2",
        ),
        (PLAIN + "a,NA\nb,\n", "", "2 rows with no reward, from line 6"),
        ("arm,reward,views\na,1,9\nb,0,9\n", "", "Not used: 'views'\n"),
        ("a,b\n1,NA\n0,1\n", "layout=wide", "'NA' as no observation"),
    ],
)
def test_nothing_happens_in_silence(text, settings, note, read, caplog):
    read(text, settings)
    assert note in caplog.text
    assert {record.levelname for record in caplog.records} == {"WARNING"}


@pytest.mark.parametrize("settings", ["", "arm=1"])
@pytest.mark.parametrize(
    ("mark", "file"),
    [("", "a;b=c.csv"), ("", "t.csv; arm=x.csv"), ("csv:", "u.data"), ("CSV: ", "u; arm=2")],
)
def test_odd_paths(mark, file, settings, read):
    assert read(PLAIN, settings, file, mark) == {"a": 0.5, "b": 1}


def test_an_unknown_home_is_refused():
    reader = Reader()
    uses = [
        (from_table, "csv"),
        (reader.arms, "csv"),
        (reader.policy, "py:p"),
        (reader.formula, "json"),
    ]
    for read, end in uses:
        with pytest.raises(klx.InputError, match="no home folder"):
            read(f"~nosuchuser/x.{end}")


@pytest.mark.parametrize(
    ("module", "limit"), [(cells, "MOST_CELLS"), (layouts, "MOST_CHANCES"), (doubts, "MAX_ARMS")]
)
def test_limits(module, limit, read, monkeypatch):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(klx.InputError, match="over the limit of 1"):
        read(PLAIN)


def test_the_size_of_a_file_is_limited_also_when_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MOST_MEGABYTES", 1)
    text = (PLAIN + "a,1\n" * 300_000).encode()
    for name, data in [("t.csv", text), ("t.csv.gz", gzip.compress(text))]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(klx.InputError, match="over the limit of 1 MB"):
            from_table(tmp_path / name)


def test_rewards_that_vary_little_are_not_taken_for_their_mean(read):
    assert read("a,b\n1000,2001\n1002,2005\n1003.5,2000\n1001,2004\n", "layout=wide")["b"] == 2002.5


def test_a_name_never_makes_a_row_a_total(read):
    assert [*read(PLAIN + "Total,1\nMax,0\n")] == ["a", "b", "Total", "Max"]


@pytest.mark.parametrize(("rewards", "paid"), [((20, 90), (-20, -90)), ((0.25, 1), (0.75, 0))])
def test_less_is_better(rewards, paid):
    arms = from_table(pd.DataFrame({"arm": [*"ab"], "reward": rewards}), better="lower")
    assert (arms.table_means, tuple(arms.means)) == (rewards, paid)


def test_data_frames():
    frame = pd.DataFrame({"arm": [*"bbaa"], "reward": [True, False, True, True]})
    tables = [
        (frame, {}),
        (frame.astype({"arm": pd.CategoricalDtype([*"abc"]), "reward": "boolean"}), {}),
        (frame.astype({"reward": "float32"}).reindex(range(5)), {}),
        (frame.set_axis([0, 1], axis=1), {"arm": 0, "reward": 1}),
        (frame.set_index("arm"), {}),
        (frame.assign(reward=[1, 0, np.nan, 1]), {}),
        (pd.DataFrame({"b": [0, 1], "a": [1, np.nan]}), {"layout": "wide"}),
    ]
    for table, settings in tables:
        arms = from_table(table, **settings)
        assert (arms.names, arms.means.tolist()) == (("b", "a"), [0.5, 1])
    totals = pd.DataFrame({"a": [1, 5, 6], "b": [0, 0, 0]}, ["Monday", "Tuesday", "Total"])
    for table, settings, cause in [
        (frame.assign(reward=[1, 0, np.inf, 1]), {}, "'inf' is not a number"),
        (frame.assign(arm=["a", None, "b", "b"]), {}, "index 1: the arm '' is empty"),
        (frame.assign(reward=[[1]] * 4), {}, "not a number"),
        (frame.iloc[:0], {}, "at least 2 arms"),
        (pd.DataFrame(), {}, "no columns"),
        (pd.DataFrame(), {"layout": "wide"}, "no columns"),
        (totals, {"layout": "wide"}, "'Total' is the sum"),
        ([("a", 1)], {}, "named by text or a Path"),
    ]:
        with pytest.raises(klx.InputError, match=cause):
            from_table(table, **settings)


@pytest.mark.parametrize("seed", range(25))
def test_every_layout_of_the_same_rewards_gives_the_same_arms(seed, tmp_path):
    rng = np.random.default_rng(seed)
    pool = ["old page", "b, c", "7", 'a 5" disk', "é;|", "Max"]
    arms = rng.permutation(pool)[: rng.integers(2, 6)].tolist()
    values = np.unique(rng.normal(size=rng.integers(1, 6)) * 10.0 ** rng.integers(-8, 9))
    counts = rng.integers(2, 5, (len(arms), len(values)))
    separator, mark = rng.choice([*",;\t|"]), rng.choice([*".,"])
    texts = [repr(x).replace(".", mark) for x in values.tolist()]
    samples = [rng.permutation(np.repeat(texts, row)).tolist() for row in counts]
    pairs = [(arm, x) for arm, sample in zip(arms, samples, strict=True) for x in sample]
    weighted = [(texts[v], counts[a, v], arms[a]) for a, v in np.ndindex(counts.shape)]
    columns = [[arm, *x, *[""] * (30 - len(x))] for arm, x in zip(arms, samples, strict=True)]
    stars = [f"{star} stars" for star in range(len(values))]
    rated = [[arm, *row] for arm, row in zip(arms, counts, strict=True)]
    for rows, settings in [
        (pairs, {}),
        ([("paid", "n", "page"), *weighted], {"arm": "PAGE", "reward": 1, "weight": "n"}),
        (zip(*columns, strict=True), {"layout": "wide", "arm": arms, "header": True}),
        ([["film", *stars], *rated], {"counts": stars, "values": values}),
    ]:
        with Path(tmp_path, "t.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator).writerows(rows)
        read = from_table(tmp_path / "t.csv", **settings)
        assert read.names == tuple(arms)
        assert_array_equal(read.values, values)
        assert_allclose(read.probabilities, counts / counts.sum(1, keepdims=True), rtol=0)
