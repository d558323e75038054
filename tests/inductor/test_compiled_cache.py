"""Inductor's cache on disk."""

import torch


def test_a_damaged_cache_is_mended(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    x = torch.arange(64.0).npu()
    # A fresh cache; then its code cut short; then its graphs too.
    for damaged in ("*.py", "*", None):
        torch.compiler.reset()
        assert torch.compile(lambda x: x * 2 + 1)(x).tolist() == list(range(1, 129, 2))
        torch._inductor.codecache.PyCodeCache.cache_clear()
        files = [path for path in tmp_path.rglob(damaged or "*") if path.is_file()]
        assert files
        for path in files:
            path.write_bytes(path.read_bytes()[:-300])
