"""Standard errors, degrees of freedom and tests for the coefficients and for nested fits."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from refmix.design.basis import span
from refmix.errors import InputError
from refmix.estimate.problem import subject_df, subject_means

if TYPE_CHECKING:
    from refmix.model import ReferenceModel
    from refmix.results import ReferenceResults


def gamma_covariance(fit: "ReferenceResults") -> np.ndarray:
    """Return the covariance of the coefficients on the orthonormal basis."""
    if fit.estimate.gamma_cov is not None:
        return fit.estimate.gamma_cov
    return np.kron(np.eye(fit.model.design.basis.shape[1]), fit.estimate.components.within)


def contrast_df(fit: "ReferenceResults", contrasts: np.ndarray) -> np.ndarray:
    """Return the degrees of freedom of each row of `contrasts`, which act on gamma.

    They are the residual ones, less the gaps of the genes involved. With subjects, the parts
    between and within subjects are pooled by Satterthwaite's rule.
    """
    model, problem = fit.model, fit.model.problem
    n_genes = len(model.genes)
    if problem.constraint is not None:
        contrasts = contrasts @ np.linalg.pinv(problem.constraint)
    weights = contrasts.reshape(len(contrasts), -1, n_genes)
    by_gene = (weights**2).sum(axis=1) + 1e-300
    gaps = by_gene @ (~problem.observed).sum(axis=0) / by_gene.sum(axis=1)
    if problem.subjects is None:
        return model.df_resid - gaps
    df_between, df_within = subject_df(model.sample_basis, problem.subjects)
    df_within = np.maximum(df_within - gaps, 1)
    across = problem.basis.T @ subject_means(problem.basis, problem.subjects)
    within, of_means = mean_squares(fit)
    part_between = np.einsum("caj,caj->c", across @ weights, weights @ of_means)
    part_within = np.einsum("caj,caj->c", weights - across @ weights, weights @ within)
    return satterthwaite(part_between, df_between, part_within, df_within)


def mean_squares(fit: "ReferenceResults") -> tuple[np.ndarray, np.ndarray]:
    """Return the expected mean squares within and between subjects, as genes x genes matrices."""
    components, subjects = fit.estimate.components, fit.model.problem.subjects
    assert components.between is not None
    assert subjects is not None
    within = components.within + np.diag(components.replicate) / fit.model.replicates
    return within, within + np.bincount(subjects).mean() * components.between


def satterthwaite(
    first: np.ndarray, df_first: float, second: np.ndarray, df_second: float | np.ndarray
) -> np.ndarray:
    """Return the degrees of freedom of the sum of two independent variances."""
    return (first + second) ** 2 / (first**2 / df_first + second**2 / df_second + 1e-300)


def t_table(
    estimates: np.ndarray, errors: np.ndarray, df: np.ndarray, level: float
) -> pd.DataFrame:
    """Return t tests against zero, and intervals."""
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimates / errors
    margin = special.stdtrit(df, (1 + level) / 2) * errors
    columns = {"coef": estimates, "std_err": errors, "df": df, "t": t}
    tests = {"p_value": 2 * special.stdtr(df, -np.abs(t))}
    return pd.DataFrame(
        columns | tests | {"lower": estimates - margin, "upper": estimates + margin}
    )


def anova(*fits: "ReferenceResults") -> pd.DataFrame:
    """Compare nested fits of the same data by likelihood-ratio tests.

    Restricted likelihoods cannot compare mean models, so if the means differ the fits are
    redone by maximum likelihood, as the ``method`` column shows. The p-values are asymptotic, and
    too small when there are few samples per gene.

    Parameters
    ----------
    *fits : ReferenceResults
        Two or more, in any order.

    Returns
    -------
    pandas.DataFrame
        One row per fit, the smallest first, each tested against the one above.
    """
    if len(fits) < 2:
        raise InputError("anova compares two or more fits.")
    ordered = sorted(fits, key=lambda fit: fit.n_params)
    for small, large in pairwise(ordered):
        _check_nested(small, large)
    if len({fit.model.problem.n_coefficients for fit in fits}) > 1 or not all(
        fit.reml for fit in fits
    ):
        ordered = [
            fit.model.fit(False, fit.structure or "unstructured") if fit.reml else fit
            for fit in ordered
        ]
    for fit in ordered:
        if np.isnan(fit.llf) or not fit.converged:
            cause = "has no maximum likelihood" if fit.converged else "did not converge"
            raise InputError(f"The fit {fit.model.formula} ({fit.structure_name}) {cause}.")
    table = pd.DataFrame(
        {
            "formula": fit.model.formula,
            "structure": fit.structure_name,
            "method": fit.method,
            "n_params": fit.n_params,
            "llf": fit.llf,
            "aic": fit.aic,
            "bic": fit.bic,
        }
        for fit in ordered
    )
    table["chi2"], table["df"] = 2 * table["llf"].diff(), table["n_params"].diff()
    table["p_value"] = special.chdtrc(table["df"], np.maximum(table["chi2"], 0))
    return table


def _check_nested(small: "ReferenceResults", large: "ReferenceResults") -> None:
    a, b = small.model, large.model
    values = b.expression().reindex(index=a.samples, columns=a.genes)
    same_size = a.problem.values.shape == b.problem.values.shape
    if not same_size or not np.allclose(a.problem.values, values, equal_nan=True):
        raise InputError("The fits must be of the same samples and genes, in the same unit.")
    rows, genes = b.samples.get_indexer(a.samples), pd.Index(b.genes).get_indexer(a.genes)
    inner, outer = _mean_space(a), _mean_space(b)[(rows[:, None] * len(genes) + genes).ravel()]
    means_nest = np.allclose(inner, outer @ (outer.T @ inner), atol=1e-6)
    structures_nest = large.structure is None or small.structure is not None
    subjects_nest = a.subject in (None, b.subject)
    if not (means_nest and structures_nest and subjects_nest and small.n_params < large.n_params):
        raise InputError(
            f"The fits {a.formula} ({small.structure_name}) and {b.formula} "
            f"({large.structure_name}) are not nested. Compare the AIC of their ML fits."
        )


def _mean_space(model: "ReferenceModel") -> np.ndarray:
    """Return an orthonormal basis of the means that the model can fit, over all cells."""
    space = np.kron(model.design.basis, np.eye(len(model.genes)))
    return space if model.design.constraint is None else span(space @ model.design.constraint)
