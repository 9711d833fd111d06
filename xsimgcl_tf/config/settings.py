"""Everything that decides a training run's result, apart from its data."""

from typing import Annotated, Any, Literal, Self

import pydantic

from xsimgcl_tf.config.base import ValidatedSettings, declare_setting
from xsimgcl_tf.config.model import ModelSettings
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.config.search_ranges import TUNABLE_SETTINGS, requires_retraining

_SEED_BOUNDS = {"ge": 0, "lt": 2**32}
_ListLength = Annotated[int, pydantic.Field(ge=1, le=10_000)]


class TrainingSettings(ValidatedSettings):
    """The settings that apply to every model."""

    model: str = declare_setting("xsimgcl", "A model's name, or package.module:Class for one of your own.")
    recipe: Literal["paper", "fast", "best"] = declare_setting(
        "paper", "A set of defaults: paper for named data sets and for the baselines, fast for XSimGCL on other data."
    )
    seed: int = declare_setting(0, "Seeds the initial weights, the batches and the noise.", **_SEED_BOUNDS)
    split_seed: int = declare_setting(0, "Seeds the choice of held-out pairs.", **_SEED_BOUNDS)
    test_share: float | None = declare_setting(
        None,
        "Share of the data held out for the test when it has no test split: 0.1 in a split by date, otherwise 0.2. "
        "0 skips the test.",
        ge=0,
        le=0.9,
    )
    epochs: int | None = declare_setting(None, "Train this many epochs. By default validation picks the number.", ge=1)
    max_epochs: int | None = declare_setting(None, "The maximum number of epochs that validation may pick.", ge=1)
    max_steps: int | None = declare_setting(None, "End each phase after this many steps, for a quick check.", ge=1)
    patience: int | None = declare_setting(
        None, "Stop after this many epochs without a better validation score. By default the wait adapts.", ge=1
    )
    top_k: tuple[_ListLength, ...] = declare_setting(
        (10, 20), "List lengths to score. 20 is always among them, and picks the epoch."
    )
    scored_users: int | None = declare_setting(
        None, "Validate and test on at most this many evenly spaced users. 0 scores all users.", ge=0
    )
    embedding_size: int = declare_setting(64, "Width of the embeddings, d.", ge=1, le=4096)
    batch_size: int = declare_setting(2048, "Pairs in a step.", ge=1)
    learning_rate: float = declare_setting(1e-3, "Adam's step size.", gt=0)
    regularization: float = declare_setting(1e-4, "Weight of the penalty on the embeddings' size.", ge=0)
    init: Literal["xavier", "spectral"] = declare_setting(
        "xavier", "Start from random values, or from the graph's leading singular vectors."
    )
    averaging: float = declare_setting(
        0.0, "Rank with a moving average of the weights over about this many epochs; 0 is off.", ge=0
    )
    tune: tuple[str, ...] | None = declare_setting(
        None, f"Settings that validation chooses, starting from their values: none, or {', '.join(TUNABLE_SETTINGS)}."
    )
    tuning_width: int | None = declare_setting(
        None, "Tune on embeddings of at most this width, which is quicker. One more trial has the full width.", ge=1
    )
    refit: Literal["restart", "continue"] | None = declare_setting(
        None,
        "How held-out data is added to the model: by training from the start, or by continuing from the weights so "
        "far. The default is restart if the data has its own test split, otherwise continue.",
    )
    warm_start: str | None = declare_setting(
        None, "Start from the finished run in this directory, and add the events of --dataset to that run's."
    )
    replace_events: bool | None = declare_setting(
        None, "With --warm_start, train on --dataset alone and drop the earlier run's events."
    )

    @pydantic.field_validator("top_k")
    @classmethod
    def _include_main_k(cls, top_k: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted({20, *top_k}))

    @pydantic.field_validator("tune")
    @classmethod
    def _order_tuned_settings(cls, tune: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in set(tune or ()) - {"none", *TUNABLE_SETTINGS}:
            raise ValueError(f"--tune must be none or among {', '.join(TUNABLE_SETTINGS)}, not {name!r}.")
        return tuple(name for name in TUNABLE_SETTINGS if name in (tune or ())) or None

    @pydantic.model_validator(mode="after")
    def _check_combinations(self) -> Self:
        for name in ("max_epochs", "patience", "tune"):
            if self.epochs is not None and getattr(self, name) is not None:
                raise ValueError(f"--{name} has no effect when --epochs fixes the number of epochs. Drop one of them.")
        if self.replace_events and self.warm_start is None:
            raise ValueError("--replace_events has no effect without --warm_start. Drop it.")
        return self

    def get_tuning_width(self) -> int | None:
        """Returns `tuning_width` if tuning uses it, which needs several trials and a width that is free to change."""
        is_width_free = self.warm_start is None and "embedding_size" not in (self.tune or ())
        is_narrower = (self.tuning_width or self.embedding_size) < self.embedding_size
        return self.tuning_width if requires_retraining(self.tune) and is_width_free and is_narrower else None


class Settings(RankingSettings, TrainingSettings, ModelSettings):
    """A run's settings. `resolve_settings` fills them from the model, the data set's preset and the recipe.

    Settings that a user's model declares are extra attributes, which `resolve_settings` validates.
    """

    model_config = pydantic.ConfigDict(extra="allow")

    def __getattr__(self, name: str) -> Any:
        """Returns a setting that a user's model declares. Defining it here tells type checkers that any may exist."""
        return super().__getattr__(name)  # type: ignore[misc]


class RunOptions(ValidatedSettings):
    """Where and how a run is executed. None of these changes its result."""

    output_dir: str | None = declare_setting(None, "The run directory. By default, a new one under runs/.")
    profile: bool = declare_setting(False, "Write a trace of a few steps for TensorBoard's profile tab.")
    strategy: Literal["single", "mirrored", "multi_worker"] = declare_setting(
        "single", "Split the embeddings' columns over this host's devices, or over the hosts in TF_CONFIG."
    )
    progress: bool = declare_setting(True, "Show a progress bar.")
    check_memory: bool = declare_setting(True, "Refuse a job whose estimated memory is more than is available.")
