"""Builds Keras models, and reuses compiled ones where only their variables would differ."""

import contextlib
import gc
import json
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.config.search_ranges import requires_retraining
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.models.base import Model
from xsimgcl_tf.models.initializers import build_initial_table
from xsimgcl_tf.models.registry import MODELS
from xsimgcl_tf.models.trainable import LIVE_SETTINGS
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.storage import Arrays
from xsimgcl_tf.threads import get_thread_count
from xsimgcl_tf.training.plan import JobPlan

_UNCOMPILED_SETTINGS = {
    *("seed", "split_seed", "test_share", "epochs", "max_epochs", "max_steps", "patience", "top_k"),
    *("scored_users", "init", "tune", "tuning_width", "refit", "warm_start", "replace_events"),
    *RankingSettings.model_fields,
}
# Models up to these sizes take less memory than their compiled programs.
_MAX_SHARED_PAIR_COUNT, _MAX_SHARED_TABLE_SIZE = 500_000, 2**21


class ModelCache:
    """Keeps the `capacity` most recently used models. With 0, a model is freed as soon as its phase has ended."""

    def __init__(self, capacity: int = 0) -> None:
        self._capacity = capacity
        self._models: dict[object, Model] = {}
        self._compilations: dict[object, Future[Model]] = {}
        self._spectral_table: tuple[object, np.ndarray] | None = None

    def get_model(
        self,
        model_class: type[Model],
        settings: Settings,
        interactions: Interactions,
        strategy: tf.distribute.Strategy,
        initial_model: TrainedModel | None,
        state: Arrays,
    ) -> Model:
        """Returns a model that starts from the checkpoint `state`, else from `initial_model`, else from its seed."""
        data_key = interactions.events.compute_fingerprint() if self._capacity else None
        initial_table = state.get("table")
        if initial_table is None and initial_model is None and self._capacity and settings.init == "spectral":
            initial_table = self._get_spectral_table(settings, interactions, data_key)
        key = (model_class, _describe_compiled_settings(settings), data_key, strategy)
        model = self._compilations.pop(key).result() if key in self._compilations else self._models.pop(key, None)
        while self._models and len(self._models) >= self._capacity:
            del self._models[next(iter(self._models))]
        if model is not None:
            model.reset_state(settings, initial_model, initial_table)
        else:
            gc.collect()  # A Keras model holds reference cycles, and the next one needs its memory.
            model = model_class(settings, interactions, strategy, initial_model, initial_table)
        if state:
            model.set_state(state)
        if self._capacity:
            self._models[key] = model
        return model

    @contextlib.contextmanager
    def compile_ahead(
        self, model_class: type[Model], settings: Settings, datasets: Sequence[Interactions]
    ) -> Iterator[None]:
        """Compiles a single-device model for each of `datasets` on another thread, for `get_model` in this context.

        Compiling takes one core and, on small data, longer than training. So the later phases' models are compiled
        while the first phase runs.
        """
        strategy, executor = tf.distribute.get_strategy(), ThreadPoolExecutor(1)
        try:
            for interactions in datasets:
                data_key = interactions.events.compute_fingerprint()
                key = (model_class, _describe_compiled_settings(settings), data_key, strategy)
                if key not in self._models and key not in self._compilations:
                    model = model_class(settings.replace_fields(init="xavier"), interactions)
                    self._compilations[key] = executor.submit(_run_first_step, model)
            yield
        finally:
            executor.shutdown(cancel_futures=True)
            self._compilations.clear()

    def _get_spectral_table(self, settings: Settings, interactions: Interactions, data_key: str | None) -> np.ndarray:
        key = (data_key, settings.embedding_size, settings.seed)
        if self._spectral_table is None or self._spectral_table[0] != key:
            self._spectral_table = key, build_initial_table(interactions, settings)
        return self._spectral_table[1]


_shared_cache, _shared_cache_lock = ModelCache(capacity=9), threading.Lock()


@contextlib.contextmanager
def acquire_model_cache(plan: JobPlan, may_compile_ahead: bool) -> Iterator[ModelCache]:
    """Yields the cache for a job. `may_compile_ahead` is false if another thread would disturb a profile or a strategy.

    TensorFlow never frees a compiled program, so a process that fits again and again stays the same size only if it
    reuses its models. Small jobs therefore share one cache, unless another thread is using it or the model is a user's.
    """
    interactions, is_built_in = plan.split.full, plan.settings.model in MODELS
    table_size = sum(interactions.matrix.shape) * plan.settings.embedding_size
    is_small = len(interactions) <= _MAX_SHARED_PAIR_COUNT and table_size <= _MAX_SHARED_TABLE_SIZE
    if is_built_in and is_small and _shared_cache_lock.acquire(blocking=False):
        # A later phase's model is known in advance unless tuning may change it.
        is_useful = may_compile_ahead and get_thread_count() > 1 and not requires_retraining(plan.settings.tune)
        later_datasets = plan.split.list_training_sets()[1:] if is_useful else []
        try:
            with _shared_cache.compile_ahead(plan.model_class, plan.settings, later_datasets):
                yield _shared_cache
        finally:
            _shared_cache_lock.release()
    else:
        yield ModelCache(capacity=int(requires_retraining(plan.settings.tune)))


def _run_first_step(model: Model) -> Model:
    model.fit(model.build_batches(range(1)), steps_per_epoch=1, verbose=0)
    model.to_trained_model()
    return model


def _describe_compiled_settings(settings: Settings) -> str:
    # The step reads `LIVE_SETTINGS` from variables, but a model may leave out a term whose weight is zero.
    values = settings.model_dump() | {name: bool(getattr(settings, name)) for name in LIVE_SETTINGS}
    return json.dumps({name: value for name, value in values.items() if name not in _UNCOMPILED_SETTINGS})
