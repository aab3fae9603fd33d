"""`--sql`, `--time` and `--every`, and the hints that a column is the wrong one."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

from tests.cli.command import answer, parse, refusal, run, run_process
from tests.tables.sample import frame, save

DATA = frame().assign(id=range(600), at=pd.date_range("2025-01-01", periods=600, freq="7h"))
LABELS = "--true", "label", "--pred", "pred"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(DATA, tmp_path / "a.csv")
    save(DATA.drop(columns="label"), tmp_path / "predictions.parquet")
    save(DATA[["id", "label"]][::-2], tmp_path / "labels.csv")


def accuracies(groups):
    return [pytest.approx(accuracy_score(rows.label, rows.pred)) for _, rows in groups]


def test_a_query_filters_joins_and_makes_buckets():
    query = """select *, floor(weight / 25) * 25 as bucket
        from 'predictions.parquet' join 'labels.csv' using (id) where country <> 'DE'"""
    process = run_process("eval", "--sql", query, *LABELS, "--by", "bucket", "--json")
    slices, rows = parse(process.stdout)["slices"], DATA[1::2].query("country != 'DE'")
    groups = rows.groupby(rows.weight // 25 * 25)
    assert [(each["slice"], each["count"]) for each in slices] == list(groups.size().items())
    assert [each["metrics"]["accuracy"] for each in slices] == accuracies(groups)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either files or --sql"),
        (["a.csv", "--sql", "from 'a.csv'"], "either files or --sql"),
        (["--sql", "selec 1"], "the query failed: Parser Error"),
        (["--sql", "from 'absent.csv'"], "the query failed"),
        (["--sql", "from query"], "the query failed: Catalog Error"),
        (["--sql", " "], "end it with a SELECT"),
        (["--sql", "select 1 as label"], "no column 'pred'"),
        (["--sql", "from 'a.csv'", "--save", "a.csv"], "already in use"),
        (["--sql", "from 'a.csv'", "--sheet", "a"], "--sheet needs files"),
        (["a.csv", "--time", "at"], "go together"),
        (["a.csv", "--time", "at", "--every", "day"], "--every must be a span"),
        (["a.csv", "--time", "at", "--every", "1s"], "Lengthen --every"),
        (["a.csv", "--time", "label", "--every", "1d"], "line 2, column 'label'"),
    ],
)
def test_what_is_refused(arguments, message):
    assert message in refusal("eval", *arguments, *LABELS)


@pytest.mark.parametrize("more", [[], ["--by", "country"]])
def test_metrics_by_day(more):
    result = answer("eval", "a.csv", *LABELS, "--time", "at", "--every", "1d", *more)
    days = DATA.groupby(DATA["at"].dt.strftime("%Y-%m-%d"))
    assert [each["time"][:10] for each in result["windows"]] == list(days.groups)
    assert [each["metrics"]["accuracy"] for each in result["windows"]] == accuracies(days)


@pytest.mark.parametrize(("days", "span"), [(31, "1d"), (48, "1d"), (49, "5d")])
def test_the_text_keeps_the_span_of_a_few_dozen_periods(tmp_path, days, span):
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(len(DATA)) % days, "D")
    save(DATA.assign(at=times), tmp_path / "b.csv")
    text = run("eval", "b.csv", *LABELS, "--time", "at", "--every", "1d").stdout
    assert f"Periods of {span}." in text
    assert all(day in text for day in times.strftime("%Y-%m-%d")) == (span == "1d")


def test_periods_far_apart_are_all_kept_and_merge(tmp_path):
    for year in 1950, 2200:
        save(DATA.assign(at=f"{year}-01-01"), tmp_path / "b.csv")
        answer("eval", "b.csv", *LABELS, "--time", "at", "--every", "1d", "--save", year)
    assert run("merge", 1950, 2200, "-o", "both").exit_code == 0
    assert [each["count"] for each in answer("report", "both")["windows"]] == [600, 600]


def test_a_whole_number_of_steps():
    result = answer("eval", "a.csv", *LABELS, "--time", "id", "--every", "250")
    assert [(each["time"], each["count"]) for each in result["windows"]] == [(0, 250), (250, 250), (500, 100)]


def test_the_scores_of_two_models_get_a_warning(tmp_path):
    save(DATA.assign(rival=DATA.score**2, rest=(1 - DATA.score).round(2)), tmp_path / "b.csv")
    result = run("eval", "b.csv", "--true", "binary", "--score", "rival", "--score", "score")
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, "--baseline" in line) == (0, True)
    assert answer("eval", "b.csv", "--true", "binary", "--score", "rest", "--score", "score")["count"] == 600


@pytest.mark.parametrize("form", ["{}", "user-{}"])
def test_ids_in_place_of_labels_get_a_hint(tmp_path, form):
    ids = list(map(form.format, range(30_000)))
    save(pd.DataFrame({"label": ids, "pred": np.arange(30_000) % 2}), tmp_path / "b.csv")
    assert "wrong column" in refusal("eval", "b.csv", *LABELS)
