import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import refmix as rm


def test_new_data_inherit_the_design_and_efficiencies(cq, choose):
    efficiency = {"A": 1.9, "B": 1.95, "C": 2.0, "D": 2.0, "GOI": 1.8}
    chosen = choose(cq, subject="donor", efficiency=efficiency)
    long = cq.melt(["sample", "donor", "group", "sex"], var_name="gene", value_name="cq")
    for new in (cq, cq.drop(columns=["C", "D"]), long):
        found = chosen.normalize(new).fold_changes
        pd.testing.assert_frame_equal(found, chosen.normalize().fold_changes)


def test_a_new_gene_takes_its_own_efficiency(cq, choose):
    new = cq.rename(columns={"GOI": "NEW"})
    result = choose(cq, efficiency=1.9).normalize(new, efficiency={"NEW": 1.8})
    expected = (cq["A"] + cq["B"]) / 2 * np.log2(1.9) - cq["GOI"] * np.log2(1.8)
    assert_allclose(result.log2_ratios["NEW"], expected)


@pytest.mark.parametrize("n", [2, 4])
def test_too_few_samples_give_an_estimate_without_an_interval(cq, choose, n):
    row = choose(cq).normalize(cq[:n]).fold_changes.iloc[0]
    ratio = ((cq["A"] + cq["B"]) / 2 - cq["GOI"])[:n]
    assert_allclose(row["log2_fold_change"], ratio[1::2].mean() - ratio[::2].mean())
    assert np.isnan(row["lower"])
    assert "Too few samples" in row["note"]


def test_one_sample_can_be_normalised(cq, choose):
    result = choose(cq).normalize(cq[:1])
    assert_allclose(result.log2_ratios["GOI"], (cq["A"][0] + cq["B"][0]) / 2 - cq["GOI"][0])
    assert "factor: 1 of 1" in str(result)


def test_data_without_the_groups_say_so(cq, choose):
    result = choose(cq, subject="donor").normalize(cq[["sample", "A", "B", "GOI"]])
    assert result.fold_changes.empty
    assert "lack the columns group" in str(result)


def test_pairing_is_never_lost_unasked(cq, choose):
    chosen, new = choose(cq, subject="donor"), cq.drop(columns="donor")
    with pytest.raises(rm.InputError, match="donor"):
        chosen.normalize(new)
    assert chosen.normalize(new, formula="~ group").fold_changes["df"][0] == 22


def test_a_selection_without_a_model_takes_any_data(cq, choose):
    result = rm.Selection(("A", "B")).normalize(cq, scale="cq", formula="~ group", targets="GOI")
    pd.testing.assert_frame_equal(result.fold_changes, choose(cq).normalize().fold_changes)
    assert result.sensitivity.empty
    assert "GOI" in str(result)
    with pytest.raises(rm.InputError, match="scale="):
        rm.Selection(("A", "B")).normalize(cq)


def test_unusable_reference_genes_are_refused(cq, choose):
    with pytest.raises(rm.InputError, match="lack the reference genes B"):
        choose(cq).normalize(cq.drop(columns="B"))
    with pytest.raises(rm.InputError, match="B cannot be used: not detected in 12 of 24"):
        choose(cq).normalize(cq.assign(B=cq["B"].where(cq.index < 12, 40.0)))
