"""Symbolic integers: tensor sizes, and the index expressions inside kernels.

A size is a Python int or a `Sym`: a polynomial, with integer coefficients, over atoms. An atom is a
symbol or a call of floordiv, mod, min, max or broadcast. Constructors simplify to a canonical form, using
what can be proved from the symbols' bounds. With a loop variable `j` below `n`,

    (i*n + j) // n  is  i          (i*n + j) % n  is  j          min(n // 2, n)  is  n // 2

`==` tells whether two sizes are the same expression. Whether their *values* are equal has three answers;
see `conditions.py`. Divisors are taken to be non-zero: whoever divides by a size checks that first.
"""

from __future__ import annotations

import math
import operator
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from tensorweld.ir import limits
from tensorweld.ir.interning import Interned, by_fields
from tensorweld.support.memo import cached_property

Size: TypeAlias = "int | Sym"
Monomial: TypeAlias = "tuple[Atom, ...]"
Term: TypeAlias = "tuple[Monomial, int]"
Interval: TypeAlias = tuple[float, float]
FunctionName: TypeAlias = Literal["floordiv", "mod", "min", "max", "broadcast"]

_INFIX = {"floordiv": "//", "mod": "%"}
_ON_INTEGERS: dict[FunctionName, Callable[..., int]] = {
    "floordiv": lambda dividend, divisor: divisor and dividend // divisor,
    "mod": lambda dividend, divisor: divisor and dividend % divisor,
    "min": min,
    "max": max,
    "broadcast": lambda *sizes: next((size for size in sizes if size != 1), 1),
}
_PROOF_DEPTH = 8
_PROOF_BREADTH = 2
_SAMPLE_SPANS = (3, 1021, 7, 61, 13, 251)  # How widely the symbols range at each sample point.


class Sym(metaclass=Interned):
    """A size that is not a constant."""

    __reduce__ = by_fields

    @property
    def terms(self) -> tuple[Term, ...]:
        raise NotImplementedError

    @cached_property
    def free(self) -> frozenset[Any]:
        """Everything that the value depends on: symbols and, in kernels, locals and buffers."""
        raise NotImplementedError

    @cached_property
    def interval(self) -> Interval:
        raise NotImplementedError

    @cached_property
    def digest(self) -> int:
        """A hash that is the same in every process, for a canonical order."""
        raise NotImplementedError

    @cached_property
    def factors(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial))

    def __repr__(self) -> str:
        return str(self)

    def __bool__(self) -> bool:
        raise TypeError(f"the symbolic size {self} is neither true nor false")

    def __add__(self, other: Size) -> Size:
        return _sum(self, other)

    def __mul__(self, other: Size) -> Size:
        return _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return divide(self, other)[0]

    def __rfloordiv__(self, other: Size) -> Size:
        return divide(other, self)[0]

    def __mod__(self, other: Size) -> Size:
        return divide(self, other)[1]

    def __rmod__(self, other: Size) -> Size:
        return divide(other, self)[1]


class Atom(Sym):
    """A factor of a polynomial's terms."""

    @property
    def terms(self) -> tuple[Term, ...]:
        return (((self,), 1),)

    @cached_property
    def order(self) -> tuple[int, str, int]:
        return (1, "", self.digest)

    def symbolic_bounds(self) -> tuple[tuple[Size, ...], tuple[Size, ...]]:
        """Sizes that this atom is never below, and sizes that it is never above."""
        return (), ()


@dataclass(frozen=True, eq=False, repr=False)
class Symbol(Atom):
    """A named integer. Make one with `symbol` or `loop_variable`."""

    name: str
    lower: int | None
    extent: Size | None

    def __str__(self) -> str:
        return self.name

    @cached_property
    def free(self) -> frozenset[Any]:
        return frozenset([self])

    @cached_property
    def interval(self) -> Interval:
        upper = math.inf if self.extent is None else max(interval(self.extent)[1] - 1, 0)
        return (-math.inf if self.lower is None else self.lower), upper

    @cached_property
    def digest(self) -> int:
        return zlib.crc32(self.name.encode())

    @cached_property
    def order(self) -> tuple[int, str, int]:
        return (0, self.name, 0)

    def symbolic_bounds(self) -> tuple[tuple[Size, ...], tuple[Size, ...]]:
        return (() if self.lower is None else (self.lower,)), (() if self.extent is None else (self.extent - 1,))


