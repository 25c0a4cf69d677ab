"""Tables that could mean two things, and the setting that settles each. A slash ends a line."""

import numpy as np
import pandas as pd
import pytest

import klx
from klx.arms.tables import sources

WIDE, ROWS = {"layout": "wide"}, {"layout": "rows", "arm": "m"}
TRIALS = {"arm": "h", "reward": "won", "trials": "n"}
TALLY = "/a,1,10/a,0,990/b,1,500/b,0,500"
DAYS = "/1,a,1,10/1,a,0,990/1,b,1,500/1,b,0,500/2,a,0,1000/2,b,1,500/2,b,0,500"
LOG = "arm,reward/a,3/a,8/b,4/b,9/b,1"
COINS = "arm,reward" + "/a,1/a,0/b,1/b,1/b,0/a,0" * 2


@pytest.fixture
def read(tmp_path):
    def read(text, **settings):
        (tmp_path / "t.csv").write_text(text.replace("/", "\n"))
        arms = klx.arms.from_table(tmp_path / "t.csv", **settings)
        return dict(zip(arms.names, arms.table_means, strict=True))

    return read


@pytest.mark.parametrize(
    ("text", "settings", "remedy", "means"),
    [
        ("variant,0/a,1/a,0/b,1", {}, "header=yes", [0.5, 1]),
        ("variant,0/a,0.5/b,0.7", {}, "header=yes", [0.5, 0.7]),
        ("variant,2024/a,0.5/b,0.7/c,0.1", {}, "header=yes", [0.5, 0.7, 0.1]),
        ("dose,0.5/a,1/a,0/b,1", {}, "header=yes", [0.5, 1]),
        ("0,1/a,1/a,0/b,1/b,1", {}, "header=yes", [0.5, 1]),
        ("a,2/b,3", {}, "header=no", [2, 3]),
        ("arm,reward,n/a,0,990/a,19.99,10/b,0,980/b,24.99,20", {}, "weight=n", [0.1999, 0.4998]),
        ("arm,reward,n" + TALLY * 2, {}, "weight=n", [0.01, 0.5]),
        ("day,arm,reward,n" + DAYS, {}, "weight=n", [0.005, 0.5]),
        ("day,arm,reward,n" + DAYS + "/2,a,1,0", {}, "weight=n", [0.005, 0.5]),
        ("arm,reward,age/a,1,31/a,0,45/b,0,22/b,1,60", {}, "weight=none", [0.5, 0.5]),
        ("id,visit,A,B/1001,5003,1,0/1002,5100,0,0/1017,5042,1,1", WIDE, "arm=A,B", [2 / 3, 1 / 3]),
        ("id,A,B/1001,1,0/1001,0,0/1017,1,1", WIDE, "arm=A,B", [2 / 3, 1 / 3]),
        ("time,A,B/1700000000.5,1,0/1700000003.2,0,0", WIDE, "arm=A,B", [0.5, 0]),
        ("id,A,B/3,1,0/7,0,0/9,1,1/12,1,0", WIDE, "arm=A,B", [0.75, 0.25]),
        ("t,A,B/.1,1,0/.2,0,0/.2,1,1/.4,1,0/.5,0,0/.7,1,0/.8,1,0", WIDE, "arm=A,B", [5 / 7, 1 / 7]),
        ("id,A,B,all/507,1,2,3/112,4,1,5", WIDE, "arm=A,B", [2.5, 1.5]),
        ("m,year,x,y/a,2023,40,30/b,2023,60,70", ROWS, "reward=x,y", [35, 65]),
        ("m,all,x,y,z/a,120,45,25,50/b,210,60,72,78", ROWS, "reward=x,y,z", [40, 70]),
        ("m,x,all,y/a,45,70,25/b,60,132,72", ROWS, "reward=x,y", [35, 66]),
        ("m,x,y,top/a,45,25,45/b,60,72,72/c,11,13,13", ROWS, "reward=x,y", [35, 66, 12]),
        ("h,won,n/a,10,1000/b,15,1000/c,25,2000", TRIALS, "totals=none", [0.01, 0.015, 0.0125]),
        ("arm,reward/a,1/a,2/a 2,3", {}, "totals=none", [1.5, 3]),
        (LOG + "/c,9", {}, "totals=none", [5.5, 14 / 3, 9]),
    ],
)
def test_the_refusal_names_the_setting_that_settles_it(text, settings, remedy, means, read):
    with pytest.raises(klx.InputError, match=rf"{remedy}(?![\w,])"):
        read(text, **settings)
    settled = read(text, **settings, **dict([remedy.split("=")]))
    assert list(settled.values()) == pytest.approx(means)


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("h,won,n/A,10,400/B,15,600/T,25,1000/A,11,300/B,12,500/T,23,800", TRIALS, "4 has an arm"),
        ("h,won,n/A,10,400/A,11,300/T,25,1000/T,11,300/B,15,600", TRIALS, "4 has an arm.*sum"),
        ("h,won,n/T,25,1000/A,10,400/B,15,600", TRIALS, "2 is the sum"),
        ("arm,reward/a,1/a,0/T,1/b,1/b,1/T,2", {}, "4 has an arm.*sum"),
        ("arm,reward/T,7/a,3/b,4/T,9/a,1/b,2/c,6", {}, "2 has an arm.*sum"),
        ("arm,reward/a,3/b,4/T,7/a,1/b,8/T,9/All,16", {}, "8 is the sum"),
        ("arm,reward/a,3/b,4/M,3.5/a,1/b,9/M,5/a,2/b,2/M,2", {}, "4 has an arm.*mean"),
        ("arm,reward,n" + TALLY + "/T,1,510/T,0,1490", {"weight": "n"}, "6 has an arm.*sum"),
        ("arm,reward,n" + TALLY + "/T,0.255,2000", {"weight": "n"}, "6 is the sum"),
        ("0,1/0,1/0,0/1,1", {}, "1 may be the header"),
        (LOG + "/Max,9", {}, "7 is the maximum"),
        (LOG + "/Min,1/Max,9", {}, "7 is the minimum"),
        (LOG + "/Median,4", {}, "7 is the median"),
        (LOG + "/a,20/Median,6", {}, "8 is the median"),
        (COINS + "/Max,1", {}, "14 is the maximum"),
        ("m,x,y,z/a,40,75,50/b,60,70,80/Max,60,75,80", ROWS, "4 is the maximum"),
        ("day,A,B/Mon,3,7/Tue,5,2/Wed,4,9/Min,3,2", WIDE, "5 is the minimum"),
        ("arm,reward/a,bought/a,/b,bought/b,/b,", {"success": "bought"}, "3.*write in"),
        ("arm,reward/a,1/a,/b,1/b,NA", {}, "3.*write in"),
        ("day,A,B/Mon,1,/Tue,,1", WIDE, "2.*write in"),
    ],
)
def test_the_refusal_names_the_line(text, settings, cause, read):
    with pytest.raises(klx.InputError, match=f"line {cause}"):
        read(text, **settings)


