"""`np.fft` against itself, at lengths that reach each radix and each algorithm."""

import numpy as np
import pytest
from frontends.numpy.test_linalg import noise
from numpy import fft

import tensorweld as tw


def assert_close(got, wanted):
    for mine, theirs in zip(got, wanted, strict=True):
        bound = 8 * np.finfo(theirs.dtype).eps * np.max(abs(theirs), initial=0)
        np.testing.assert_allclose(mine, theirs, 0, bound, strict=True)


def transforms(z):
    return (
        fft.fft(z),
        fft.ifft(z, axis=0),
        fft.rfft(z.real),
        fft.irfft(z, 2 * z.shape[1] - 1),
        fft.hfft(z, 2 * z.shape[1]),
    )


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_one_program_serves_all_lengths(dtype):
    compiled = tw.jit(transforms)
    shapes = [(11, length) for length in (*range(1, 18), 120, 127, 131, 1024, 2310)]
    for shape in (*shapes, (1, 254), (1, 4099), (3, 15625), (1, 1 << 16), (131, 9), (4100, 9)):
        z = noise(*shape, dtype=dtype)
        assert_close(compiled(z), transforms(z))
    assert compiled.compile_count == 1


CALLS = """
    fft.fft(x, 7, 0, "ortho"), fft.ifft(x, 3, norm="forward"), fft.ihfft(x), fft.fft(x > 0), fft.fft(x[:0])
    fft.fft2(x), fft.ifft2(x, (2, 9)), fft.fftn(x, (-1, 4), (2, 0)), fft.ifftn(x), fft.fftn(x, axes=(1, 1))
    fft.rfft2(x), fft.rfftn(x, (3, 3), (2, 0)), fft.irfftn(x), fft.irfft2(x * 1j, (4, 5)), fft.fft(x.astype(np.float32))
    fft.fftshift(x), fft.ifftshift(x, 2), fft.fftfreq(x.shape[2], 0.1), fft.rfftfreq(len(x), x[0, 0, 0])
""".strip().splitlines()


@pytest.mark.parametrize("calls", CALLS, ids=lambda calls: calls.split("(")[0].strip())
def test_options(calls):
    function, x = eval(f"lambda x: ({calls})"), noise(3, 4, 5)
    assert_close(tw.jit(function, device="reference")(x), function(x))


@pytest.mark.parametrize(
    "call", ["fft(x[:0])", "fft(x, 0)", "fft(x, axis=1)", "fft(x, norm='no')", "rfft(x * 1j)", "irfft(x[:1])"]
)
def test_errors_are_of_numpys_kind(call):
    function = eval(f"lambda x: fft.{call}")
    with pytest.raises((ValueError, IndexError, TypeError)) as expected:
        function(np.ones(4))
    with pytest.raises(expected.type) as found:
        tw.jit(function, device="reference")(np.ones(4))
    assert isinstance(found.value, tw.TensorweldError)


def test_a_real_signals_spectrum_is_exactly_symmetric_on_any_threads():
    for x in map(noise, (60, 20000, 20011)):
        one, three = (tw.jit(lambda x: fft.fft(x), threads=count)(x) for count in (1, 3))
        assert one.tobytes() == three.tobytes()
        assert one[0].imag == 0 and np.array_equal(one[1:], one[:0:-1].conj())


def test_a_gpu_convolves_a_long_prime_length():
    z = noise(521, dtype=complex)
    assert_close([tw.jit(lambda z: fft.fft(z), device="cuda-sim")(z)], [fft.fft(z)])
