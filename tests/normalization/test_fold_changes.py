import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import refmix as rm


def delta(cq, references=("A", "B")):
    return cq[list(references)].mean(axis=1) - cq["GOI"]


def assert_matches(row, test):
    assert_allclose([row["lower"], row["upper"]], 2 ** np.array(test.confidence_interval()), 1e-5)
    assert_allclose(row["p_value"], test.pvalue, rtol=1e-3)


def test_two_groups_give_the_t_test(cq, choose):
    row = choose(cq).normalize().fold_changes.iloc[0]
    drug, control = delta(cq)[1::2], delta(cq)[::2]
    assert row["comparison"] == "group drug vs control"
    assert_allclose(row["fold_change"], 2 ** (drug.mean() - control.mean()))
    assert_matches(row, stats.ttest_ind(drug, control))


def test_subjects_give_the_paired_t_test(cq, choose):
    row = choose(cq, subject="donor").normalize().fold_changes.iloc[0]
    assert_matches(row, stats.ttest_rel(delta(cq)[1::2], delta(cq)[::2]))
    assert row["lower"] < 2 < row["upper"]


@pytest.mark.parametrize("formula", ["~ 0 + group", "~ C(group, Sum)", "~ C(group, Helmert)"])
def test_the_coding_of_a_factor_changes_nothing(cq, choose, formula):
    found, usual = (choose(cq, f).normalize().fold_changes for f in (formula, "~ group"))
    pd.testing.assert_frame_equal(found, usual)


def test_a_two_sided_formula_gives_the_same(cq, choose):
    long = cq.melt(["sample", "donor", "group", "sex"], var_name="gene", value_name="cq")
    found = choose(long, "cq ~ gene * group").normalize().fold_changes
    pd.testing.assert_frame_equal(found, choose(cq).normalize().fold_changes)


def test_the_control_can_be_named(cq, choose):
    usual = choose(cq).normalize().fold_changes["fold_change"][0]
    for result in (
        choose(cq).normalize(versus="drug"),
        choose(cq).normalize(versus={"group": "drug"}),
        choose(cq, "~ C(group, Treatment('drug'))").normalize(),
    ):
        assert result.fold_changes["comparison"][0] == "group control vs drug"
        assert_allclose(result.fold_changes["fold_change"][0], 1 / usual)
    with pytest.raises(rm.InputError, match="Did you mean 'drug'"):
        choose(cq).normalize(versus="Drug")


def test_an_interaction_is_read_within_each_level(cq, choose):
    table = choose(cq, "~ group * sex").normalize().fold_changes.set_index("comparison")
    means = delta(cq).groupby([cq["group"], cq["sex"]]).mean()
    found = table["log2_fold_change"]
    assert len(found) == 4
    assert_allclose(
        found["group drug vs control at sex m"], means["drug", "m"] - means["control", "m"]
    )
    assert_allclose(found["sex m vs f at group drug"], means["drug", "m"] - means["drug", "f"])


def test_nuisance_terms_are_averaged_over_and_not_reported(cq, choose):
    found = choose(cq, "~ group * sex", nuisance="sex").normalize().fold_changes
    assert list(found["comparison"]) == ["group drug vs control"]
    assert_allclose(found["log2_fold_change"], delta(cq)[1::2].mean() - delta(cq)[::2].mean())


def test_slopes_and_curves(cq, choose):
    cq["dose"] = np.repeat([1.0, 10.0, 100.0], 8)
    line = choose(cq, "~ dose").normalize().fold_changes.iloc[0]
    assert line["comparison"] == "dose per unit"
    assert_allclose(line["log2_fold_change"], np.polyfit(cq["dose"], delta(cq), 1)[0])
    curve = choose(cq, "~ np.log10(dose)", eval_env=1).normalize().fold_changes.iloc[0]
    assert curve["comparison"] == "dose 100 vs 1"
    assert_allclose(curve["log2_fold_change"], delta(cq)[16:].mean() - delta(cq)[:8].mean())
    cut = choose(cq, "~ C(dose > 5)").normalize().fold_changes
    assert_allclose(cut["log2_fold_change"], [delta(cq)[8:].mean() - delta(cq)[:8].mean()])


def test_groups_are_compared_at_the_mean_of_a_slope(cq, choose):
    cq["age"] = np.linspace(20, 70, 24)
    found = choose(cq, "~ group * age").normalize().fold_changes.set_index("comparison")
    control, drug = (np.polyfit(cq["age"][k::2], delta(cq)[k::2], 1) for k in (0, 1))
    found = found["log2_fold_change"]
    assert_allclose(found["group drug vs control at mean age"], np.polyval(drug - control, 45))
    assert_allclose(found["age per unit at group drug"], drug[0])


def test_a_target_missing_from_one_group_keeps_its_other_comparisons(cq, choose):
    cq["group"] = np.tile(["a", "b", "c"], 8)
    cq.loc[cq["group"] == "b", "GOI"] = np.nan
    found = choose(cq).normalize().fold_changes
    assert found["change"][0] == "untested"
    assert "no values" in found["note"][0]
    assert_matches(found.iloc[1], stats.ttest_ind(delta(cq)[2::3], delta(cq)[::3]))


def test_targets_do_not_affect_each_other(cq, choose):
    alone = choose(cq).normalize().fold_changes
    together = choose(cq).normalize(targets=["GOI", "C", "D"]).fold_changes
    pd.testing.assert_frame_equal(together[:1], alone)


def test_sensitivity_shows_a_conclusion_that_depends_on_the_set(cq, choose):
    cq["D"] -= cq["group"] == "drug"  # D responds as GOI does
    model = choose(cq, subject="donor").model
    result = rm.Selection(("A", "B"), model=model, alternatives=(("D",),)).normalize()
    checks = result.sensitivity.set_index("set")
    assert not checks["holds"]["near-best 1"]
    assert checks["references"]["geNorm"] == rm.genorm(model).select(2).genes
    ratio = delta(cq, checks["references"]["geNorm"])
    assert_allclose(checks["log2_fold_change"]["geNorm"], ratio[1::2].mean() - ratio[::2].mean())
    assert result.robustness["checks"][0] == 7
    assert "near-best 1" in result.robustness["differs"][0]


def test_undetected_targets_are_flagged_and_tried_at_the_limit(cq, choose):
    cq.loc[[0, 2, 4], "GOI"] = 40.0
    result = choose(cq).normalize()
    assert "GOI in 3 of 24" in " ".join(result.cautions())
    capped = delta(cq.replace({"GOI": {40.0: cq["GOI"][cq["GOI"] < 40].max()}}))
    row = result.sensitivity.set_index("set").loc["non-detects at the limit"]
    assert_allclose(row["log2_fold_change"], capped[1::2].mean() - capped[::2].mean())


def test_plots_show_the_numbers(cq, choose):
    result = choose(cq).normalize()
    estimate = result.plot_fold_changes().lines[1]
    assert_allclose(estimate.get_xdata(), result.fold_changes["fold_change"])
    dots = result.plot_expression().collections[0].get_offsets()[:, 1]
    assert_allclose(dots, result.expression["GOI"][::2])
    pyplot.close("all")


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["WT", "KO"], "KO vs WT"),
        (["12h", "2h"], "12h vs 2h"),
        (pd.Categorical(["WT", "KO"], ["KO", "WT"]), "WT vs KO"),
    ],
)
def test_the_default_control_is_the_one_a_reader_expects(cq, choose, levels, expected):
    cq["group"] = pd.Series(levels).take([0, 1] * 12).set_axis(cq.index)
    assert choose(cq).normalize().fold_changes["comparison"][0] == f"group {expected}"
