import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.nonparametric.smoothers_lowess import lowess

from refmix import screening as sc
from refmix.errors import InputError


def matrix(rows):
    """Three samples, m - s, m and m + s, have exactly the mean m and the SD s."""
    return pd.DataFrame([[m - s, m, m + s] for _, m, s in rows], index=[row[0] for row in rows])


def test_example_worked_by_hand():
    # B's steadier probe is dropped. The means 4, 6, 7, 8, 10 then put beta at 6.
    first = matrix(
        [
            ("A", 10, 0.75),
            ("B", 12, 0.125),
            ("B", 8, 0.5),
            ("C", 7, 0.125),
            ("D", 6, 0.25),
            ("E", 4, 1),
        ]
    )
    # The means 3, 5, 9, 9, 13 put beta at 5. A and F tie in both score and mean.
    second = matrix([("A", 9, 0.25), ("F", 9, 0.25), ("B", 13, 1), ("D", 3, 0.5), ("G", 5, 0.5)])
    result = sc.screen({"1": first, "2": second, "3": ["B", "F"]}, span=None, min_datasets=1)

    one, two = result.rankings["1"].table, result.rankings["2"].table
    # A: 2/4 - 3/4, B: 1/4 - 1/2, C: 0 - 1/8. A beats B, and D beats E, on the mean.
    assert one["score"].to_dict() == {
        "C": -0.125,
        "A": -0.25,
        "B": -0.25,
        "D": -np.inf,
        "E": -np.inf,
    }
    assert one["rank"].to_dict() == {"C": 1, "A": 2, "B": 3, "D": 4, "E": 5}
    assert two["score"].to_dict() == {"A": 0.25, "F": 0.25, "B": -0.25, "G": -np.inf, "D": -np.inf}
    assert two["rank"].to_dict() == {"A": 1.5, "F": 1.5, "B": 3, "G": 4, "D": 5}
    products = {"C": 1, "A": 3**0.5, "F": 3**0.5, "B": 9 ** (1 / 3), "G": 4, "D": 20**0.5, "E": 5}
    assert list(result.table.index) == list(products)
    assert result.table["rank_product"].to_dict() == pytest.approx(products)
    assert list(result.table["n_datasets"]) == [1, 2, 2, 3, 1, 2, 1]
    assert result.table.loc["B", "expression"] == 10.5

    default = sc.screen({"1": first, "2": second, "3": ["B", "F"]}, span=None)
    assert list(default.table.index) == ["A", "F", "B", "D"]


def test_alpha_and_beta():
    score = sc.stability_score([2, 5, 11], [0.5, 0.5, 1], alpha=2, beta=3)
    assert list(score) == [-np.inf, 1.5, 5]
    assert list(sc.stability_score([2, 5], [0.5, 0.25], alpha=0, beta=3)) == [-np.inf, -0.25]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=20))
def test_ranks_agree_with_scipy(pairs):
    score, mean = np.array(pairs).T
    assert list(sc.rank_genes(score, mean)) == list(stats.rankdata(-10 * score - mean))


@given(st.lists(st.tuples(st.sampled_from("ABCD"), st.integers(0, 4)), min_size=1, max_size=15))
def test_most_variable_probe_agrees_with_pandas(probes):
    table = pd.DataFrame(probes, columns=["gene", "sd"])
    kept = sc.most_variable_probe(table["gene"], table["sd"])
    assert list(kept) == sorted(table.groupby("gene")["sd"].idxmax())


@given(st.lists(st.permutations("ABCDEF").map(lambda genes: genes[:4]), min_size=1, max_size=5))
def test_rank_product_agrees_with_scipy(lists):
    product = sc.rank_product({str(i): pd.Series([1, 2, 3, 4], x) for i, x in enumerate(lists)})
    for gene, value in product.items():
        assert value == pytest.approx(stats.gmean([x.index(gene) + 1 for x in lists if gene in x]))


def test_loess_finds_a_known_trend_and_matches_the_exact_fit():
    rng = np.random.default_rng(1)
    mean = rng.uniform(4, 14, 1500)
    truth = 1.5 - 0.09 * mean
    sd = truth * rng.normal(1, 0.1, 1500)
    assert sc.loess_trend(mean, sd) == pytest.approx(truth, rel=0.03)
    exact = lowess(sd, mean, return_sorted=False)
    assert sc.loess_correct(mean, sd) == pytest.approx(sd / exact, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": -1}, "alpha"),
        ({"span": 0}, "span"),
        ({"beta": 99}, "above beta"),
        ({"beta": {"other": 3}}, "names no data set"),
        ({"min_datasets": 2}, "min_datasets"),
    ],
)
def test_bad_settings(options, cause):
    with pytest.raises(InputError, match=cause):
        sc.screen(sc.simulated_cohorts(1, 100, 5), **options)