def symbol(name: str, lower: int | None = 0) -> Symbol:
    return Symbol(name, lower, None)


def loop_variable(name: str, extent: Size) -> Symbol:
    """A symbol in `range(extent)`."""
    return Symbol(name, 0, extent)


@dataclass(frozen=True, eq=False, repr=False)
class SizeFunction(Atom):
    function: FunctionName
    arguments: tuple[Size, ...]

    def __str__(self) -> str:
        if self.function in _INFIX:
            dividend, divisor = (_parenthesised(argument) for argument in self.arguments)
            return f"{dividend}{_INFIX[self.function]}{divisor}"
        return f"{self.function}({', '.join(map(str, self.arguments))})"

    @cached_property
    def free(self) -> frozenset[Any]:
        return free(*self.arguments)

    @cached_property
    def digest(self) -> int:
        return hash((zlib.crc32(self.function.encode()), *map(_digest, self.arguments)))

    @cached_property
    def interval(self) -> Interval:
        lows, highs = zip(*map(interval, self.arguments))
        if self.function in ("min", "max"):
            pick = min if self.function == "min" else max
            return pick(lows), pick(highs)
        if self.function == "broadcast":
            return min(lows), max(highs)
        if lows[1] < 0:
            return -math.inf, math.inf
        if self.function == "mod":
            return 0, max(min(highs[1] - 1, highs[0] if lows[0] >= 0 else math.inf), 0)
        divisors = (max(lows[1], 1), max(highs[1], 1))
        return min(_floor(lows[0], d) for d in divisors), max(_floor(highs[0], d) for d in divisors)

    def symbolic_bounds(self) -> tuple[tuple[Size, ...], tuple[Size, ...]]:
        if self.function == "min":
            return (), self.arguments
        if self.function == "max":
            return self.arguments, ()
        if self.function == "mod" and interval(self.arguments[1])[0] >= 0:
            dividend, divisor = self.arguments
            return (0,), (divisor - 1, *([dividend] if interval(dividend)[0] >= 0 else []))
        return (), ()


@dataclass(frozen=True, eq=False, repr=False)
class Polynomial(Sym):
    sorted_terms: tuple[Term, ...]

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.sorted_terms

    def __str__(self) -> str:
        text = ""
        for monomial, factor in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            is_alone = len(monomial) == 1 and (factor == 1 or (factor == -1 and bool(text)))
            factors = [str(atom) if is_alone else _parenthesised(atom) for atom in monomial]
            if abs(factor) != 1 or not monomial:
                factors.insert(0, str(abs(factor)))
            sign = ("-" if factor < 0 else "") if not text else (" - " if factor < 0 else " + ")
            text += sign + "*".join(factors)
        return text

    @cached_property
    def free(self) -> frozenset[Any]:
        return free(*factors_of(self))

    @cached_property
    def digest(self) -> int:
        return hash(tuple((_digest(factor), *map(_digest, atoms)) for atoms, factor in self.terms))

    @cached_property
    def interval(self) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, factor in self.terms:
            ends: list[float] = [factor]
            for atom in monomial:
                ends = [a * b if a and b else 0 for a in (min(ends), max(ends)) for b in atom.interval]
            low, high = low + min(ends), high + max(ends)
        return low, high


def _parenthesised(size: Size) -> str:
    is_infix = isinstance(size, Polynomial) or (isinstance(size, SizeFunction) and size.function in _INFIX)
    return f"({size})" if is_infix else str(size)


def _floor(dividend: float, divisor: float) -> float:
    return dividend if math.isinf(dividend) else -(dividend < 0) if math.isinf(divisor) else dividend // divisor


