"""Settings for every test: no telemetry, one BLAS thread, seeded property tests, and a cache of the run's own."""

import os
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, settings

from edgec.codegen import link
from tests.support.disassembly import allowed_words, code_words, has_disassembler

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def stated_features_cover_every_library():
    """Holds each library that a test links in this process to its stated features, with LLVM's disassembler."""
    words, binary = defaultdict(set), link.Binary

    def noted(*fields, **named):
        made = binary(*fields, **named)
        words[made.features].update(*(code_words(file.content) for file in made.objects))
        return made

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(link, "Binary", noted)
        yield
    for features, used in words.items() if has_disassembler() else ():
        assert not [hex(word) for word in used - allowed_words(used, features)], f"beyond {sorted(features)}"
