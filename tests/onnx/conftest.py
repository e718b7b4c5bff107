import pytest
from onnx_tools import Secret


def pytest_configure(config):
    config.addinivalue_line("markers", "download: needs a pretrained model from Hugging Face")


@pytest.fixture
def secret(moose, tmp_path):
    return Secret(moose, tmp_path)
