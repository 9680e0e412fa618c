"""The HTML report and its methods paragraph. All data are simulated."""

import base64
import os
import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest
from test_plots import ITEMS, fitted, pupils, waves

import nestwise as nw
from nestwise.report.summary import Summary
from nestwise.results.methods import methods

MARKUP = '<script>document.title="ran"</script><img src="x"> & 数学\x01'


@cache
def page():
    fit = fitted("lca").relabel(names=[MARKUP, "other"])
    return fit.report(also=[fit.classification(), nw.side_by_side(**{MARKUP: fit})])


def drawings(html):
    return [base64.b64decode(text) for text in re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', html)]


def test_the_page_has_every_part():
    html, fit = unescape(page()), fitted("lca")
    for part in (
        fit.title,
        str(fit.spec),
        methods(fit),
        f"nestwise {nw.__version__}",
        "Item probabilities",
        "360 used",
    ):
        assert part in html
    assert "Mean probability of each class" in html
    assert len(drawings(page())) == 2  # a table's own pandas plot is not among them


def test_the_page_needs_nothing_else_and_text_stays_text():
    assert "<script" not in page() and "<link" not in page() and "url(" not in page()
    assert all(target.startswith(("data:", "#")) for target in re.findall(r'(?:src|href)="([^"]*)"', page()))
    for svg in drawings(page()):
        root = ElementTree.fromstring(svg)
        assert "<script>" in "".join(root.itertext()) and not root.findall(".//{*}script")


@pytest.mark.parametrize(("name", "figures"), [("glmm", 4), ("growth", 3), ("bayes", 7)])
def test_every_figure_is_drawn(name, figures):
    assert len(drawings(fitted(name).report())) == figures


def test_notes_warnings_and_further_figures():
    class Further:
        def summary(self):
            return Summary("More", notes=("a < b",))

        def plot(self):
            raise nw.InputError("Nothing to draw.")

    fit = fitted("lca")
    [estimate] = fit.estimates
    stalled = replace(fit, estimates=(replace(estimate, optimum=replace(estimate.optimum, converged=False)),))
    html = stalled.report(also=[Further(), fit])
    assert 'class="warning"' in html and "The search did not converge" in html and 'class="warning"' not in page()
    assert "a &lt; b" in html and "Nothing to draw." in html and len(drawings(html)) == 3
    with pytest.raises(nw.InputError, match="list of results"):
        fit.report(also=["text"])


def test_the_report_is_written_but_never_over_its_input(tmp_path):
    source = tmp_path / "pupils.csv"
    pupils().to_csv(source, index=False)
    before, fit = source.read_bytes(), nw.lca(ITEMS, nw.read(source))
    with pytest.raises(nw.InputError, match="input file"):
        fit.report(source)
    html = fit.report(tmp_path / "out.html")
    assert (tmp_path / "out.html").read_text(encoding="utf-8") == html and source.read_bytes() == before
    assert "pupils.csv" in html and str(tmp_path) not in html
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("lmm", ["(REML)", "360 observations in 24 clusters", "Satterthwaite", "No sampling weights", "closed form"]),
        ("glmm", ["logistic", "adaptive quadrature in 1 dimension", "observed information"]),
        ("lca", ["2 classes and 2 cluster classes", "4 items", "from 4 starts", "360 persons"]),
        ("growth", ["480 observations of 120 persons", "held equal across classes"]),
        ("contextual", ["means of x were treated as latent"]),
        ("bayes", ["Gibbs", "half-t(3)", "2 chains, and kept 200 draws", "R-hat"]),
    ],
)
def test_methods_state_how_the_fit_was_made(name, phrases):
    text = methods(fitted(name))
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_methods_state_the_design_and_the_missing_data():
    data = pupils().assign(y2=lambda d: d.y + d.a, stratum=lambda d: d.school % 3)
    data.loc[:4, "x"] = np.nan
    survey = nw.Survey(within_weight="w", scale="effective", strata="stratum", plausible_values={"pv": ["y", "y2"]})
    text = methods(nw.lmm("pv ~ x + (1 | school)", data, survey=survey))
    for phrase in (
        "pseudo-maximum likelihood",
        "excluded 5 of 360 rows (5 missing x)",
        "2 sets of plausible values",
        "persons (w, conditional on the cluster)",
        "effective sample size",
        "jackknife, clustered by school within 3 strata, and each test uses its effective degrees",
    ):
        assert phrase in text
    assert "Incomplete cases (5) were kept" in methods(
        nw.contextual("y ~ x", data, cluster="school", context=["x"], missing="fiml")
    )
    assert "all their available occasions" in methods(nw.growth("y ~ t + (1 | id)", waves()[1:], person="id"))


def test_methods_state_which_classes_feel_the_cluster_effects():
    options = {"person": "id", "classes": 2, "residual_by": "t", "starts": 1}
    text = methods(nw.growth("y ~ t + t2 + (1 | id) + (1 | school)", waves(), **options))
    for phrase in ("effect on Intercept was the same in all classes", "variance differed by t", "a single start"):
        assert phrase in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_in_a_browser(tmp_path):
    """A second page frames the report, and writes down what the browser made of it."""
    (tmp_path / "report.html").write_text(page(), encoding="utf-8")
    (tmp_path / "probe.html").write_text(
        """<iframe src="report.html" width="420" onload="const d = this.contentDocument, e = d.documentElement;
        document.body.textContent = ['images', [...d.images].map(i => i.naturalWidth > 300),
          'scripts', d.scripts.length, 'overflow', e.scrollWidth > e.clientWidth,
          'title', d.title].join(' ')"></iframe>"""
    )
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += [
        "disable-component-update",
        "allow-file-access-from-files",
        "dump-dom",
        f"user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [shutil.which("chromium"), *(f"--{flag}" for flag in flags), (tmp_path / "probe.html").as_uri()]
    seen = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert f"images true,true scripts 0 overflow false title {fitted('lca').title}" in seen
