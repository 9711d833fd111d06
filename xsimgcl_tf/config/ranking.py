"""Settings that turn a trained model into ranked lists. Changing one needs no training."""

from typing import Annotated, Any, Self

import pydantic

from xsimgcl_tf.config.base import ValidatedSettings, declare_setting

MAX_K = 10_000


def _parse_weights(value: Any, info: pydantic.ValidationInfo) -> Any:
    if not isinstance(value, str):
        return value
    entries = [entry.split(":") for entry in value.split(",")]
    if any(len(entry) != 2 for entry in entries):
        raise ValueError(f"--{info.field_name} must be name:weight pairs, as in embedding:1,item_knn:2, not {value!r}.")
    return {name.strip(): weight for name, weight in entries}


FeatureWeights = Annotated[dict[str, float] | None, pydantic.BeforeValidator(_parse_weights)]


class RankingSettings(ValidatedSettings):
    """Without `scorer_weights`, a score is the embeddings' dot product plus the item-kNN score."""

    neighbour_weight: float = declare_setting(
        0.0, "Weight of the item-kNN score relative to the embeddings' dot product; 0 is off.", ge=0
    )
    length_smoothing: float = declare_setting(
        0.0,
        "In ranking, moves each item vector's norm this far to the usual norm for its degree; 0 is off.",
        ge=0,
        le=1,
    )
    degree_exponent: float = declare_setting(
        0.0, "In ranking, scales each item's vector by its number of users to this power.", ge=-2, le=2
    )
    scorer_weights: FeatureWeights = declare_setting(
        None, "Weights of the ranking features, as in embedding:1,item_knn:0.5. Other features have weight 0."
    )
    scorer_weights_including_seen: FeatureWeights = declare_setting(
        None, "The weights for requests that set include_seen. By default they are scorer_weights."
    )
    similarity_weights: FeatureWeights = declare_setting(
        None, "The weights for similar items, such as item_cosine:1 for the cosine of the vectors alone."
    )
    content_weights: FeatureWeights = declare_setting(
        None, "Weights of the features from --item_metadata. By default they are fitted; new_offset:0 turns them off."
    )
    min_buyers: int = declare_setting(
        5, "A query about items uses an item's co-purchases only if it has this many users; 1 is off.", ge=1
    )


class StoredRunOptions(ValidatedSettings):
    """The run to read, and what to change in it without training. The run's directory is not modified."""

    run_dir: str = declare_setting("", "The directory of a finished run.")
    item_metadata: str | None = declare_setting(None, "A newer catalogue, in place of the run's own.")
    item_metadata_column: str | None = declare_setting(None, "That catalogue's column of item ids.")
    item_metadata_table: str | None = declare_setting(None, "That catalogue's table, if it is in a database file.")
    encoding: str | None = declare_setting(None, "That catalogue's encoding, if it is not UTF-8.")
    min_buyers: int | None = declare_setting(None, "Another minimum of buyers for queries about items.", ge=1)

    @pydantic.model_validator(mode="after")
    def _require_run_directory(self) -> Self:
        if not self.run_dir:
            raise ValueError("Give the directory of a finished run as --run_dir.")
        return self