def _digest(size: Size) -> int:
    return size.digest if isinstance(size, Sym) else 2 * size  # Python hashes -1 like -2.


def _sorted(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=lambda atom: atom.order))


@lru_cache(maxsize=8192, typed=True)
def _sum(left: Size, right: Size) -> Size:
    return _from_terms([*terms(left), *terms(right)])


@lru_cache(maxsize=8192, typed=True)
def _product(left: Size, right: Size) -> Size:
    limits.SIZE_TERMS.enforce(len(terms(left)) * len(terms(right)))
    limits.SIZE_DEGREE.enforce(sum(len(atoms) for size in (left, right) for atoms, _ in terms(size)[:1]))
    return _from_terms(
        (_sorted(left_atoms + right_atoms), left_factor * right_factor)
        for left_atoms, left_factor in terms(left)
        for right_atoms, right_factor in terms(right)
    )


def _from_terms(unsorted: Iterable[Term]) -> Size:
    factors: dict[Monomial, int] = {}
    for monomial, factor in unsorted:
        factors[monomial] = factors.get(monomial, 0) + factor
    kept = [term for term in factors.items() if term[1]]
    if not kept:
        return 0
    if len(kept) == 1:
        monomial, factor = kept[0]
        if not monomial:
            return factor
        if len(monomial) == 1 and factor == 1:
            return monomial[0]
    # Graded lexicographic order, leading term first, as long division needs it.
    kept.sort(key=lambda term: (-len(term[0]), [atom.order for atom in term[0]]))
    return Polynomial(tuple(kept))


# Taking sizes apart


def terms(size: Size) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Sym) else (((), operator.index(size)),) if size else ()


def factors_of(size: Size) -> list[Atom]:
    """The atoms of the polynomial itself, without those nested in calls."""
    return list(size.factors) if isinstance(size, Sym) else []


def atoms_in(*sizes: Size) -> Iterator[Atom]:
    """Every distinct atom, nested ones included."""
    pending = [atom for size in sizes for atom in factors_of(size)]
    seen = set()
    while pending:
        atom = pending.pop()
        if atom not in seen:
            seen.add(atom)
            yield atom
            if isinstance(atom, SizeFunction):
                pending += [inner for argument in atom.arguments for inner in factors_of(argument)]


def free(*sizes: Size) -> frozenset[Any]:
    return frozenset().union(*[size.free for size in sizes if isinstance(size, Sym)])


def interval(size: Size) -> Interval:
    return size.interval if isinstance(size, Sym) else (size, size)


