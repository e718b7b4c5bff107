import pytest
from onnx_tools import Secret


@pytest.fixture
def secret(moose, tmp_path):
    return Secret(moose, tmp_path)