@pytest.mark.parametrize(
    ("text", "settings", "means"),
    [
        ("a,0.5/b,0.7", {}, [0.5, 0.7]),
        ("h,won,n/A,10,1000/B,15,1000/C,25,1000", TRIALS, [0.01, 0.015, 0.025]),
        ("h,won,n/A,10,1000/B,15,2000/C,25,1500", TRIALS, [0.01, 0.0075, 25 / 1500]),
        ("arm,reward/a,1/a,None/a,0/b,<NA>/b,1", {}, [0.5, 1]),
        ("arm,reward/a,bought/a,None/b,bought", {"success": "bought"}, [0.5, 1]),
        ("arm,reward/a,.2/b,.5/c,.9/d,.9", {}, [0.2, 0.5, 0.9, 0.9]),
        ("arm,reward/a,1/a,0/b,1/b,1/c,0", {}, [0.5, 1, 0]),
        ("arm,reward/a,1/a,2/b,3/b,2/c,3/c,5", {}, [1.5, 2.5, 4]),
        ("user,arm,reward/101,a,1/102,a,0/103,b,1/104,b,0", {}, [0.5, 0.5]),
        ("seed,arm,reward/7,a,.25/42,a,.75/7,b,.5/42,b,.7", {}, [0.5, 0.6]),
        ("A,B/0,1/1,0/0,0/0,1/1,1", WIDE, [0.4, 0.6]),
        ("near,far/2.5,90.5/1.5,109.5", WIDE, [2, 100]),
    ],
)
def test_ordinary_neighbours_are_read(text, settings, means, read):
    assert list(read(text, **settings).values()) == pytest.approx(means)


def test_random_rewards_are_seldom_doubted():
    rng, refusals = np.random.default_rng(0), []
    laws = [lambda n: rng.integers(2, size=n), lambda n: rng.integers(1, 6, n), rng.random]
    for turn in range(90):
        wide = pd.DataFrame(laws[turn % 3]((rng.integers(8, 40), rng.integers(2, 7))))
        long = wide.melt(var_name="arm", value_name="reward")
        for table, settings in [(wide, WIDE), (long.assign(age=rng.permutation(len(long))), {})]:
            try:
                means = klx.arms.from_table(table, **settings).table_means
                assert means == pytest.approx(wide.mean().tolist())
            except klx.InputError as refusal:
                refusals.append(refusal)
    assert len(refusals) <= 2


def test_a_long_file_is_read_in_parts_without_its_unused_columns(read, monkeypatch, caplog):
    monkeypatch.setattr(sources, "_ROWS_AT_ONCE", 20)
    head = "user,arm,reward,late"
    lines = [f"u{i},{'ab'[i % 2]},{i % 3},{i % 2 if i > 29 else ''}" for i in range(60)]
    text = "/".join([head, *lines[:30], "", head, *lines[30:], head])
    assert read(text) == {"a": 1, "b": 1}
    assert "2 rows of the header again, from line 33" in caplog.text
    assert read(text, **WIDE) == {"reward": 1, "late": 0.5}
    for line, cause in [("u,a,0,5,1", "past the table"), ('"u/v,a,1,0/w",a,1,0', "takes in")]:
        with pytest.raises(klx.InputError, match=f"line 65.*{cause}"):
            read(f"{text}/{line}")
