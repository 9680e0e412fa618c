"""Slips that are easy to make get an answer, a note or a remedy that works. The data are simulated."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from linear_data import ITEMS, pupils, waves
from scipy import stats

import nestwise as nw
from nestwise.cli import COMMANDS, run

DATA = pupils(16)
LONG = waves(DATA)


@pytest.fixture
def file(tmp_path):
    def of(frame):
        frame.to_csv(tmp_path / "data.csv", index=False)
        return str(tmp_path / "data.csv")

    return of


def test_output_survives_a_narrow_encoding(file):
    command = [sys.executable, "-m", "nestwise", "contextual", "y ~ x", file(DATA), "--cluster", "school"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0, done.stderr
    assert "R^2" in done.stdout


def test_a_cluster_column_named_like_a_result(file, capsys, tmp_path):
    command = ["lmm", "y ~ x + (1 | rank)", file(DATA.assign(rank=DATA["school"])), "--value-added", "Intercept"]
    assert run(command) == 0
    assert "rank_id" in capsys.readouterr().out
    assert run([*command, "--json", "--save", str(tmp_path / "out.csv")]) == 0
    assert [row["rank_id"] for row in json.loads(capsys.readouterr().out)["value_added"]] == list(range(16))


@pytest.mark.parametrize("options", [{}, {"method": "bayes", "draws": 100}, {"missing": "fiml"}])
def test_a_contextual_predictor_beside_its_own_mean(options):
    data = DATA.assign(average=DATA.groupby("school")["x"].transform("mean"))
    notes = " ".join(nw.contextual("y ~ x + z + average", data, cluster="school", context=["x"], **options).notes)
    assert "x has cluster means that are determined by average," in notes
    assert "than chance gives" not in notes


def test_the_remedy_for_person_ids_that_start_afresh():
    data = LONG.assign(pupil=LONG["pupil"] - LONG.groupby("school")["pupil"].transform("min"))
    with pytest.raises(nw.InputError, match="write school:pupil for pupil, in person="):
        nw.growth("score ~ time", data, person="pupil", cluster="school")
    assert nw.growth("score ~ time", data, person="school:pupil", cluster="school").sample.n_persons == len(DATA)


def test_an_item_with_a_plus_in_its_name(file):
    assert run(["lca", "a+x,b+c", file(DATA.rename(columns={"a": "a+x"}))]) == 0


def test_pairs_may_be_joined_by_commas(file, capsys):
    command = ["lmm", "y ~ x + (1 | school/room)", file(DATA), "--cluster-weight"]
    assert run([*command, "room=room_w", "school=school_w"]) == 0
    apart = capsys.readouterr().out
    assert run([*command, "room=room_w,school=school_w"]) == 0
    assert capsys.readouterr().out == apart


def test_a_list_in_place_of_pairs(file, capsys):
    assert run(["lmm", "y ~ x + (1 | school)", file(DATA), "--plausible-values", "y,noise"]) == 2
    assert "--plausible-values takes name=value" in capsys.readouterr().err


def test_items_named_by_numbers():
    with pytest.raises(nw.InputError, match="each as text"):
        nw.lca([0, 1, 2], pd.DataFrame(np.eye(3)))


@pytest.mark.parametrize(
    ("origin", "bar", "kind", "noted"),
    [
        (2015, "||", "scaled", True),
        (2015, "|", "scaled", False),
        (0, "||", "scaled", False),
        (2015, "||", "shared", False),
    ],
)
def test_time_far_from_zero_under_a_scaled_effect(origin, bar, kind, noted):
    data = LONG.assign(time=LONG["time"] + origin)
    formula = f"score ~ time + (1 | pupil) + (time {bar} school)"
    fit = nw.growth(formula, data, person="pupil", classes=2, cluster_effects={"time": kind}, starts=1)
    assert any("Centre time at the first wave" in note for note in fit.notes) == noted


def test_a_wave_of_wide_data_as_predictor_and_as_distal_outcome():
    data = LONG.pivot(index="pupil", columns="time", values="score").add_prefix("y").reset_index()
    wide = {"score": ["y0", "y1", "y2"], "time": [0, 1, 2]}
    fit = nw.growth("score ~ time + y0", data, person="pupil", wide=wide)
    assert fit.predict(data).notna().all()
    mixture = nw.growth("score ~ time", data, person="pupil", wide=wide, classes=2, starts=2)
    assert nw.class_outcomes(mixture, "y0", data).omnibus["p_value"].item() < 0.001


def test_categories_that_differ_in_case():
    answers = np.where(DATA["x"] > 0, "Yes", "No")
    answers[:2] = "yes"
    with pytest.raises(nw.InputError, match="'a' holds both 'yes' and 'Yes'"):
        nw.lca(ITEMS, DATA.assign(a=answers))


INTERRUPTED = """
import signal, time
from nestwise.engine.numerics import workers

def interrupt(*_):
    raise KeyboardInterrupt

