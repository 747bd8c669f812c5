"""Formulas. This is the one module that imports patsy, and it guards patsy's silent traps."""

import ast
import builtins
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from refmix.errors import InputError, listing, suggestion

Scope: TypeAlias = patsy.EvalEnvironment

_MOST_NUISANCE_SETTINGS = 50
_BAR_ADVICE = (
    "The only random term is (1 | {sample}), the loading, which is always in the model. "
    "For paired or repeated samples, pass subject='column'."
)


def caller_scope(depth: int | Scope) -> Scope:
    """Capture the scope `depth` frames above the caller of the function that calls this."""
    return patsy.EvalEnvironment.capture(depth, reference=2)


@dataclass(frozen=True)
class Terms:
    """A formula's columns, evaluated. It holds no patsy object, so it can be pickled."""

    matrix: np.ndarray
    compared: np.ndarray  # the same, with every nuisance term held fixed
    columns: tuple[str, ...]
    terms: tuple[str, ...]  # the term of each column
    factors: tuple[str, ...] = ()  # data columns that enter as categories
    compared_variables: tuple[str, ...] = ()
    uses: tuple[tuple[str, str], ...] = ()  # each term with each data column that it reads


class Formula:
    """A parsed formula, checked against the `columns` of a table."""

    def __init__(self, text: str, columns: Sequence[str], sample: str, scope: Scope) -> None:
        if not isinstance(text, str):
            raise InputError(f"The formula must be text such as '~ tissue', not {text!r}.")
        self.text, self._columns, self._scope = text, list(columns), scope
        if "||" in text:
            raise InputError(f"{text!r} has a random term. {_BAR_ADVICE.format(sample=sample)}")
        parsed = _parse(text)
        self._terms = [term for term in parsed.rhs_termlist if not _is_loading(term, sample)]
        self.response = self._response(parsed.lhs_termlist)
        self._uses = {
            factor: self._variables(factor.code) for term in self._terms for factor in term.factors
        }
        self.variables = tuple(dict.fromkeys(name for used in self._uses.values() for name in used))
        if self.response in self.variables:
            raise InputError(f"The response {self.response!r} is on both sides of the formula.")

    def evaluate(
        self, rows: pd.DataFrame, n_fitted: int, nuisance: Sequence[str], gene: str | None = None
    ) -> Terms:
        """Build the design of `rows`, learning levels and knots from the first `n_fitted`."""
        data = {name: self._column(rows[name]) for name in self.variables}
        held, held_variables = self._nuisance(nuisance, gene)
        if not self.variables:
            ones = np.ones((len(rows), len(self._terms)))
            names = ("Intercept",) * len(self._terms)
            return Terms(ones, ones, names, names)
        self._refuse_outside_vectors(len(rows))
        frame = pd.DataFrame(data)
        try:
            with np.errstate(all="ignore"):
                info = patsy.design_matrix_builders(
                    [self._terms], lambda: iter([frame[:n_fitted]]), self._scope, "raise"
                )[0]
                matrix = _build(info, frame)
                compared = self._hold_fixed(info, frame, matrix, held, sorted(held_variables))
        except (IndexError, TypeError) as error:  # patsy lets these out of a wrong contrast
            raise InputError(f"The formula {self.text!r} fails: {error}") from error
        except patsy.PatsyError as error:
            where = f" at {error.origin.relevant_code()}" if error.origin else ""
            raise InputError(f"The formula fails{where}: {error.message}") from error
        terms = [
            name for name, span in info.term_name_slices.items() for _ in info.column_names[span]
        ]
        if not np.isfinite(matrix).all():
            row, column = np.argwhere(~np.isfinite(matrix))[0]
            raise InputError(
                f"The term {terms[column]} is not finite for sample {rows.index[row]}."
            )
        categories = {
            name
            for factor, found in info.factor_infos.items()
            if found.type == "categorical"
            for name in self._uses[factor]
        }
        free = {name for term in self._terms if term not in held for name in self._of(term, gene)}
        return Terms(
            matrix,
            compared,
            tuple(info.column_names),
            tuple(terms),
            tuple(name for name in self.variables if name in categories and name != gene),
            tuple(name for name in self.variables if name in free - held_variables),
            tuple((t.name(), name) for t in self._terms for name in sorted(self._of(t, gene))),
        )

    def _response(self, terms: list[patsy.Term]) -> str | None:
        if not terms:
            return None
        code = " + ".join(term.name() for term in terms)
        quoted = re.fullmatch(r"""Q\(['"](.*)['"]\)""", code)
        name = quoted[1] if quoted else code
        if name not in self._columns:
            raise InputError(
                f"The response {name!r} must be a column; scale= takes the logs. "
                f"{suggestion(name, self._columns)}"
            )
        return name

    def _variables(self, code: str) -> list[str]:
        """Return the columns that a factor reads, refusing names that would come from elsewhere."""
        nodes = list(ast.walk(_syntax(code)))
        if any(isinstance(node, ast.BitXor) for node in nodes):
            raise InputError(f"In the term {code}, ^ is not a power. Write I(x**2) or (a + b)**2.")
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        names = [node.id for node in nodes if isinstance(node, ast.Name) and id(node) not in called]
        quoted = [
            str(node.args[0].value)
            for node in nodes
            if isinstance(node, ast.Call)
            and getattr(node.func, "id", "") == "Q"
            and node.args
            and isinstance(node.args[0], ast.Constant)
        ]
        used = [name for name in names + quoted if name in self._columns]
        unknown = [name for name in quoted if name not in used]
        unknown += [name for name in names if name not in used and not self._in_scope(name)]
        if unknown or not used:
            name = (unknown or names[-1:] or [code])[0]
            awkward = [c for c in self._columns if not c.isidentifier() and c in self.text]
            advice = f"Write Q({awkward[0]!r})." if awkward else suggestion(name, self._columns)
            raise InputError(f"Unknown column {name!r} in the formula. {advice}")
        return used

    def _in_scope(self, name: str) -> bool:
        return (
            name in patsy.builtins.__all__
            or hasattr(builtins, name)
            or name in self._scope.namespace
        )

    def _refuse_outside_vectors(self, n_rows: int) -> None:
        for factor, used in self._uses.items():
            for node in ast.walk(_syntax(factor.code)):
                if isinstance(node, ast.Name) and node.id not in used:
                    outside = self._scope.namespace.get(node.id)
                    if (
                        isinstance(outside, pd.Series | np.ndarray | list)
                        and len(outside) == n_rows
                    ):
                        raise InputError(f"Unknown column {node.id!r}: put it in the table.")

    def _column(self, column: pd.Series) -> np.ndarray | pd.Categorical:
        """Return a column in a type that patsy takes."""
        if column.isna().any():
            raise InputError(
                f"The column {column.name!r} is empty for sample "
                f"{listing(column.index[column.isna()].unique())}. Fill it in or drop those rows."
            )
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.cat.remove_unused_categories().array
        if column.dtype.kind in "fiub":
            return np.array(column.tolist())
        labels = column.astype(str)
        levels = pd.Series(labels.unique())
        if levels.str.strip().duplicated().any():
            twin = levels[levels.str.strip().duplicated()].iloc[0].strip()
            raise InputError(
                f"The level {twin!r} of {column.name!r} occurs with and without spaces."
            )
        bare = {column.name, f"Q({column.name!r})", f'Q("{column.name}")'}
        numbers = pd.to_numeric(labels.str.replace(",", "."), errors="coerce")
        if numbers.notna().mean() > 0.8 and any(factor.code in bare for factor in self._uses):
            words = listing(map(repr, labels[numbers.isna()].unique()))
            raise InputError(
                f"The column {column.name!r} holds numbers stored as text"
                f"{f', and {words}' if words else ''}. Convert it to numbers for a slope, "
                f"or write C({column.name}) for groups."
            )
        return labels.to_numpy(dtype=object)

    def _of(self, term: patsy.Term, gene: str | None) -> set[str]:
        return {name for factor in term.factors for name in self._uses[factor]} - {gene}

    def _nuisance(
        self, nuisance: Sequence[str], gene: str | None
    ) -> tuple[list[patsy.Term], set[str]]:
        """Return the terms and the columns that `nuisance` names, by either."""
        named: list[set[str]] = []
        for name in nuisance:
            if name in self.variables and name != gene:
                named.append({name})
                continue
            try:
                spelt = _parse(f"0 + {name}").rhs_termlist
            except InputError:
                spelt = []
            if not spelt or any(t not in self._terms or not self._of(t, gene) for t in spelt):
                known = [term.name() for term in self._terms if self._of(term, gene)]
                raise InputError(
                    f"The nuisance term {name!r} is not in the formula. {suggestion(name, known)}"
                )
            named += [self._of(term, gene) for term in spelt]
        alone = {name for used in named if len(used) == 1 for name in used}
        terms = [
            term
            for term in self._terms
            if (used := self._of(term, gene)) and (used in named or used <= alone)
        ]
        return terms, alone

    def _hold_fixed(
        self,
        info: patsy.DesignInfo,
        frame: pd.DataFrame,
        matrix: np.ndarray,
        held: list[patsy.Term],
        variables: list[str],
    ) -> np.ndarray:
        """Zero the nuisance terms, and average their interactions over the nuisance's values."""
        compared = matrix.copy()
        if any(self._of(term, None) & set(variables) for term in self._terms if term not in held):
            settings = frame[variables].value_counts(sort=False).sort_index()
            settings = settings[settings > 0]
            settings = settings.iloc[:: -(-len(settings) // _MOST_NUISANCE_SETTINGS)]
            compared[:] = 0
            for values, count in settings.items():
                fixed = frame.assign(**dict(zip(variables, values, strict=True)))
                compared += _build(info, fixed) * (count / settings.sum())
        for term in held:
            compared[:, info.term_slices[term]] = 0
        return compared


def _build(info: patsy.DesignInfo, frame: pd.DataFrame) -> np.ndarray:
    keep_nan = patsy.NAAction(NA_types=[])
    return np.asarray(patsy.build_design_matrices([info], frame, NA_action=keep_nan)[0])


def _parse(text: str) -> patsy.ModelDesc:
    try:
        return patsy.ModelDesc.from_formula(text)
    except patsy.PatsyError as error:
        raise InputError(f"Cannot read the formula {text!r}: {error.message}") from error


def _syntax(code: str) -> ast.expr:
    try:
        return ast.parse(code, mode="eval").body
    except SyntaxError:
        raise InputError(
            f"Cannot read the term {code!r}. Write a column name with spaces or signs as Q('name')."
        ) from None


def _is_loading(term: patsy.Term, sample: str) -> bool:
    """Tell whether `term` is ``(1 | sample)``, and refuse any other random term."""
    for factor in term.factors:
        tree = _syntax(factor.code)
        if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitOr):
            if len(term.factors) == 1 and ast.unparse(tree) in (
                f"1 | {sample}",
                f"1 | Q({sample!r})",
            ):
                return True
            raise InputError(
                f"({factor.code}) is a random term. {_BAR_ADVICE.format(sample=sample)}"
            )
    return False
