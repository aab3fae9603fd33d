import pytest


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file exactly as given, and return its path."""

    def write(content, name="a.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=[200, 2**20], ids=["small blocks", "one block"])
def block_size(request, monkeypatch):
    """Nothing may depend on where a block ends."""
    monkeypatch.setattr("fourfold.tables.sources.files._block_size", lambda wanted: request.param)
    monkeypatch.setattr("fourfold.tables.coalescing._MOST_BYTES", request.param)
