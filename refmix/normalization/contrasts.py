"""The comparisons that a formula asks for, as weights on its coefficients."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from refmix.design.formula import Terms
from refmix.errors import InputError, as_names, suggestion

Versus: TypeAlias = str | Sequence[str] | Mapping[str, object] | None

_CONTROL = re.compile(
    r"controls?|ctrl|untreated|vehicle|mock|sham|placebo|wt|wild[ ._-]?type|"
    r"normal|healthy|baseline",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Contrasts:
    """Named rows of weights, and the level of each factor that the others are compared with."""

    labels: tuple[str, ...]
    weights: np.ndarray
    controls: dict[str, object]


class _NoPlainReadingError(Exception):
    """A term is neither a set of groups nor a function of one number."""


def build_contrasts(terms: Terms, covariates: pd.DataFrame, versus: Versus = None) -> Contrasts:
    """Compare each level with its factor's control, within the levels of those it interacts with.

    `covariates` holds the compared variables, one row per sample. The weights are differences of
    the design's rows, so they do not depend on how the factors are coded.
    """
    factors = [name for name in covariates if name in terms.factors]
    controls = {name: _default_control(terms, covariates[name]) for name in factors}
    controls |= _chosen_controls(covariates[factors], versus)
    found: dict[str, np.ndarray] = {}
    for name in covariates:
        try:
            found |= dict(_of_variable(terms, covariates, name, controls))
        except _NoPlainReadingError:
            controls.pop(name, None)
            found |= _coefficients(terms, _columns_of(terms, name))
    if not terms.uses:
        found = _coefficients(terms, np.ones(len(terms.columns), dtype=bool))
    weights = np.array(list(found.values())).reshape(len(found), len(terms.columns))
    return Contrasts(tuple(found), weights, controls)


def levels_of(column: pd.Series) -> list:
    """Return the values of `column` in order: that of its categories, or w2 before w12."""
    values = column.drop_duplicates()
    if isinstance(values.dtype, pd.CategoricalDtype) or values.dtype.kind in "fiub":
        return list(values.sort_values())
    return sorted(values, key=lambda v: re.sub(r"\d+", lambda n: n[0].zfill(20), str(v)))


def show_level(value: object) -> str:
    """Return a level as text, and a whole number without its decimal point."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def group_labels(covariates: pd.DataFrame, controls: Mapping[str, object]) -> pd.Series:
    """Return each sample's combination of the factors in `controls`, with the controls first."""
    rows = list(map(tuple, covariates[list(controls)].to_numpy(object)))
    orders = [[control, *levels_of(covariates[name])] for name, control in controls.items()]
    ordered = sorted(set(rows), key=lambda row: list(map(list.index, orders, row)))
    labels = {row: ", ".join(map(show_level, row)) or "all samples" for row in ordered}
    categories = list(dict.fromkeys(labels.values()))
    groups = pd.Categorical([labels[row] for row in rows], categories)
    return pd.Series(groups, name=", ".join(controls))


def _columns_of(terms: Terms, name: object) -> np.ndarray:
    return np.isin(terms.terms, [term for term, used in terms.uses if used == name])


def _default_control(terms: Terms, column: pd.Series) -> object:
    """Return the level that the user put first, or the one named like a control, or the first."""
    levels = levels_of(column)
    own = " ".join(term for term, used in terms.uses if used == column.name)
    if re.search(r"Treatment\(|levels\s*=", own):
        zero = np.count_nonzero(terms.compared[:, _columns_of(terms, column.name)], axis=1) == 0
        named = [level for level in levels if zero[(column == level).to_numpy()].all()]
    elif isinstance(column.dtype, pd.CategoricalDtype):
        named = []
    else:
        named = [level for level in levels if _CONTROL.fullmatch(str(level))]
    return (named or levels)[0]


