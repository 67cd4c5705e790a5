import sqlite3
from contextlib import closing

import pytest

from ccvnn.store import codecs


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


@pytest.fixture
def connection():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield connection


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(codecs, "_by_name", dict(codecs._by_name))
    monkeypatch.setattr(codecs, "_by_identifier", dict(codecs._by_identifier))
