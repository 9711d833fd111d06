import pytest

from tests.support import make_clustered_split
from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.settings import RunOptions
from xsimgcl_tf.data.datasets import Dataset
from xsimgcl_tf.training.distribution import WorkerGroup
from xsimgcl_tf.training.execution import execute_job
from xsimgcl_tf.training.plan import plan_job

_SETTINGS = {"layers": 1, "embedding_size": 8, "batch_size": 64, "max_epochs": 5, "learning_rate": 0.02}


@pytest.fixture(scope="session")
def run_small_job():
    """Runs a job on made-up data."""
    train, test = make_clustered_split()
    default_dataset = Dataset("made-up", train.merge(test))

    def run_job(directory=None, dataset=default_dataset, callbacks=(), model_cache=None, **settings):
        plan = plan_job(dataset, _SETTINGS | settings, DataSettings())
        options = RunOptions(output_dir=directory, progress=False)
        return execute_job(plan, options, WorkerGroup(), callbacks, model_cache)

    return run_job
