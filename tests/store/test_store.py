import numpy as np

import ccvnn


def test_save_adds_and_replaces(tmp_path):
    ccvnn.save(tmp_path / "a", {"x": np.ones(2), "y": np.ones(3)})
    ccvnn.save(tmp_path / "a", {"y": np.zeros(1)})
    assert {k: v.tolist() for k, v in ccvnn.load(tmp_path / "a").items()} == {"x": [1, 1], "y": [0]}
