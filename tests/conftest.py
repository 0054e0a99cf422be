import os

# Every test's program is verified after every pass.
os.environ.setdefault("TENSORWELD_VERIFY", "1")
