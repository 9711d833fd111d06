"""What the report reads, and how its results table is laid out."""

from pathlib import Path
from typing import Self

import pydantic

from xsimgcl_tf.config.base import declare_setting
from xsimgcl_tf.config.selector import BaselineSettings, ModelSelector


class ReportSettings(BaselineSettings):
    """The flags of `xsimgcl_tf.report`."""

    runs: tuple[str, ...] = declare_setting(
        ("runs",), "Directories to search for runs and benchmarks, separated by commas."
    )
    output: str = declare_setting("report.html", "The page. Figures and tables also go to NAME_files/ beside it.")
    models: tuple[str, ...] | None = declare_setting(
        None,
        "The rows of the results table, in order and separated by commas, such as "
        "'lightgcn,xsimgcl recipe=fast as Ours'. By default every model and setting has a row.",
    )
    metrics: tuple[str, ...] = declare_setting(
        ("recall", "ndcg"), "The columns of the results table, such as recall@20, or recall for every k."
    )
    item_metadata: str | None = declare_setting(
        None, "A catalogue that names the items of the sample recommendations. By default, the run's own."
    )
    user_scores: bool = declare_setting(False, "Also write each test user's scores in each run, with ids, as CSV.")

    @pydantic.model_validator(mode="after")
    def _check_output_and_models(self) -> Self:
        if Path(self.output).suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"--output must end in .html, not {self.output!r}.")
        self.get_model_selectors()
        return self

    def get_model_selectors(self) -> list[ModelSelector]:
        return [ModelSelector.parse(text) for text in self.models or ()]
