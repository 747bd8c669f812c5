"""Amplification efficiencies, as users state them and from standard curves."""

from refmix.errors import InputError

_FACTORS = (1.4, 2.35)


def amplification_factor(value: float | str) -> float:
    """Return the factor by which one cycle multiplies the product; 2 is perfect doubling.

    Parameters
    ----------
    value
        A factor (1.95), a percentage (95 or "95%"), a fraction (0.95), or the slope of a
        standard curve (-3.45). Their plausible ranges do not overlap.

    Raises
    ------
    InputError
        If no reading of `value` gives a factor between 1.4 and 2.35.
    """
    text = str(value).strip().replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = float("nan")
    readings = [1 + number / 100]
    if not text.endswith("%"):
        readings += [number, 1 + number] + ([10 ** (-1 / number)] if number < -1 else [])
    for factor in readings:
        if _FACTORS[0] <= factor <= _FACTORS[1]:
            return factor
    raise InputError(
        f"{value!r} is not a plausible efficiency. Give a factor such as 1.95, a percentage "
        "such as 95%, or the slope of a standard curve such as -3.45."
    )