workers.cores, workers.WORTH_PROCESSES = lambda: 2, -1
signal.signal(signal.SIGALRM, interrupt)
signal.alarm(2)
try:
    workers.spread(time.sleep, [1] * 40, "Sleeping")
except KeyboardInterrupt:
    time.sleep(1)
    print("interrupted")
"""


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="the interrupt is timed by an alarm")
def test_an_interrupt_of_parallel_fits_is_quiet():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, timeout=60)
    assert done.stdout.strip() == "interrupted"
    assert "Traceback" not in done.stderr


def test_labels_of_the_outcome_and_the_clusters_are_shown():
    data, first = DATA.copy(), DATA["school"].min()
    data.attrs = {"variable_labels": {"y": "Maths score"}, "value_labels": {"school": {first: "Oak School"}}}
    fit = nw.lmm("y ~ x + (1 | school)", data)
    assert dict(fit.summary().facts)["Outcome"] == "Maths score"
    assert nw.value_added(fit)["label"].dropna().to_dict() == {first: "Oak School"}
    assert "Oak School" in str(nw.value_added(fit))


def test_the_command_line_counts_rows_from_one(file, capsys):
    assert run(["lmm", "y ~ x + (1 | school)", file(DATA.assign(x=DATA["x"].mask(DATA.index == 0, np.inf)))])
    assert "(index 1)" in capsys.readouterr().err


def test_the_list_of_commands_matches_the_functions_and_imports_none():
    for name in COMMANDS.keys() - {"study"}:
        assert getattr(nw, name).__doc__.splitlines()[0] == COMMANDS[name]
    code = "import sys; from nestwise.cli import run; run(['--help']); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_weights_as_an_option_point_to_the_survey():
    with pytest.raises(nw.InputError, match=r"survey=nw\.Survey"):
        nw.lca(ITEMS, DATA, weights="w")


@pytest.mark.parametrize(("model", "outcome"), [(nw.lmm, "y"), (nw.glmm, "I(y > 2)")])
def test_a_class_is_refused_where_there_are_none(model, outcome):
    with pytest.raises(nw.InputError, match="latent_class applies only"):
        nw.value_added(model(f"{outcome} ~ x + (1 | school)", DATA), latent_class=1)


BUSY = """
import signal, time
from concurrent.futures import ThreadPoolExecutor
import nestwise as nw
from nestwise.cli import main

def read(*arguments, **options):
    ThreadPoolExecutor().submit(time.sleep, 600)
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
read.__wrapped__, read.__doc__, read.__annotations__ = nw.read, nw.read.__doc__, nw.read.__annotations__
nw.read = read
main()
"""


def test_an_interrupted_command_does_not_wait_for_its_threads():
    done = subprocess.run([sys.executable, "-c", BUSY, "lmm", "y ~ x", "any.csv"], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (130, b"")


@pytest.mark.parametrize(
    ("usual", "odd", "noted"),
    [
        (range(18, 90), [998, 999], "999"),
        (range(1, 6), [-9, -8, -7], "-9"),
        (range(0, 90_000, 500), [-99], "-99"),
        (range(97), [97, 98, 99], None),
        ([95, 96], [97, 98, 99], None),
        (range(-6, 7), [-7, -8, -9], None),
        (range(-90, 500, 5), [-99], None),
    ],
)
def test_codes_for_missing_are_noted_in_families_and_below_zero(usual, odd, noted):
    data = DATA.assign(v=[*odd, *np.resize(usual, len(DATA) - len(odd))])
    found = [note.split()[2] for note in nw.lmm("y ~ v", data).notes if "missing_codes" in note]
    assert found == ([noted] if noted else [])


def test_value_added_beyond_the_data_is_noted():
    fit = nw.lmm("y ~ x + (x | school)", DATA)
    assert "extrapolated to x = 600" in str(nw.value_added(fit, at={"x": 600}))
    assert "extrapolated" not in str(nw.value_added(fit, at={"x": DATA["x"].max()}))


def test_weights_that_scaling_cancels_are_not_called_harmless():
    data = DATA.assign(top=3.0, within=1.0 + pd.factorize(DATA["school"])[0] % 4)
    fit = nw.lmm("y ~ x + (1 | school)", data, survey=nw.Survey(within_weight="within", cluster_weight="top"))
    assert "nothing to test" in str(nw.should_weight(fit))


def test_a_scaled_test_names_the_distribution_of_its_p_value():
    small, large = (nw.lmm(f"y ~ {terms} + (1 | school)", DATA, method="ml", se="robust") for terms in ("1", "x"))
    row = nw.compare(small, large).iloc[1]
    df_error = float(row["test"].split()[-3])
    assert np.log(row["p_value"]) == pytest.approx(stats.f.logsf(row["chi2"], 1, df_error), rel=0.01)


def test_a_third_step_keeps_parameter_names_out_of_its_summary():
    third = nw.class_outcomes(nw.lca(ITEMS, DATA, classes=2), "y", DATA)
    assert "distal[" not in str(third)
    assert third.tidy()["name"].str.startswith("distal[").all()
