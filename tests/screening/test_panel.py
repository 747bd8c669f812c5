import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from refmix.errors import InputError, RefmixWarning
from refmix.screening import plot_qpcr, screen, simulated_cohorts


@pytest.fixture(scope="module")
def cohorts():
    return simulated_cohorts(4, 600, rng=3)


@pytest.fixture(scope="module")
def result(cohorts):
    return screen(cohorts)


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    plt.close(figure)


def count(genes, kind):
    return sum(gene.startswith(kind) for gene in genes)


def test_panel_avoids_the_block_and_the_targets_followers(result):
    assert count(result.table.index[:12], "BLOCK") >= 4
    assert count(result.panel().genes, "FOLLOWER") == 1
    panel = result.panel(targets="target")
    assert (count(panel.genes, "BLOCK"), count(panel.genes, "STABLE")) == (1, 11)
    assert set(panel.passed_over.filter(like="FOLLOWER", axis=0)["closest"]) == {"TARGET"}
    assert panel.table["correlation"].max() <= 0.3


def test_genes_that_oppose_a_target_are_avoided_too(cohorts):
    flipped = {name: cohort.copy() for name, cohort in cohorts.items()}
    for cohort in flipped.values():
        cohort.loc["TARGET"] = 18 - cohort.loc["TARGET"]
    assert count(screen(flipped).panel(targets="TARGET").genes, "FOLLOWER") == 0


def test_correlations_equal_numpy_for_one_data_set(cohorts):
    cohort = cohorts["simulated 1"]
    panel = screen(cohort).panel(5)
    np.testing.assert_allclose(panel.correlation, np.corrcoef(cohort.loc[list(panel.genes)]))


def test_include_exclude_and_level(result):
    best = result.panel().genes[0]
    genes = result.panel(include=["BLOCK29", "BLOCK30"], exclude=best).genes
    assert [gene for gene in sorted(genes) if "BLOCK" in gene] == ["BLOCK29", "BLOCK30"]
    assert best not in genes
    assert result.panel(percentile=(50, 70)).table["expression_percentile"].between(50, 70).all()
    with pytest.warns(RefmixWarning, match="correlations of up to"):
        assert result.panel(top=12).genes == tuple(result.table.index[:12])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"targets": "NOPE"}, "No data set has NOPE"),
        ({"size": 0}, "size"),
        ({"top": 5000}, "top"),
        ({"top": 12, "max_correlation": 0.3}, "Only"),
        ({"include": "TARGET", "targets": "TARGET"}, "included, yet"),
    ],
)
def test_bad_panel_requests(result, options, cause):
    with pytest.raises(InputError, match=cause):
        result.panel(**options)


def test_validation_equals_screening_without_the_data_set(cohorts, result):
    validation = result.validate(top=40, size=8, controls=["TARGET", "BLOCK01"])
    for name, cohort in cohorts.items():
        rest = screen({other: data for other, data in cohorts.items() if other != name})
        row = validation.table.loc[name]
        assert validation.panels[name] == rest.panel(8).genes
        assert row["var_panel"] == pytest.approx(cohort.loc[list(rest.panel(8).genes)].mean().var())
        assert row["var_top"] == pytest.approx(cohort.loc[rest.table.index[:8]].mean().var())
        assert row["var_controls"] == pytest.approx(cohort.loc[["TARGET", "BLOCK01"]].mean().var())
        assert (
            row["median_rank"]
            == screen(cohort).table["rank"].reindex(rest.table.index[:40]).median()
        )
    assert "in 4 of 4" in str(validation.summary())


def test_a_changed_file_is_noticed(cohorts, tmp_path):
    cohorts["simulated 1"].to_csv(tmp_path / "a.csv")
    result = screen(tmp_path / "a.csv")
    cohorts["simulated 2"].to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="changed since"):
        result.panel()


@pytest.mark.parametrize(
    ("plot", "column"),
    [("plot_loess", "sd"), ("plot_scores", "corrected_sd"), ("plot_validation", "corrected_sd")],
)
def test_plots_mark_the_chosen_gene(result, plot, column, ax):
    assert getattr(result, plot)("simulated 2", "TARGET", ax=ax) is ax
    ax.figure.canvas.draw()
    gene = result.rankings["simulated 2"].table.loc["TARGET"]
    assert [(text.get_text(), text.xy) for text in ax.texts] == [
        ("TARGET", (gene["mean"], gene[column]))
    ]


@pytest.mark.parametrize("long", [False, True])
def test_qpcr_plot_keeps_names_as_text(ax, long):
    cq = pd.DataFrame({"sample": [1, 2, 3], r"$\bad$": [19.0, 20, 21], "B": [25.0, 27, 29]})
    plot_qpcr(cq.melt("sample", var_name="gene", value_name="cq") if long else cq, r"$\bad$", ax=ax)
    ax.figure.canvas.draw()
    assert [text.xy for text in ax.texts] == [(20, 1)]
