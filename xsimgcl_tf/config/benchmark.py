"""What the benchmark measures."""

from xsimgcl_tf.config.base import ValidatedSettings, declare_setting


class BenchmarkSettings(ValidatedSettings):
    """The flags of `xsimgcl_tf.benchmark`, beside the data and training settings."""

    datasets: tuple[str, ...] = declare_setting(
        ("demo",), "What --dataset of the main command takes, separated by commas."
    )
    models: tuple[str, ...] = declare_setting(
        ("lightgcn", "sgl-ed", "simgcl", "xsimgcl"), "The models to time. They get two layers by default, as in Fig. 6."
    )
    steps: int | None = declare_setting(
        None, "Time this many steps after warm-up. By default each model trains until it converges.", ge=1
    )
    evaluate: bool = declare_setting(True, "Also time one evaluation, whose cost grows with users times items.")
    resume: bool = declare_setting(
        False, "Keep the rows in --output_dir that were measured on this machine with these flags, and add the rest."
    )
    output_dir: str = declare_setting("runs/benchmark", "The directory for timing.json, timing.csv and the figure.")
