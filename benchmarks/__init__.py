"""Times tensorweld against other compilers and runtimes. Needs Linux; see `python -m benchmarks --help`.

To add a row, list it in `suites.py`. If it is a new computation, also write it in its contestants' `programs/`.
"""
