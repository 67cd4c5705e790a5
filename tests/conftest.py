import signal
from pathlib import Path

import pytest
from hypothesis import settings

import ccvnn
from ccvnn.compiler import pipeline
from ccvnn.compiler.verify import verify as verify_program
from ccvnn.primitives.verifier import verify

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, which the tests' processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def verified_graphs():
    """Every graph that a test compiles is verified, both as it was traced and when simplified."""
    finalize = pipeline.finalize

    def verifying(graph, *args):
        verify(graph)
        verify(final := finalize(graph, *args))
        return final

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "finalize", verifying)
        yield


@pytest.fixture(autouse=True, scope="session")
def verified_programs():
    """So is every program, once its memory is planned."""
    plan_memory = pipeline.plan_memory

    def verifying(program):
        verify_program(planned := plan_memory(program))
        return planned

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "plan_memory", verifying)
        yield


@pytest.fixture(params=[1, 3], ids=lambda n: f"{n} threads")
def threads(request):
    before = ccvnn.get_num_threads()
    ccvnn.set_num_threads(request.param)
    yield request.param
    ccvnn.set_num_threads(before)


@pytest.fixture(scope="session")
def fixtures():
    """Files written by ccv, which are kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "fixtures"
    if not folder.is_dir():
        pytest.skip("there is no ../shared/fixtures")
    return folder
