import shutil
from types import SimpleNamespace

import pytest

from tests.support import list_id_pairs, make_clustered_split
from xsimgcl_tf.config.sweep import SweepDefinition, SweepOptions, SweepSettings
from xsimgcl_tf.studies.sweeps import run_sweep

SPECIAL_TEXT = "=<b>$\\x_"
CUSTOM_MODEL = "tests.studies.custom_model:ScaledMF"


@pytest.fixture(scope="session")
def finished_sweep(tmp_path_factory):
    """Two shards of a sweep over three learning rates, of which the second diverges. Tests change only a copy."""
    root = tmp_path_factory.mktemp("sweep")
    data_path, catalog_path = root / f"{SPECIAL_TEXT}.csv", root / "items.csv"
    pairs = list_id_pairs(make_clustered_split()[0])
    data_path.write_text("user,item\n" + "".join(f"{SPECIAL_TEXT}{user},{item}\n" for user, item in pairs))
    catalog_path.write_text("item,name\n" + "".join(f"i{index},{SPECIAL_TEXT} mug {index}\n" for index in range(200)))
    fixed_values = {"dataset": str(data_path), "item_metadata": str(catalog_path), "model": CUSTOM_MODEL}
    fixed_values |= {"max_epochs": 10, "embedding_size": 8, "loss_scale": "2"}

    def run(output_directory, changes=None, grid="learning_rate=1e-6,1e30,0.1", **sweep_flags):
        settings = SweepSettings(**{"seeds": 2} | sweep_flags)
        definition = SweepDefinition.from_flags(fixed_values | (changes or {}), [grid], [], settings)
        return run_sweep(definition, SweepOptions(output_dir=output_directory, progress=False))

    shard_rows = run(root / "runs", shard_count=2, shard_index=1)
    shard_times = {path: path.stat().st_mtime_ns for path in root.rglob("metrics.json")}
    rows = run(root / "runs")
    return SimpleNamespace(
        directory=root / "runs", run=run, rows=rows, shard_rows=shard_rows, shard_times=shard_times, flags=fixed_values
    )


@pytest.fixture
def sweep_copy(finished_sweep, tmp_path):
    return shutil.copytree(finished_sweep.directory, tmp_path / "runs")
