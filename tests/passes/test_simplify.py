import pytest
from passes.texts import assert_keeps, assert_rewrites, ops_after

from tensorweld.passes.simplify import simplify


def with_scalar(op, scalar, dtype="f32"):
    return f"""fn(%x: {dtype}[n]) {{
        %s = literal value={dtype}({scalar}); %r = reshape %s, shape=(1,); %b = broadcast %r, shape=(n,)
        %y = {op} %x, %b; return %y }}"""


@pytest.mark.parametrize(
    "body",
    [
        "%y = maximum %x, %x",
        "%a = negative %x; %y = negative %a",
        "%a = reshape %x, shape=(m*n,); %y = reshape %a, shape=(n, m)",
        "%a = transpose %x, order=(1, 0); %y = transpose %a, order=(1, 0)",
        "%y = slice %x, starts=(0, 0), steps=(1, 1), shape=(n, m)",
        "%a = cast %x, dtype=f64; %y = cast %a, dtype=f32",
    ],
)
def test_identities_vanish(body):
    assert_rewrites(simplify, f"fn(%x: f32[n, m]) {{ {body}; return %y }}", "fn(%x: f32[n, m]) { return %x }")


@pytest.mark.parametrize(
    "body",
    [
        "%y = subtract %x, %x",  # inf - inf is NaN.
        "%a = cast %x, dtype=f16; %y = cast %a, dtype=f32",
        "%a = cast %x, dtype=i64; %y = cast %a, dtype=f32",
        "%y = slice %x, starts=(n - 1, 0), steps=(-1, 1), shape=(n, m)",
    ],
)
def test_near_misses_stay(body):
    assert_keeps(simplify, f"fn(%x: f32[n, m]) {{ {body}; return %y }}")


def test_transposes_compose():
    assert_rewrites(
        simplify,
        "fn(%x: f32[a, b, c]) { %t = transpose %x, order=(1, 2, 0); %y = transpose %t, order=(0, 2, 1); return %y }",
        "fn(%x: f32[a, b, c]) { %y = transpose %x, order=(1, 0, 2); return %y }",
    )


def test_adding_zero_vanishes_only_for_integers():
    assert_rewrites(simplify, with_scalar("add", 0, "i32"), "fn(%x: i32[n]) { return %x }")
    assert_keeps(simplify, with_scalar("add", 0.0))  # It turns -0 into 0.


def test_only_an_exact_reciprocal_replaces_a_division():
    assert_rewrites(simplify, with_scalar("divide", 4.0), with_scalar("multiply", 0.25))
    assert_keeps(simplify, with_scalar("divide", 3.0))


def test_small_powers_become_products():
    assert_rewrites(simplify, with_scalar("power", 2.0), "fn(%x: f32[n]) { %y = multiply %x, %x; return %y }")
    assert_keeps(simplify, with_scalar("power", 2.5))


def test_small_constants_fold():
    assert_rewrites(
        simplify,
        "fn() { %c = constant data=i64[2](3, 4); %y = multiply %c, %c; return %y }",
        "fn() { %y = constant data=i64[2](9, 16); return %y }",
    )


def test_a_large_broadcast_is_not_made_a_constant():
    text = """fn() { %c = constant data=f32[1, 2](3.0, 4.0); %b = broadcast %c, shape=(100000, 2)
              %y = exp %b; return %y }"""
    assert ops_after(simplify, text) == ["constant", "broadcast", "exp"]


def test_only_an_unwind_that_can_happen_stays():
    def failing(condition):
        check = f'check condition={condition}, error="ShapeError", message=()'
        return f"unwind %x, condition={condition}, number=0; {check}"

    steps = [failing("n >= 2"), "%m = add %k, %k; define_size %m, symbol=m", failing("m >= 2"), failing("m >= 2")]
    text = f"fn(%x: f32[n], %k: i64[]) {{ {'; '.join(steps)}; return %x }}"
    assert ops_after(simplify, text) == ["check", "add", "define_size", "unwind", "check"]
