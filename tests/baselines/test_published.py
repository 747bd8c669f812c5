"""The baselines against their papers and against other programs."""

import json

import numpy as np
import pandas as pd
import pytest

import refmix as rm


def model_of(data, formula="~ 1", scale="quantity", **options):
    return rm.ReferenceModel.from_formula(formula, data, scale=scale, **options)


@pytest.fixture(scope="module")
def breast():
    return model_of(rm.datasets.breast_tumours(), log_base="e")


def tissue(shared, name):
    data = pd.read_csv(shared / "data/qpcr/vandesompele2002.csv")
    return model_of(data[data["tissue"] == name], log_base="e")


def nlme_case(shared, name):
    expected = json.loads((shared / f"expected/reml/{name}.json").read_text())
    data = pd.read_csv(shared / f"expected/reml/{name}.csv")
    return expected, rm.szabo(model_of(data, expected["formula"], log_base="e"))


@pytest.mark.parametrize("name", ["breast", "breast_gaps", "neuroblastoma"])
def test_szabo_1a_matches_nlme(shared, name):
    expected, found = nlme_case(shared, f"szabo1a_{name}")
    assert found.table["sd"][expected["genes"]].to_numpy() == pytest.approx(
        expected["gene_sd"], abs=1e-4
    )
    assert found.llf == pytest.approx(expected["reml_loglik"], abs=1e-4)
    assert found.bic == pytest.approx(expected["bic"], abs=1e-4)


def test_szabo_2_matches_nlme(shared):
    expected, found = nlme_case(shared, "szabo2_tissues")
    genes, tissues = expected["genes"], expected["tissues"]
    assert found.table["sd"][genes].to_numpy() == pytest.approx(expected["gene_sd"], abs=1e-4)
    assert found.group_multipliers[tissues].to_numpy() == pytest.approx(
        expected["tissue_multiplier"], abs=1e-4
    )
    np.testing.assert_allclose(
        found.group_bias.loc[genes, tissues].T, expected["tissue_gene_bias"], atol=1e-4
    )
    assert found.llf == pytest.approx(expected["reml_loglik"], abs=1e-4)


def test_szabo_printed_figures(breast):
    found = rm.szabo(breast)
    assert list(found.table.index) == ["MRPL19", "PUM1", "PSMC4", "SF3A1", "ACTB", "GAPD"]
    assert list(found.table["stability"].round(3)) == [0.218, 0.265, 0.288, 0.393, 0.448, 0.519]
    assert list(found.table["set_sd"].round(4))[:5] == [0.2182, 0.1718, 0.1494, 0.149, 0.1491]
    # The last is on the edge of rounding: nlme's SDs also give 0.151355.
    assert found.table["set_sd"].iloc[5] == pytest.approx(0.1513, abs=6e-5)
    assert list(found.models["bic"].round(1)) == [988.3, 1012.4, 990.6]
    assert found.select().size == 4


@pytest.mark.parametrize("name", ["colon", "bladder"])
def test_normfinder_matches_normqpcr(shared, name):
    expected = pd.read_csv(shared / "expected/normfinder.csv").query("set == @name")
    data = pd.read_csv(shared / f"data/qpcr/andersen2004_{name}.csv")
    for found in (
        rm.normfinder(model_of(data), group="group"),
        rm.normfinder(model_of(data, "~ group")),
    ):
        np.testing.assert_allclose(
            found.table["stability"][expected["gene"]], expected["stability_log2"], atol=1e-6
        )


@pytest.mark.parametrize(
    ("name", "file"), [("example", "reffinder_example"), ("mirna38", "refseeker_mirna38")]
)
def test_reffinder_matches_its_program(shared, name, file):
    expected = pd.read_csv(shared / f"expected/reffinder_{name}.csv", index_col="gene")
    model = model_of(pd.read_csv(shared / f"data/qpcr/{file}.csv"), scale="cq", max_cq=np.inf)
    found = rm.reffinder(model).table.rename(columns={"stability": "geomean_rank"})
    assert len(found) == len(expected)
    np.testing.assert_allclose(found.loc[expected.index, expected.columns], expected, atol=5.1e-4)
    for method in expected.columns[1:]:
        alone = getattr(rm, method)(model).table["stability"]
        np.testing.assert_allclose(alone[expected.index], expected[method], atol=5.1e-4)


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("NB", "SDHA UBC HMBS YWHAZ TBP ACTB RPL13A B2M"),
        ("FIB", "YWHAZ UBC ACTB TBP SDHA RPL13A B2M HMBS"),
    ],
)
def test_genorm_orders(shared, name, rest):
    table = rm.genorm(tissue(shared, name)).table
    assert set(table.index[:2]) == {"GAPD", "HPRT1"}
    assert list(table.index[2:]) == rest.split()
    assert list(table["rank"]) == [1, 1, *range(3, 11)]


@pytest.mark.parametrize(
    ("method", "pair", "variance"),
    [(rm.szabo, "MRPL19 PUM1", 0.517), (rm.genorm, "MRPL19 PSMC4", 0.629)],
)
def test_table_4(breast, method, pair, variance):
    rows = {pair: variance, "MRPL19 PUM1 PSMC4": 0.531, "MRPL19 PUM1 PSMC4 SF3A1": 0.464}
    for genes, printed in rows.items():
        chosen = method(breast).select(len(genes.split()))
        assert (set(chosen.genes), round(chosen.variance, 3)) == (set(genes.split()), printed)


@pytest.mark.parametrize(
    ("method", "pair"), [(rm.szabo, {"GAPD", "SDHA"}), (rm.genorm, {"GAPD", "HPRT1"})]
)
def test_table_7(shared, method, pair):
    found = method(tissue(shared, "NB"))
    assert set(found.select(2).genes) == pair
    order = ["GAPD", "HPRT1", "SDHA", "UBC", "HMBS", "YWHAZ"]
    for size, printed in zip(range(3, 7), [0.348, 0.361, 0.358, 0.319], strict=True):
        chosen = found.select(size)
        assert (set(chosen.genes), round(chosen.variance, 3)) == (set(order[:size]), printed)
