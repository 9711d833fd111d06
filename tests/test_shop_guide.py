"""The commands and code of the shop guide run as they are written, on a made-up shop."""

import csv
import re
import runpy
import shlex
import signal
import sys

import numpy as np
import pandas as pd
from absl.testing import flagsaver

from tests.support import ROOT, make_timed_events
from xsimgcl_tf import Recommender, command


def write_shop_files(directory):
    users, items, timestamps = make_timed_events()
    item_ids = pd.Series(items).replace({"i0": "85123A", "i5": "22423", "i1": "POST", "i2": "M"})
    orders = pd.DataFrame(
        {
            "StockCode": item_ids,
            "Description": "Name of " + item_ids,
            "Quantity": 1,
            "InvoiceDate": pd.to_datetime(timestamps, unit="s"),
            "CustomerID": pd.Series(users).replace({"u0": "17850", "u1": "13047"}),
        }
    )
    days_left = (timestamps.max() - timestamps) // 86_400
    for name, rows in (("orders", days_left > 1), ("yesterday", days_left == 1), ("today", days_left == 0)):
        orders[rows].to_csv(directory / f"{name}.csv", index=False)
    stock = orders[["StockCode", "Description"]].drop_duplicates()
    stock.assign(stock=np.arange(len(stock)) % 4).to_csv(directory / "stock.csv", index=False)
    (directory / "never.txt").write_text("POST\nM\n")


def run_in_process(command_line, monkeypatch):
    """Runs `python -m MODULE FLAGS` without starting TensorFlow again. A failure raises `SystemExit`."""
    _, _, module, *flags = shlex.split(command_line)
    with flagsaver.flagsaver(), monkeypatch.context() as patch:
        patch.setattr(sys, "argv", [module, *flags])
        patch.setattr(signal, "signal", lambda *_: None)
        patch.delitem(sys.modules, module, raising=False)
        for name, value in {"_fields": {}, "_settings_classes": [], "_configure_streams": lambda: None}.items():
            patch.setattr(command, name, value)
        runpy.run_module(module, run_name="__main__", alter_sys=True)


def test_the_shop_guide(tmp_path, monkeypatch, capsys):
    write_shop_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {}
    text = (ROOT / "docs/guides/shop.md").read_text(encoding="utf-8")
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, flags=re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for command_line in re.split(r"\n|&&", block.replace("\\\n", "").strip()):
            run_in_process(command_line, monkeypatch)

    explained = [row for row in csv.reader(capsys.readouterr().out.splitlines()) if row[:1] == ["17850"]]
    assert len(explained) == 3 and all(row[5] == f"Name of {row[2]}" and row[6] for row in explained)
    email, orders = pd.read_csv("email.csv", dtype=str), pd.read_csv("orders.csv", dtype=str)
    assert email.groupby("user_id").size().tolist() == [6] * 200
    assert set(email["item_id"]) <= set(pd.read_csv("stock.csv").query("stock > 0")["StockCode"]) - {"POST", "M"}
    bought = set(zip(orders["CustomerID"], orders["StockCode"], strict=True))
    assert not bought & set(zip(email["user_id"], email["item_id"], strict=True))
    assert bought & set(pd.read_parquet("reorder.parquet")[["user_id", "item_id"]].itertuples(index=False))
    assert names["lists"]["item_id"].numpy().astype(str).tolist() == [names["frame"]["item_id"].tolist()]
    assert sorted(path.name for path in (tmp_path / "models/public").iterdir()) == ["1", "2"]
    assert Recommender.load("runs/night-1").recommend(["13047", "17850"]).known.tolist() == [False, True]
