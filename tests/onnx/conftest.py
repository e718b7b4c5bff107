import runpy
from pathlib import Path

import pytest
from onnx_tools import Secret

# pymoose comes from this checkout, as for the tests of the package.
runpy.run_path(str(Path(__file__).resolve().parents[1] / "python/conftest.py"))


def pytest_configure(config):
    config.addinivalue_line("markers", "download: needs a pretrained model from Hugging Face")


@pytest.fixture
def secret(moose, tmp_path):
    return Secret(moose, tmp_path)
