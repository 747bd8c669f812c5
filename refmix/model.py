"""The model object: data and a mean model, from which every analysis starts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from refmix.bootstrap.plan import MIN_STRATUM
from refmix.data.table import Efficiency, Table
from refmix.design import specify
from refmix.design.formula import Scope, caller_scope
from refmix.design.mean import MeanModel
from refmix.design.specify import Names
from refmix.errors import InputError, as_names, check_count, listing
from refmix.estimate import reml as engine
from refmix.estimate.problem import Problem, subject_df
from refmix.estimate.structures import Structure, resolve
from refmix.parallel import Seed
from refmix.recommend.choose import Request, recommend
from refmix.recommend.result import Recommendation
from refmix.results import ReferenceResults
from refmix.subsets.space import positions
from refmix.summary import Section

if TYPE_CHECKING:
    from refmix.bayes import BayesResults

MAX_GENES = 1000


class ReferenceModel:
    """Candidate reference genes as ``Y = mean + loading + innate variation``.

    Build one with `from_formula` or `from_design`.

    Attributes
    ----------
    genes : tuple of str
        The candidates, without the targets and the genes set aside.
    targets : tuple of str
        The genes of interest.
    samples : pandas.Index
        The samples' names.
    subject : str or None
        The column of the independent unit.
    """

    def __init__(self, table: Table, mean: MeanModel, subject: str | None = None) -> None:
        if len(table.candidates) > MAX_GENES:
            raise InputError(
                f"{len(table.candidates):,} candidates are more than the {MAX_GENES:,} that a "
                "model takes. refmix.screen shortlists genes from genome-wide data."
            )
        self.table, self.mean, self.subject = table, mean, subject
        self.genes, self.targets, self.samples = table.candidates, table.targets, table.samples
        self.design = mean.design(table)
        cells = table.cells(self.genes)
        self.problem = Problem(
            cells.means,
            self.design.basis,
            cells.counts,
            cells.squares,
            self.design.constraint,
            self.design.wells,
            self._subject_codes(),
        )

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: pd.DataFrame,
        *,
        scale: str,
        log_base: float | str = 2,
        genes: Names = None,
        targets: Names = None,
        covariates: Names = None,
        max_cq: float | None = None,
        max_nondetect: float = 0.05,
        sample: str = "sample",
        gene: str = "gene",
        subject: str | None = None,
        nuisance: Names = None,
        efficiency: Efficiency = None,
        eval_env: int | Scope = 0,
    ) -> "ReferenceModel":
        """Build a model from a patsy formula and a wide or long table.

        Parameters
        ----------
        formula : str
            One-sided, as in ``"~ tissue + plate"``: every gene gets its own coefficient for every
            term. Two-sided, as in ``"cq ~ gene * tissue + plate"``: taken literally, on a long
            table. A formula is code, so never build one from text that you do not trust.
        data : pandas.DataFrame
            Wide, with a column per gene, or long, with a row per well and a `gene` column.
        scale : {"cq", "quantity", "log2", "ln"}
            What the values are.
        log_base : {2, "e"}
            The unit of the results. With 2, one unit is one doubling.
        genes : list of str, optional
            The candidates. By default, every gene that is not a target; in a wide table, those
            are the numeric columns that nothing else uses.
        targets : list of str, optional
            Genes of interest. They are never candidates.
        covariates : list of str, optional
            Numeric columns of a wide table that are neither genes nor in the formula.
        max_cq : float, optional
            A Cq at or above it is a non-detect. By default it is the table's highest Cq, if that
            is a whole number of 30 or more and occurs more than once. ``inf`` keeps every number.
        max_nondetect : float
            A gene undetected in a larger share of samples is set aside. Rarer non-detects count
            as missing.
        sample, gene : str
            Column names. Rows with one sample name are technical replicates; a wide table without
            the column has one sample a row.
        subject : str, optional
            The column of the independent unit, where samples are paired or repeated.
        nuisance : list of str, optional
            Terms that are only adjusted away. Every other term is a comparison that you will make.
        efficiency : float, str, mapping or Series, optional
            For all genes or for each: a factor (1.95), a percentage or a slope. By default 2.
        eval_env : int or patsy.EvalEnvironment
            Where the formula's functions are found: 0 is the caller's scope.

        Raises
        ------
        InputError
            If the data or the formula cannot be used.
        """
        options = specify.Options(
            scale, log_base, genes, targets, covariates, max_cq, max_nondetect,
            sample, gene, subject, nuisance, efficiency,
        )  # fmt: skip
        return cls(*specify.with_formula(formula, data, options, caller_scope(eval_env)))

    @classmethod
    def from_design(
        cls,
        design: pd.DataFrame | np.ndarray,
        data: pd.DataFrame,
        *,
        scale: str,
        response: str | None = None,
        **options: Any,
    ) -> "ReferenceModel":
        """Build a model from your own design matrix.

        Parameters
        ----------
        design : pandas.DataFrame or array
            One row per row of `data`. Its columns must span a constant.
        data : pandas.DataFrame
            A wide or long table.
        scale : {"cq", "quantity", "log2", "ln"}
            What the values are.
        response : str, optional
            The value column of a long table. If it is given, `design` is taken literally;
            otherwise every gene gets its own coefficient for every column.
        **options
            The other keywords of `from_formula`. `nuisance` names columns of `design`.
        """
        return cls(*specify.with_matrix(design, data, specify.Options(scale, **options), response))

    def fit(
        self,
        reml: bool = True,
        structure: str | Structure = "unstructured",
        max_iterations: int = engine.MAX_ITERATIONS,
    ) -> ReferenceResults:
        """Fit the model.

        Parameters
        ----------
        reml : bool
            Use REML. Pass False for maximum likelihood, which can compare mean models.
        structure : {"unstructured", "independent"} or Structure
            The covariance of the genes: free, loading plus independent genes, or your own.
        max_iterations : int
            The limit for fits that have no closed form.
        """
        resolved = resolve(structure)
        limit = check_count(max_iterations, "max_iterations")
        return ReferenceResults(
            self, engine.estimate(self.problem, resolved, reml, limit), resolved, reml
        )

    def recommend(
        self,
        size: int | None = None,
        tolerance: float = 0.1,
        *,
        include: Names = None,
        exclude: Names = None,
        max_size: int | None = None,
        replicates: int | None = None,
        level: float = 0.95,
        rng: Seed = 0,
        n_jobs: int | None = None,
    ) -> Recommendation:
        """Recommend the set of genes whose normalising factor has the least expected error.

        The error is the innate variance, from a covariance shrunk as far as the data warrant,
        plus the squared shift across the compared terms.

        Parameters
        ----------
        size : int, optional
            The number of genes. By default, the fewest that come within `tolerance` of the best.
        tolerance : float
            The share by which the error's SD may exceed the best set's; 0 gives the best set.
            Within it, smaller sets and genes without any non-detect are preferred.
        include, exclude : list of str, optional
            Genes forced into the set, or out of it. Excluded genes still inform the loading.
        max_size : int, optional
            The largest set to consider. By default it is the largest that can be searched in
            full, and the summary states it.
        replicates : int, optional
            The wells per gene that you will run; by default the usual number in the data.
        level : float
            The probability of the intervals.
        rng : int or numpy.random.Generator
            The seed of the sampler. It is fixed by default, so that a table gives one answer.
        n_jobs : int, optional
            Threads; by default one per core. They do not affect the result.
        """
        request = Request(size, tolerance, include, exclude, max_size, replicates, level, n_jobs)
        return recommend(self, request, rng)

    def fit_bayes(self, **options: Any) -> "BayesResults":
        """Fit the model with an LKJ prior; see `refmix.bayes.fit_bayes` for the options."""
        from refmix.bayes import fit_bayes

        return fit_bayes(self, **options)

    def subset(
        self, samples: Iterable[object] | None = None, genes: Names = None
    ) -> "ReferenceModel":
        """Return the model of some `samples`, by name, and some candidate `genes`.

        Coefficients that those samples cannot estimate are dropped. Non-detects, efficiencies and
        spline knots stay as the whole table set them.
        """
        rows = np.arange(len(self.samples))
        if samples is not None:
            names = pd.Index(list(samples))
            rows = self.samples.get_indexer(names)
            if (bad := (rows < 0) | names.duplicated()).any():
                raise InputError(f"Unknown or repeated samples: {listing(names[bad])}.")
        columns = positions(self.genes, self.genes if genes is None else genes)
        rows = rows[self.problem.observed[rows][:, columns].any(axis=1)]
        table = replace(self.table, candidates=tuple(self.genes[j] for j in columns)).keep_samples(
            rows
        )
        return type(self)(table, self.mean.restrict(self.table, table, rows), self.subject)

    def with_values(self, values: np.ndarray, genes: Sequence[str]) -> "ReferenceModel":
        """Return a model of other log `values`, samples x `genes`, with these samples' covariates.

        Each gene gets its own coefficients. NaN is a gap, and every sample needs a value.
        """
        values, names = np.asarray(values, dtype=float), as_names(genes)
        if values.shape != (len(self.samples), len(names)) or np.isnan(values).all(axis=1).any():
            raise InputError(
                f"values must be {len(self.samples)} x {len(names)}, with no empty row."
            )
        table = self.table.with_values(values, names)
        return type(self)(table, self.mean.per_sample(self.table), self.subject)

    @property
    def formula(self) -> str | None:
        """The formula as it was given; None for a design matrix."""
        return self.mean.formula

    @property
    def unit(self) -> str:
        """The unit of the results: "log2" or "ln"."""
        return "log2" if self.table.base == 2 else "ln"

    def expression(self, genes: Names = None) -> pd.DataFrame:
        """Return log expression, samples x genes, with replicates averaged and gaps as NaN.

        `genes` may name targets and genes set aside; by default it is the candidates.
        """
        names = self.genes if genes is None else as_names(genes)
        positions(self.table.genes, names)
        return pd.DataFrame(
            self.table.cells(names).means, self.samples, pd.Index(names, name="gene")
        )

    @cached_property
    def covariates(self) -> pd.DataFrame:
        """The table's other columns that have one value in each sample."""
        table = self.table
        return table.per_sample(
            [name for name in table.frame if table.varying_sample(name) is None]
        )

    @cached_property
    def groups(self) -> pd.Series | None:
        """Each sample's group among those that the formula compares; None if there are none."""
        terms = self.mean.terms
        compared = [name for name in terms.compared_variables if name in self.covariates]
        if factors := [name for name in compared if name in terms.factors]:
            return self.grouping(factors)
        if not self.design.comparison.shape[1]:
            return None
        codes = np.unique(self.design.comparison.round(9) + 0.0, axis=0, return_inverse=True)[
            1
        ].ravel()
        if 3 * (codes.max() + 1) > len(codes):
            return None  # a slope, not groups
        if compared:
            return self.grouping(compared)
        return pd.Series(
            [f"group {code + 1}" for code in pd.factorize(codes)[0]], self.samples, name="group"
        )

    @cached_property
    def variance_groups(self) -> pd.Series | None:
        """The groups whose variances may differ: the formula's finest that are large enough."""
        factors = [name for name in self.mean.terms.factors if name in self.covariates]
        options = [self.grouping(factors)] if factors else []
        options += [self.groups] if self.groups is not None else []
        options += [self.grouping(name) for name in factors]
        options = [groups for groups in options if groups.nunique() > 1]
        large = [groups for groups in options if groups.value_counts().median() >= MIN_STRATUM]
        return large[0] if large else min(options, key=pd.Series.nunique, default=None)

    def grouping(self, columns: Sequence[str] | str) -> pd.Series:
        """Return each sample's combination of `columns`, as text."""
        names = as_names(columns)
        levels = self.table.per_sample(names)
        for name in names:
            if levels[name].isna().any():
                raise InputError(
                    f"The column {name!r} is empty for sample {levels[name].isna().idxmax()}."
                )
        labels = [", ".join(map(str, row)) for row in levels.itertuples(index=False)]
        return pd.Series(labels, self.samples, name=", ".join(names))

    @cached_property
    def replicates(self) -> int:
        """The usual number of technical replicates."""
        return int(np.bincount(self.problem.counts[self.problem.observed]).argmax())

    @cached_property
    def sample_basis(self) -> np.ndarray:
        """Orthonormal columns over samples along which the genes' common level is fitted."""
        return self.design.sample_basis(len(self.genes))

    @property
    def df_resid(self) -> int:
        """The samples, less the coefficients of each gene."""
        return len(self.samples) - self.sample_basis.shape[1]

    @property
    def exclusions(self) -> pd.DataFrame:
        """Every gene, sample and non-detect that is left out, with the reason."""
        rows = [(item.gene, item.sample, item.reason) for item in self.table.exclusions]
        return pd.DataFrame(rows, columns=["gene", "sample", "reason"], dtype=object)

    @property
    def sometimes_undetected(self) -> tuple[str, ...]:
        """The candidates that have non-detects, too few to set them aside."""
        listed = {item.gene for item in self.table.exclusions}
        return tuple(gene for gene in self.genes if gene in listed)

    def data_section(self) -> Section:
        """Describe what was left out, for the summary of any result."""
        table, lines = self.table, []
        if np.isfinite(table.max_cq):
            lines.append(f"A Cq of {table.max_cq:g} or more counts as not detected.")
        genes = [f"{e.gene} ({e.reason})" for e in table.exclusions if e.sample is None]
        samples = [f"{e.sample} ({e.reason})" for e in table.exclusions if e.gene is None]
        cells = [
            f"{e.gene} in {e.sample}" for e in table.exclusions if None not in (e.gene, e.sample)
        ]
        labelled = (
            ("Genes set aside", genes),
            ("Samples left out", samples),
            ("Non-detects taken as missing", cells),
        )
        lines += [f"{label}: {listing(items)}." for label, items in labelled if items]
        if max(len(genes), len(samples), len(cells)) > 8:
            lines.append("model.exclusions lists them all.")
        if not self.problem.complete:
            gaps = ~self.problem.observed
            lines.append(f"{gaps.sum()} of {gaps.size} values are missing; their samples are kept.")
        return Section("Data", (*lines, *table.notes))

    def __repr__(self) -> str:
        aside = sum(item.sample is None for item in self.table.exclusions)
        return (
            f"<ReferenceModel {self.formula or 'own design'}: {len(self.samples)} samples, "
            f"{len(self.genes)} candidates{f', {aside} genes set aside' if aside else ''}>"
        )

    def _subject_codes(self) -> np.ndarray | None:
        if self.subject is None:
            return None
        codes = pd.factorize(self.grouping(self.subject))[0]
        if codes.max() + 1 == len(codes):
            return None  # one sample each: the samples are already independent
        between, within = subject_df(self.sample_basis, codes)
        if between < 2:
            raise InputError(
                f"Too few subjects: the {codes.max() + 1} values of {self.subject!r} leave "
                f"{between} degrees of freedom between them, and 2 are needed. A subject is a "
                "random effect, so it does not belong in the formula too."
            )
        if within < 1:
            raise InputError(
                f"Too few repeated samples: no variation is left within {self.subject!r}."
            )
        return codes
