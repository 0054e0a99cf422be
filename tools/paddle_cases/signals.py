"""Fourier transforms and frames."""

import paddle
from paddle import fft, signal

from paddle_cases import complexes, floats, function, integers

REAL, COMPLEX = floats("n", 4, 5), complexes("n", 4, 5)


CASES = [
    function("fft.fft", lambda z: [fft.fft(z), fft.fft(z, 6, 1, "ortho"), fft.fft2(z, norm="forward")], COMPLEX),
    function("fft.fft, dynamic", lambda z: [fft.fft(z), fft.rfft(paddle.real(z))], complexes("n", "m")),
    function("fft.fft, real", lambda x: [fft.fft(x), fft.ifft2(x)], REAL),
    function("fft.ifft", lambda z: [fft.ifft(z), fft.ifftn(z, axes=[2, 1], norm="forward")], COMPLEX),
    function("fft.rfft", lambda x: [fft.rfft(x), fft.rfftn(x, axes=[2, 1], norm="ortho"), fft.ihfft(x, axis=1)], REAL),
    function("fft.irfft", lambda z: [fft.irfft(z), fft.irfft(z, 7, 1, "ortho"), fft.irfft2(z), fft.hfft2(z)], COMPLEX),
    function("fft.fftshift", lambda x: [fft.fftshift(x), fft.ifftshift(x, 1)], floats("n", "m")),
    function(
        "signal.frame",
        lambda x: [
            signal.frame(x, 4, 3),
            signal.frame(x, 2, 1, 0),
            signal.frame(x[0], 3, 2, 0),
            signal.frame(x[0], 3, 2),
        ],
        integers("n", "h"),
    ),
    function(
        "signal.overlap_add",
        lambda x: [signal.overlap_add(x, 2), signal.overlap_add(x, 3, 0), signal.overlap_add(x[0], 1, 0)],
        floats("n", "k", "m"),
    ),
    function(
        "signal.stft",
        lambda x: [
            signal.stft(x, 8, 3, center=False),
            signal.stft(x, 4, center=False, normalized=True, onesided=False),
        ],
        floats("n", "h"),
    ),
    function("signal.stft, centred", lambda x: signal.stft(x, 8, 2, win_length=6), floats(2, 12)),
    function(
        "signal.istft",
        lambda z: signal.istft(z, 8, 2),
        complexes(2, 5, 4),
        formats="pir",
    ),
    function(
        "_C_ops.stft",
        lambda x, window: [paddle._C_ops.stft(x, window, 8, 3, each, True) for each in (True, False)],
        floats(2, 20),
        floats(8),
        formats="pir",
    ),
]
