import pytest

import ccvnn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def exported(path):
    """Send a function through a bundle."""

    def through_a_file(function, *specs):
        ccvnn.export(path, {"f": (function, specs)})
        return ccvnn.Bundle(path)["f"]

    return through_a_file