def _chosen_controls(factors: pd.DataFrame, versus: Versus) -> dict[str, object]:
    spelt = {name: {show_level(v): v for v in levels_of(factors[name])} for name in factors}
    if isinstance(versus, Mapping):
        wanted = [([name], show_level(level)) for name, level in versus.items()]
        for name in versus.keys() - spelt.keys():
            raise InputError(f"{name!r} is not a compared factor. {suggestion(name, spelt)}")
    else:
        wanted = [(list(spelt), level) for level in as_names(versus)]
    chosen: dict[str, object] = {}
    for names, level in wanted:
        owners = [name for name in names if level in spelt[name]]
        if not owners:
            known = [text for name in names for text in spelt[name]]
            raise InputError(f"{level!r} is not a compared level. {suggestion(level, known)}")
        for name in owners:
            if chosen.setdefault(name, spelt[name][level]) != spelt[name][level]:
                raise InputError(f"versus names more than one level of {name}.")
    return chosen


def _coefficients(terms: Terms, columns: np.ndarray) -> dict[str, np.ndarray]:
    varying = np.flatnonzero(columns & (np.ptp(terms.compared, axis=0) > 1e-12))
    unit = np.eye(len(terms.columns))
    return {f"coefficient {terms.columns[k]}": unit[k] for k in varying}


def _of_variable(
    terms: Terms, covariates: pd.DataFrame, name: str, controls: Mapping[str, object]
) -> Iterator[tuple[str, np.ndarray]]:
    own = {term for term, used in terms.uses if used == name}
    partners = [
        other
        for other in covariates
        if other != name and any((term, other) in terms.uses for term in own)
    ]
    strata = [other for other in partners if other in terms.factors]
    numbers = [other for other in partners if other not in strata]
    if any(covariates[other].dtype.kind not in "fiub" for other in {*numbers, name} - {*controls}):
        raise _NoPlainReadingError
    centred = covariates[numbers].to_numpy(dtype=float)
    centred = centred - centred.mean(axis=0)
    design = terms.compared * _columns_of(terms, name)
    cells = covariates.groupby(strata, observed=True).indices if strata else {(): slice(None)}
    for cell, rows in cells.items():
        levels = cell if isinstance(cell, tuple) else (cell,)
        where = [f"{other} {show_level(v)}" for other, v in zip(strata, levels, strict=True)]
        where += [f"mean {other}" for other in numbers]
        place = f" at {', '.join(where)}" if where else ""
        column = covariates[name].iloc[rows]
        if name in terms.factors:
            pairs = _against_control(column, controls[name], design[rows], centred[rows])
        else:
            pairs = _along(column.to_numpy(dtype=float), design[rows], centred[rows])
        yield from ((f"{name} {label}{place}", weights) for label, weights in pairs)


def _linear_part(design: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return the intercepts and slopes of `design`, which must be linear in `numbers`."""
    predictors = np.column_stack([np.ones(len(design)), numbers])
    slopes, _, rank, _ = np.linalg.lstsq(predictors, design, rcond=None)
    exact = np.abs(predictors @ slopes - design) <= 1e-9 * np.abs(design).max(axis=0)
    if rank < predictors.shape[1] or not exact.all():
        raise _NoPlainReadingError
    return slopes


def _against_control(
    column: pd.Series, control: object, design: np.ndarray, numbers: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    members = {level: (column == level).to_numpy() for level in levels_of(column)}
    means = {level: _linear_part(design[at], numbers[at])[0] for level, at in members.items()}
    # Values share a row under a term such as C(age > 50), whose levels are not ages.
    distinct = np.unique(np.round(list(means.values()), 9) + 0.0, axis=0)
    if control not in means or len(distinct) < len(means):
        raise _NoPlainReadingError
    for level, mean in means.items():
        if level != control:
            yield f"{show_level(level)} vs {show_level(control)}", mean - means[control]


def _along(
    values: np.ndarray, design: np.ndarray, numbers: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Give a straight line's slope, and compare a curve's upper quartile with its lower one."""
    try:
        columns = np.column_stack([values, numbers, values[:, None] * numbers])
        yield "per unit", _linear_part(design, columns)[1]
    except _NoPlainReadingError:
        if numbers.size or np.ptp(values) == 0:
            raise
        low, high = np.quantile(values, [0.25, 0.75], method="nearest")
        if low == high:
            low, high = values.min(), values.max()
        yield f"{high:.4g} vs {low:.4g}", design[values == high][0] - design[values == low][0]
