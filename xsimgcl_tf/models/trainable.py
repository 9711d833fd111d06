"""The training step of every model, and the state that it updates."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from xsimgcl_tf.backend import compile_with_xla, tf
from xsimgcl_tf.backend_keras2 import keras
from xsimgcl_tf.config.settings import Settings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.models.batch import Batch
from xsimgcl_tf.models.batches import ENCODED_FIELD_COUNT, build_batch_dataset, count_steps_per_epoch
from xsimgcl_tf.models.initializers import build_initial_table, sample_random_table, transfer_weights
from xsimgcl_tf.models.layer_variables import record_variables, seed_keras
from xsimgcl_tf.models.sharding import ColumnSharding, substitute_gathered
from xsimgcl_tf.models.trained_model import TrainedModel
from xsimgcl_tf.ops.hashing import derive_key
from xsimgcl_tf.ops.negative_sampling import NegativeSampler

Views = dict[str, tf.Tensor]
Losses = dict[str, tf.Tensor]
Initializer = Callable[[np.random.Generator], np.ndarray]

# The step reads these settings from variables, so another value needs no recompilation.
LIVE_SETTINGS = ("seed", "learning_rate", "regularization", "contrast_weight", "noise_radius")


class TrainableModel(keras.Model, abc.ABC):
    """A Keras model whose step, from negative sampling to Adam, is one XLA program.

    Train it with `fit(model.build_batches(range(n)), epochs=n, steps_per_epoch=model.steps_per_epoch)`.

    Args:
        settings: The resolved settings.
        interactions: The training data.
        strategy: Shards the table's columns over this strategy's replicas.
        initial_model: See `reset_state`.
        initial_table: See `reset_state`.

    Attributes:
        table: `[user_count + item_count, embedding_size]`, layer 0, with the users first.
        regularization: The penalty's weight, as a variable.
        contrast_weight: λ, as a variable.
        noise_radius: ε, as a variable.

    Raises:
        InputError: The table is sharded and `create` makes Keras layers with variables.
    """

    def __init__(
        self,
        settings: Settings,
        interactions: Interactions,
        strategy: tf.distribute.Strategy | None = None,
        initial_model: TrainedModel | None = None,
        initial_table: np.ndarray | None = None,
    ) -> None:
        super().__init__(autocast=False)
        self._loss_means: dict[str, keras.metrics.Mean] = {}
        self.train_function: Any = None
        # Keras accepts the variables of a strategy only if they are created after this call. It also reads
        # `steps_per_execution` before every call, which on a GPU would wait for the previous step.
        with tf.device("CPU"):
            super().compile()
        # The type is Any because a model can add fields, and the fields that it uses are never None.
        self.settings: Any = settings
        self.interactions = interactions
        self.user_count, self.item_count = interactions.matrix.shape
        self.batch_size = min(settings.batch_size, len(interactions))
        self.steps_per_epoch = count_steps_per_epoch(len(interactions), self.batch_size)
        self.sharding = ColumnSharding(settings.embedding_size, strategy)
        self._named_weights: dict[str, tf.Variable] = {}
        self._initializers: dict[str, Initializer] = {}
        self._trainable_names: list[str] = []
        with self.sharding.enter_scope():
            self._create_variables()
        self._compiled_views = compile_with_xla(self._compute_views)
        self._compiled_step = compile_with_xla(self._run_step)
        self.reset_state(settings, initial_model, initial_table)

    @abc.abstractmethod
    def views(self, batch: Batch) -> Views:
        """Returns the embeddings that the loss reads, by name, each `[row_count, width]`."""

    @abc.abstractmethod
    def loss_terms(self, views: Views, batch: Batch) -> Losses:
        """Returns the weighted scalar terms of the loss, by name. Training minimizes their sum."""

    @abc.abstractmethod
    def embed(self) -> tf.Tensor:
        """Returns `[user_count + item_count, any width]`: the vectors whose dot products are the scores."""

    @abc.abstractmethod
    def create_encoder(self) -> None:
        """Creates the package's own layers, which have no training state. It runs before `create`."""

    def create(self) -> None:
        """Creates the model's other weights, with `weight`, `dense` or Keras layers."""

    def get_negative_count(self) -> int:
        """Returns the number of negative items to sample for each pair."""
        return 1

    def start_epoch(self, epoch: int) -> None:
        """Runs in Python before each epoch, counted from 1."""

    def end_step(self, batch: Batch) -> None:
        """Runs inside the compiled step, after the weights have been updated."""

    def weight(
        self, name: str, shape: tuple[int, ...], initializer: Initializer, trainable: bool = True
    ) -> tf.Variable:
        """Creates a float32 variable that is seeded and saved in checkpoints.

        Args:
            name: The variable's name in checkpoints.
            shape: Its shape.
            initializer: Maps a seeded NumPy generator to the initial value.
            trainable: Whether Adam updates it.

        Returns:
            The variable.
        """
        variable = tf.Variable(tf.zeros(shape), trainable=trainable, name=name)
        self._register_weight(name, variable, trainable)
        self._initializers[name] = initializer
        return variable

    def _register_weight(self, name: str, variable: tf.Variable, trainable: bool) -> None:
        self._named_weights[name] = variable
        if trainable:
            self._trainable_names.append(name)

    def _create_variables(self) -> None:
        self._sampler = NegativeSampler(self.interactions.matrix)
        self._seed = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.regularization = tf.Variable(0.0, trainable=False)
        self.contrast_weight = tf.Variable(0.0, trainable=False)
        self.noise_radius = tf.Variable(0.0, trainable=False)
        self.table = self.weight(
            "table",
            (self.user_count + self.item_count, self.sharding.shard_width),
            lambda rng: sample_random_table(self.interactions, self.settings.embedding_size, rng),
        )
        # PyTorch's ε, which the paper's results used. Keras's default is far too large for these gradients.
        self.optimizer = keras.optimizers.Adam(epsilon=1e-8, adaptive_epsilon=True, jit_compile=False)
        self.create_encoder()
        self._create_custom_variables()
        self.optimizer.build(self._get_trainable_weights())
        self._averages = [tf.Variable(weight, trainable=False) for weight in self._get_averaged_weights()]

    def _create_custom_variables(self) -> None:
        """Runs `create`, and registers the variables that it makes without `weight`, such as a Keras layer's."""
        with seed_keras(self.settings.seed), record_variables() as variables:
            self.create()
            if not type(self).create.__module__.startswith(f"{__package__}."):
                # A Keras layer creates its variables in its first call, which must precede the optimizer's slots.
                tf.function(self._call_layers, autograph=False).get_concrete_function()
        registered_ids = {id(variable) for variable in self._named_weights.values()}
        variables = [variable for variable in variables if id(variable) not in registered_ids]
        if variables and self.sharding.replica_count > 1:
            raise InputError(
                f"{type(self).__name__} creates Keras layers with variables, which cannot be sharded by columns. "
                "Pass --strategy=single."
            )
        self._layer_seed, self._initial_layer_values = self.settings.seed, {}
        for index, variable in enumerate(variables):
            self._register_weight(f"layer_variable{index}", variable, variable.trainable)
            self._initial_layer_values[f"layer_variable{index}"] = variable.numpy()

    def _call_layers(self) -> None:
        """Calls every method that can use a layer, on a batch of zeros."""
        encoded_batch = tf.zeros([ENCODED_FIELD_COUNT, self.batch_size], tf.int32)
        batch = self.decode_batch(encoded_batch, tf.range(self.sharding.shard_width))
        self.loss_terms(self.views(batch), batch)
        self.embed()

    def reset_state(
        self, settings: Settings, initial_model: TrainedModel | None = None, initial_table: np.ndarray | None = None
    ) -> None:
        """Reinitializes the weights, the optimizer and the step count, without recompiling.

        Args:
            settings: Of the settings that the step reads, only `LIVE_SETTINGS` may differ from the current ones.
            initial_model: Supplies the table's rows of the ids that it knows, and the other weights by name.
                New ids get their rows from `initial_table`, or random rows.
            initial_table: The result of `build_initial_table`, which is computed if both are None.

        Raises:
            InputError: The table of `initial_model` has another width.
        """
        self.settings = settings
        live = (self._seed, self.optimizer.learning_rate, self.regularization, self.contrast_weight, self.noise_radius)
        for name, variable in zip(LIVE_SETTINGS, live, strict=True):
            self.sharding.write_variable(variable, getattr(settings, name) or 0)
        if initial_table is None and initial_model is None and settings.init != "xavier":
            initial_table = build_initial_table(self.interactions, settings)
        if self._initial_layer_values and settings.seed != self._layer_seed:
            # Only a new layer draws new initial values.
            reseeded = type(self)(settings, self.interactions, initial_table=initial_table)
            self._layer_seed, self._initial_layer_values = settings.seed, reseeded._initial_layer_values
        rng = np.random.default_rng(settings.seed)
        for name, variable in self._named_weights.items():
            initializer = self._initializers.get(name)
            value = (
                self._initial_layer_values[name] if initializer is None else np.asarray(initializer(rng), np.float32)
            )
            if name == "table" and initial_table is not None:
                value = initial_table
            if initial_model is not None:
                value = transfer_weights(initial_model, self.interactions, name, value)
            self.sharding.write_variable(variable, value)
        for variable in (*self.optimizer.variables, *self._averages):
            for shard in self.sharding.get_local_shards(variable):
                shard.assign(tf.zeros_like(shard))

    def build_batches(self, epoch_range: range) -> tf.data.Dataset:
        """Returns the input of `fit` for the epochs in `epoch_range`, counted from 0."""
        settings = self.settings
        return build_batch_dataset(self.interactions, self.batch_size, settings.sampler, settings.seed, epoch_range)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Refuses an optimizer, a loss or any other argument, which the step would ignore.

        Raises:
            InputError: An argument is given.
        """
        if args or kwargs:
            raise InputError(
                f"{type(self).__name__}.compile takes no arguments: the model trains with its own loss and Adam in one "
                "XLA program. Set learning_rate in its settings and call fit. For another optimizer, assemble a Keras "
                "model from xsimgcl_tf.layers and xsimgcl_tf.losses."
            )

    def make_train_function(self, force: bool = False) -> Callable[[tf.data.Iterator], Losses]:
        """Returns the function that `fit` calls. Keras's own would split the batch, which each replica needs whole."""
        if self.train_function is None or force:
            self.train_function = tf.function(lambda iterator: self._train_steps(iterator), autograph=False)
        return self.train_function

    def _train_steps(self, iterator: tf.data.Iterator) -> Losses:
        """Runs `steps_per_execution` steps. The loop is outside XLA, so the host queues them without waiting."""

        def run_step(step_index: tf.Tensor) -> list[tf.Tensor]:
            self.train_step(next(iterator))
            return [step_index + 1]

        with tf.device("CPU"):
            step_count = tf.cast(self.steps_per_execution, tf.int32)
        tf.while_loop(lambda step_index: step_index < step_count, run_step, [0], parallel_iterations=1)
        return self._get_loss_means()

    def fit(self, *args: Any, callbacks: Any = None, **kwargs: Any) -> keras.callbacks.History:
        """Runs `keras.Model.fit`, and calls `start_epoch` before each epoch."""
        start_epoch = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: self.start_epoch(epoch + 1))
        return super().fit(*args, callbacks=[*(callbacks or []), start_epoch], **kwargs)

    def train_step(self, encoded_batch: tf.Tensor) -> Losses:
        """Trains on one element of `build_batches`. Returns the epoch's running mean of each term and of `loss`."""
        encoded_batch = tf.ensure_shape(encoded_batch, [ENCODED_FIELD_COUNT, self.batch_size])

        def run_replica_step(column_indices: tf.Tensor) -> Losses:
            gathered_views = None
            if self.sharding.replica_count > 1:
                # Collectives cannot run inside XLA, so the forward pass is a separate program.
                gathered_views = self.sharding.gather_columns(self._compiled_views(encoded_batch, column_indices))
            return self._compiled_step(encoded_batch, column_indices, gathered_views)

        for name, value in self.sharding.run_on_replicas(run_replica_step).items():
            if name not in self._loss_means:
                self._loss_means[name] = keras.metrics.Mean(name)
            self._loss_means[name].update_state(value)
        return self._get_loss_means()

    def _get_loss_means(self) -> Losses:
        return {name: mean.result() for name, mean in self._loss_means.items()}

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        """The means of the loss terms, which Keras resets before each epoch."""
        return list(self._loss_means.values())

    def decode_batch(self, encoded_batch: tf.Tensor, column_indices: tf.Tensor) -> Batch:
        """Returns one element of `build_batches` as a `Batch`, with the current step's negatives and random key."""
        user_indices, item_indices, valid_mask, pair_indices = tf.unstack(encoded_batch)
        key = derive_key(self._seed, self.optimizer.iterations)
        with tf.name_scope("sampling"):
            negative_indices, has_negative = self._sampler.sample_items(
                user_indices, self.get_negative_count(), derive_key(key, "negatives")
            )
        valid_mask = tf.cast(valid_mask, tf.float32)
        return Batch(
            users=user_indices,
            positive_items=item_indices + self.user_count,
            negative_items=negative_indices + self.user_count,
            valid_mask=valid_mask,
            ranking_mask=valid_mask * tf.cast(has_negative, tf.float32),
            pair_indices=pair_indices,
            key=key,
            column_indices=column_indices,
        )

    def derive_epoch_key(self) -> tf.Tensor:
        """Returns a uint32 scalar random key that is constant within an epoch."""
        return derive_key(self._seed, "epoch", self.optimizer.iterations // self.steps_per_epoch)

    def _compute_views(self, encoded_batch: tf.Tensor, column_indices: tf.Tensor) -> Views:
        return self.views(self.decode_batch(encoded_batch, column_indices))

    def _run_step(self, encoded_batch: tf.Tensor, column_indices: tf.Tensor, gathered_views: Views | None) -> Losses:
        batch, weights = self.decode_batch(encoded_batch, column_indices), self._get_trainable_weights()
        with tf.GradientTape() as tape:
            views = self.views(batch)
            if gathered_views is not None:
                views = {name: substitute_gathered(views[name], gathered_views[name], column_indices) for name in views}
            terms = self.loss_terms(views, batch)
            loss = tf.add_n(list(terms.values()))
        gradients = tape.gradient(loss, weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        with tf.name_scope("optimizer"):
            # `apply_gradients` would sum the gradients over the replicas, which hold different columns.
            for gradient, weight in zip(gradients, weights, strict=True):
                self.optimizer.update_step(tf.convert_to_tensor(gradient), weight)
            step_count = tf.cast(self.optimizer.iterations.assign_add(1), tf.float32)
            window_size = max(self.settings.averaging * self.steps_per_epoch, 1.0)
            for average, weight in zip(self._averages, self._get_averaged_weights(), strict=True):
                average.assign_add((weight - average) / tf.minimum(step_count, window_size))
        self.end_step(batch)
        return {"loss": loss, **terms}

    def _get_trainable_weights(self) -> list[tf.Variable]:
        return [self._named_weights[name] for name in self._trainable_names]

    def _get_averaged_weights(self) -> list[tf.Variable]:
        return self._get_trainable_weights() if self.settings.averaging else []

    @contextlib.contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Makes the weights hold their moving averages in this context, if the run averages and has taken a step."""
        has_averages = bool(self._averages and self.sharding.read_variable(self.optimizer.iterations))
        pairs = list(zip(self._averages, self._get_averaged_weights(), strict=True)) if has_averages else []

        def swap_values() -> None:
            for pair in pairs:
                for average, weight in zip(*map(self.sharding.get_local_shards, pair), strict=True):
                    average_value = average.read_value()
                    average.assign(weight)
                    weight.assign(average_value)

        swap_values()
        try:
            yield
        finally:
            swap_values()

    def read_weights(self) -> dict[str, np.ndarray]:
        """Returns the complete trainable weights and the Keras layers' variables, by name."""
        names = dict.fromkeys([*self._trainable_names, *self._initial_layer_values])
        return {name: self.sharding.read_variable(self._named_weights[name]) for name in names}

    def get_state(self) -> dict[str, np.ndarray]:
        """Returns the weights, optimizer slots, averages and step count, complete for any number of replicas."""
        return {name: self.sharding.read_variable(variable) for name, variable in self._get_state_variables().items()}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Restores the weights, optimizer slots, averages and step count from the result of `get_state`."""
        for name, variable in self._get_state_variables().items():
            self.sharding.write_variable(variable, state[name])

    def _get_state_variables(self) -> dict[str, tf.Variable]:
        step_count, *slots = self.optimizer.variables
        slot_names = [f"{name}.{slot}" for name in self._trainable_names for slot in ("momentum", "velocity")]
        averages = {
            f"{name}.average": value for name, value in zip(self._trainable_names, self._averages, strict=False)
        }
        return {"steps": step_count, **self._named_weights, **dict(zip(slot_names, slots, strict=True)), **averages}
