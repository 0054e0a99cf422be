import pytest
from passes.texts import assert_keeps, assert_rewrites, ops_after

from tensorweld.passes.recognise import recognise


def spread(name, number, shape):
    return f"""%{name}0 = literal value=f32({number}); %{name}1 = reshape %{name}0, shape=(1, 1)
               %{name} = broadcast %{name}1, shape={shape}"""


def layer_norm(count=6.0, variance_axes="(1,)"):
    return f"""fn(%x: f32[n, 6]) {{
        {spread("count", count, "(n, 1)")}; {spread("eps", 0.5, "(n, 1)")}
        %total = reduce_sum %x, axes=(1,); %mean = divide %total, %count; %means = broadcast %mean, shape=(n, 6)
        %centred = subtract %x, %means; %squares = multiply %centred, %centred
        %sum = reduce_sum %squares, axes={variance_axes}; %variance = divide %sum, %count
        %padded = add %eps, %variance; %root = sqrt %padded; %roots = broadcast %root, shape=(n, 6)
        %y = divide %centred, %roots; return %y }}"""


def test_layer_norm():
    after = "fn(%x: f32[n, 6]) { %eps = literal value=f32(0.5); %y = layer_norm %x, %eps, axes=(1,); return %y }"
    assert_rewrites(recognise, layer_norm(), after)


def test_a_sum_divided_by_another_count_is_no_mean():
    assert_keeps(recognise, layer_norm(count=5.0))


def gelu(root, product):
    return f"""fn(%x: f32[n, m]) {{
        {spread("root", root, "(n, m)")}; {spread("one", 1.0, "(n, m)")}; {spread("half", 0.5, "(n, m)")}
        %scaled = divide %x, %root; %erf = erf %scaled; %sum = add %one, %erf; {product}; return %y }}"""


@pytest.mark.parametrize(
    "product",
    [
        "%a = multiply %x, %sum; %y = multiply %a, %half",
        "%a = multiply %half, %x; %y = multiply %sum, %a",
        "%a = multiply %half, %sum; %y = multiply %x, %a",
    ],
)
def test_gelu_in_any_order(product):
    assert_rewrites(recognise, gelu(1.4142135, product), "fn(%x: f32[n, m]) { %y = gelu %x; return %y }")
    assert_keeps(recognise, gelu(1.4142, product))


def softmax(sum_axis):
    return f"""fn(%x: f32[n, m]) {{
        %peak = reduce_max %x, axes=(1,); %peaks = broadcast %peak, shape=(n, m); %shifted = subtract %x, %peaks
        %weights = exp %shifted; %total = reduce_sum %weights, axes=({sum_axis},)
        %totals = broadcast %total, shape=(n, m); %y = divide %weights, %totals; return %y }}"""


def test_softmax():
    assert_rewrites(recognise, softmax(1), "fn(%x: f32[n, m]) { %y = softmax %x, axes=(1,); return %y }")
    assert_keeps(recognise, softmax(0))


def attention(axis):
    return f"""fn(%q: f32[n, d], %k: f32[d, m], %v: f32[m, e], %mask: f32[n, m]) {{
        %product = matmul %q, %k; %capped = tanh %product; %scores = add %mask, %capped
        %weights = softmax %scores, axes=({axis},); %y = matmul %weights, %v; return %y }}"""


def test_attention_with_any_elementwise_scores():
    assert ops_after(recognise, attention(1)) == ["matmul", "tanh", "add", "attend"]
    assert_keeps(recognise, attention(0))
