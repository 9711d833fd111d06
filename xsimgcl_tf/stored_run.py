"""Opens a finished run for the commands that query or export it."""

import logging
from pathlib import Path
from typing import Any

from xsimgcl_tf.config.data import DataSettings
from xsimgcl_tf.config.ranking import StoredRunOptions
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.data.readers.sources import select_applicable_options
from xsimgcl_tf.ranking.client import RankerClient, StaticRankerClient
from xsimgcl_tf.training.run_directory import RunDirectory

_logger = logging.getLogger(__name__)


def load_client(options: StoredRunOptions) -> RankerClient:
    """Returns a client of the run's ranker, with the catalogue and the `min_buyers` of `options`, if it has them."""
    client = StaticRankerClient(RunDirectory(Path(options.run_dir)).read_ranker())
    if options.item_metadata is None and options.min_buyers is None:
        return client
    return client.derive_client(**options.model_dump(exclude={"run_dir"}, exclude_none=True))


def read_later_events(run_directory: str, path: str, **overrides: Any) -> Interactions:
    """Reads the log at `path` with the flags that read the run's own log, or with `overrides` of them."""
    source_flags = RunDirectory(Path(run_directory)).read_identity().source
    settings = DataSettings(**source_flags | overrides).replace_fields(k_core=None, split=None, test_start_date=None)
    if settings.row_filter is not None and "row_filter" not in overrides:
        _logger.info("%s is read with the run's own --row_filter=%s.", path, settings.row_filter)
    return Interactions.of(path, **select_applicable_options(settings, path))
