import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# On the tests' small data, compiling takes longer than running.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true")
if not os.environ.get("XSIMGCL_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

import pytest
from hypothesis import settings

from tests.support import make_clustered_split

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def clustered_split():
    """Made-up training and test pairs with five clusters of users and items."""
    return make_clustered_split()


@pytest.fixture(scope="session")
def fitted_recommender(clustered_split, tmp_path_factory):
    """XSimGCL after a short run on `clustered_split`, with its run directory. Tests must not change either."""
    from xsimgcl_tf import Recommender

    train, test = clustered_split
    output_directory = tmp_path_factory.mktemp("fitted") / "run"
    return Recommender(layers=2, epochs=30).fit(train, test=test, output_dir=output_directory, progress=False)
