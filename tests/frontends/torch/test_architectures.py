import os
import subprocess
import sys
from pathlib import Path

import pytest

EXPORTERS = Path(sys.prefix, "exporters")
MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]


@pytest.mark.parametrize("size", ["tiny", pytest.param("pretrained", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.lengthy
def test_it_matches_eager_mode(name, size):
    if not EXPORTERS.is_dir():
        pytest.skip("needs the transformers that `make test` installs")
    command = [sys.executable, Path(__file__).with_name("architectures.py"), name, size]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(EXPORTERS)}, check=True, timeout=1200)
