"""Times our training step and a baseline's in alternation, and prints the ratios.

    python tools/compare.py --dataset=data/yelp2018 --layers=3 -- python baseline.py data/yelp2018

The baseline's last line of output is a JSON object; each number in it is the milliseconds of one kind of step. Other
flags before the `--` go to `xsimgcl_tf.benchmark`.
"""

import argparse
import collections
import json
import statistics
import subprocess
import sys
import tempfile


def measure_own_step_ms(flags: list[str]) -> float:
    """Returns the median step time of one run of the benchmark with `flags`."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "xsimgcl_tf.benchmark", *flags, f"--output_dir={directory}", "--json"]
        return run_json_command(command)["rows"][0]["step_ms"]


def measure_baseline_step_ms(command: list[str]) -> dict[str, float]:
    """Returns the numbers that `command` prints, by name."""
    return {name: value for name, value in run_json_command(command).items() if isinstance(value, int | float)}


def run_json_command(command: list[str]) -> dict:
    """Runs `command`, and parses the last line of its output as JSON."""
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--model", default="xsimgcl")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3, help="the number of runs of each side")
    separator_index = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, flags = parser.parse_known_args(sys.argv[1:separator_index])
    if not (baseline_command := sys.argv[separator_index + 1 :]):
        parser.error("give the baseline's command after --")
    flags = ["--noevaluate", *flags, f"--datasets={options.dataset}", f"--models={options.model}"]
    flags.append(f"--steps={options.steps}")
    step_ms_by_name = collections.defaultdict(list)
    for _ in range(options.rounds):
        for name, step_ms in (
            {"ours": measure_own_step_ms(flags)} | measure_baseline_step_ms(baseline_command)
        ).items():
            step_ms_by_name[name].append(step_ms)
    own_median = statistics.median(step_ms_by_name["ours"])
    for name, values in step_ms_by_name.items():
        median = statistics.median(values)
        print(f"{name:>10} {median:9.1f} ms ({min(values):.1f} to {max(values):.1f}) {median / own_median:6.2f}x")


if __name__ == "__main__":
    main()
