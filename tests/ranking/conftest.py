import pytest

from tests.ranking.factories import make_ranker
from xsimgcl_tf.ranking.client import StaticRankerClient


@pytest.fixture(scope="session")
def ranker():
    return make_ranker()


@pytest.fixture(scope="session")
def client(ranker):
    return StaticRankerClient(ranker)