def split(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`(a, b)` such that the size is `a*atom + b`, and no term of `b` has the atom as a factor."""
    with_atom = []
    for monomial, factor in terms(size):
        if atom in monomial:
            position = monomial.index(atom)
            with_atom.append((monomial[:position] + monomial[position + 1 :], factor))
    return _from_terms(with_atom), _from_terms(term for term in terms(size) if atom not in term[0])


@lru_cache(maxsize=8192)
def stride(size: Size, variable: Symbol) -> Size | None:
    """How much the size grows per step of the variable, or None if that is not steady."""
    slope, rest = split(size, variable)
    return None if variable in free(slope, rest) else slope


def total(sizes: Iterable[Size]) -> Size:
    """`sum`, without the partial sums, which would take quadratic time."""
    return _from_terms(term for size in sizes for term in terms(size))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = size if result == 1 else result * size
    return result


@lru_cache(maxsize=8192)
def _with_factors(size: Sym, factors: tuple[Size, ...]) -> Size:
    if factors == size.factors:
        return size
    new = dict(zip(size.factors, factors))
    return _from_terms(term for atoms, by in size.terms for term in terms(product(new[each] for each in atoms) * by))


def _are_numbers(sizes: Iterable[Size]) -> bool:
    return not any(isinstance(size, Sym) for size in sizes)


def _value_with(size: Sym, factors: tuple[Any, ...]) -> Size:
    values = dict(zip(size.factors, factors))
    return sum([math.prod([values[atom] for atom in monomial], start=factor) for monomial, factor in size.terms])


def rebuild(size: Size, replace: Callable[[Atom], Size | None], memo: dict[Any, Any]) -> Size:
    """Replaces the atoms for which `replace` has an answer, and simplifies again."""
    if not isinstance(size, Sym):
        return size
    if size not in memo:
        result: Size | None
        if not isinstance(size, Atom):
            factors = tuple([rebuild(atom, replace, memo) for atom in size.factors])
            # Each new size of a call comes this way, and would only fill the caches.
            result = _value_with(size, factors) if _are_numbers(factors) else _with_factors(size, factors)
        elif (result := replace(size)) is None and isinstance(size, SizeFunction):
            arguments = tuple([rebuild(inner, replace, memo) for inner in size.arguments])
            functions = _ON_INTEGERS if _are_numbers(arguments) else FUNCTIONS
            result = size if arguments == size.arguments else functions[size.function](*arguments)
        memo[size] = size if result is None else result
    return memo[size]  # type: ignore[no-any-return]


def substitute(size: Size, replacements: Mapping[Any, Size]) -> Size:
    if not isinstance(size, Sym) or replacements.keys().isdisjoint(size.free):
        return size
    return rebuild(size, replacements.get, {})


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    result = substitute(size, values)
    assert not isinstance(result, Sym), f"{result} has no value yet"
    return result


# Proofs


@lru_cache(maxsize=8192)
def is_nonnegative(size: Size, depth: int = _PROOF_DEPTH) -> bool:
    """True only with a proof. Replaces one atom after another by the bound that is worst for the claim."""
    low, high = interval(size)
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0
    # Searching in vain takes exponential time, and most false claims fail at one of a few points.
    if any((_sample(size, span) or 0) < 0 for span in _SAMPLE_SPANS):
        return False
    # Atoms that are bounded by others go first, since their bounds may cancel against those others.
    bounded = [atom for atom in factors_of(size) if not isinstance(atom, Symbol) or atom.extent is not None]
    attempts = (_worst_cases(size, atom) for atom in sorted(bounded, key=lambda atom: -len(atom.free)))
    for alternatives in [attempt for attempt in attempts if attempt][:_PROOF_BREADTH]:
        if any(all(is_nonnegative(case, depth - 1) for case in cases) for cases in alternatives):
            return True
    return False


@lru_cache(maxsize=8192)
def _sample(size: Size, span: int) -> int | None:
    """The value at one fixed point within the symbols' bounds, or None if it has no value there."""
    if isinstance(size, Symbol):
        if size.extent is not None:
            extent = _sample(size.extent, span) or 0
            return size.digest // span % extent if extent > 0 else None
        return (-span // 2 if size.lower is None else size.lower) + size.digest % span
    if isinstance(size, SizeFunction):
        values = [value for argument in size.arguments if (value := _sample(argument, span)) is not None]
        is_undefined = len(values) < len(size.arguments) or (size.function in _INFIX and values[1] == 0)
        return None if is_undefined else _ON_INTEGERS[size.function](*values)
    if isinstance(size, Atom):
        return None
    total = 0
    for monomial, term in terms(size):
        for atom in monomial:
            if (value := _sample(atom, span)) is None:
                return None
            term *= value
        total += term
    return total


def _worst_cases(size: Size, atom: Atom) -> list[list[Size]]:
    """Ways to prove `size >= 0` without the atom. Each is a list of sizes that must all be non-negative."""
    slope, rest = split(size, atom)
    low, high = interval(slope)
    rises, falls = low >= 0, high <= 0
    lower_bounds, upper_bounds = atom.symbolic_bounds()
    ways = [[slope * bound + rest] for bound in (lower_bounds if rises else upper_bounds if falls else ())]
    if not isinstance(atom, SizeFunction) or ways:
        return ways
    if atom.function in ("min", "max", "broadcast"):
        return [[slope * argument + rest for argument in atom.arguments]]
    dividend, divisor = atom.arguments
    if atom.function == "floordiv" and interval(divisor)[0] >= 0 and (rises or falls):
        # The size is an integer, so it is enough that `divisor * size > -divisor`.
        scaled_quotient = dividend - (divisor - 1) if rises else dividend
        return [[slope * scaled_quotient + rest * divisor + divisor - 1]]
    return []


def is_within(size: Size, extent: Size) -> bool:
    # Splitting loops ends only if this holds, and the search for a proof may give up on a long extent.
    if isinstance(size, Symbol) and size.extent == extent:
        return True
    return is_nonnegative(size) and is_nonnegative(extent - 1 - size)


# Division


def _divide_term(term: Term, divisor: Term) -> Term | None:
    remaining = Counter(term[0])
    remaining.subtract(divisor[0])
    if term[1] % divisor[1] or any(count < 0 for count in remaining.values()):
        return None
    return _sorted(remaining.elements()), term[1] // divisor[1]


def _long_division(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """`(q, r)` with `dividend = q*divisor + r`, where the divisor's leading term divides no term of `r`."""
    leading = terms(divisor)[0]
    quotient: Size = 0
    while multiples := [found for term in terms(dividend) if (found := _divide_term(term, leading))]:
        step = _from_terms(multiples)
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient, dividend


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, if the division is exact term by term."""
    if divisor == 0:
        return None
    quotient, remainder = _long_division(dividend, divisor)
    return quotient if remainder == 0 else None


@lru_cache(maxsize=8192)
def divide(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Python's `divmod`."""
    if divisor == 0:
        return 0, 0
    if isinstance(divisor, int) and isinstance(dividend, int):
        return divmod(dividend, divisor)
    if isinstance(divisor, int) and divisor < 0:
        quotient, remainder = divide(-dividend, -divisor)
        return quotient, -remainder
    if is_within(dividend, divisor):
        return 0, dividend
    whole, rest = _long_division(dividend, divisor)
    if isinstance(divisor, int):
        carried = dict(terms(rest)).get((), 0) // divisor
        whole, rest = whole + carried, rest - carried * divisor
    if rest == 0 or is_within(rest, divisor):
        return whole, rest
    if is_nonnegative(divisor):
        for factor, cofactor in _shared_factors(rest, divisor):
            high, low = _long_division(rest, factor)
            if low == 0 or is_within(low, factor):
                quotient, remainder = divide(high, cofactor)
                return whole + quotient, remainder * factor + low
        if isinstance(rest, SizeFunction) and rest.function == "floordiv" and is_nonnegative(rest.arguments[1]):
            return whole + rest.arguments[0] // (rest.arguments[1] * divisor), SizeFunction("mod", (rest, divisor))
        inner = rest - (shift := dict(terms(rest)).get((), 0))
        if (
            isinstance(inner, SizeFunction)
            and inner.function == "floordiv"
            and isinstance(first := inner.arguments[1], int)
        ):
            # So that a size which is halved again and again stays one division.
            return whole + (inner.arguments[0] + shift * first) // (first * divisor), SizeFunction(
                "mod", (rest, divisor)
            )
        is_remainder = isinstance(rest, SizeFunction) and rest.function == "mod"
        if isinstance(rest, SizeFunction) and is_remainder and exact_quotient(rest.arguments[1], divisor) is not None:
            return whole + SizeFunction("floordiv", (rest, divisor)), rest.arguments[0] % divisor
    return whole + SizeFunction("floordiv", (rest, divisor)), SizeFunction("mod", (rest, divisor))


def _shared_factors(dividend: Size, divisor: Size) -> Iterator[tuple[Size, Size]]:
    """Ways to write a one-term divisor as a factor of one of the dividend's terms times a cofactor."""
    if len(terms(divisor)) == 1:
        divisor_atoms, divisor_factor = terms(divisor)[0]
        for atoms, factor in terms(dividend):
            shared_atoms = _sorted((Counter(atoms) & Counter(divisor_atoms)).elements())
            shared = _from_terms([(shared_atoms, math.gcd(factor, divisor_factor))])
            if shared not in (1, divisor) and is_nonnegative(shared):
                yield shared, _long_division(divisor, shared)[0]


def ceil_div(dividend: Size, divisor: Size) -> Size:
    """For a positive divisor."""
    return (dividend + divisor - 1) // divisor


@lru_cache(maxsize=8192)
def recombine(size: Size) -> Size:
    """Undoes a split into digits: `(x//n)*n + x%n` becomes `x`."""

    def digit_count(candidate: Size) -> int:
        return sum(isinstance(atom, SizeFunction) for atom in factors_of(candidate))

    for atom in factors_of(size):
        if isinstance(atom, SizeFunction) and atom.function == "mod":
            dividend, divisor = atom.arguments
            slope, rest = split(size, atom)
            candidate = slope * (dividend - dividend // divisor * divisor) + rest
            if digit_count(candidate) < digit_count(size):
                return recombine(candidate)
    return size


# Minimum, maximum and broadcast


def _opened(function: FunctionName, size: Size) -> Iterable[Size]:
    """The arguments, if the size is a call of this function. A constant added to an extreme moves inside."""
    shift = 0 if function == "broadcast" else dict(terms(size)).get((), 0)
    call = size - shift
    return (
        [each + shift for each in call.arguments]
        if isinstance(call, SizeFunction) and call.function == function
        else [size]
    )


def _flattened(function: FunctionName, sizes: Iterable[Size]) -> list[Size]:
    distinct = dict.fromkeys(argument for size in sizes for argument in _opened(function, size))
    return sorted(distinct, key=lambda size: (isinstance(size, int), _digest(size)))


@lru_cache(maxsize=8192)
def _extreme(function: FunctionName, sign: int, sizes: tuple[Size, ...]) -> Size:
    kept: list[Size] = []
    for size in _flattened(function, sizes):
        if not any(is_nonnegative((other - size) * sign) for other in kept):
            kept = [other for other in kept if not is_nonnegative((size - other) * sign)] + [size]
    return kept[0] if len(kept) == 1 else SizeFunction(function, tuple(kept))


def minimum(*sizes: Size) -> Size:
    return _extreme("min", -1, sizes)


def maximum(*sizes: Size) -> Size:
    return _extreme("max", 1, sizes)


def unclamped(size: Size) -> Size:
    """The size without `min` and `max`, if they provably cancel, as in `min(n, 1) + max(n - 1, 0)`."""

    def when_large(atom: Atom) -> Size | None:
        if not isinstance(atom, SizeFunction) or atom.function not in ("min", "max"):
            return None
        large = dict.fromkeys(atom.free, 1 << 30)
        pick = min if atom.function == "min" else max
        return rebuild(pick(atom.arguments, key=lambda each: evaluate(each, large)), when_large, {})

    plain = rebuild(size, when_large, {})
    return plain if is_nonnegative(size - plain) and is_nonnegative(plain - size) else size


def broadcast(*sizes: Size) -> Size:
    """The size that these broadcast to, given that they do: any of them that is not 1."""
    candidates = [size for size in _flattened("broadcast", sizes) if size != 1]
    if len(candidates) > 1 and isinstance(candidates[-1], Sym):
        return SizeFunction("broadcast", tuple(candidates))
    return candidates[-1] if candidates else 1


FUNCTIONS: dict[FunctionName, Callable[..., Size]] = {
    "floordiv": lambda dividend, divisor: divide(dividend, divisor)[0],
    "mod": lambda dividend, divisor: divide(dividend, divisor)[1],
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def forget_results() -> None:
    """Empties the caches of this module, and so lets go of the sizes in them."""
    for each in (_sum, _product, stride, _with_factors, is_nonnegative, _sample, divide, recombine, _extreme):
        each.cache_clear()
