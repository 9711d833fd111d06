import pytest

from xsimgcl_tf.models import MODELS
from xsimgcl_tf.training.code_fingerprint import compute_code_fingerprint

SOURCE = """
from xsimgcl_tf.models import MODELS
import types
import numpy as np

SCALE, WEIGHTS, PRIOR, CONFIG = 2.0, [7], np.array([8]), types.SimpleNamespace(power=9)

class Clip:
    def __call__(self, loss):
        return min(loss, 100)

clip_loss = Clip()

def scale_loss(loss, offset=0.0):
    return clip_loss(SCALE * loss + offset + WEIGHTS[0] + PRIOR + CONFIG.power)

class Base(MODELS["mf"]):
    margin = 0.5

class Edited(Base):
    def loss_terms(self, views, batch):
        return {name: scale_loss(loss) for name, loss in super().loss_terms(views, batch).items()}
"""


def fingerprint_source(source):
    namespace = {"__name__": "my_models"}
    exec(source, namespace)
    return compute_code_fingerprint(namespace["Edited"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("scale_loss(loss) for", "-scale_loss(loss) for"),
        ("2.0", "3.0"),
        ("=0.0", "=1.0"),
        ("* loss", "/ loss"),
        ("0.5", "0.6"),
        *[(number, "1") for number in ("7", "8", "9", "100")],
    ],
)
def test_edit_of_the_class_or_of_what_it_uses_changes_the_fingerprint(old, new):
    assert fingerprint_source(SOURCE.replace(old, new)) != fingerprint_source(SOURCE)


def test_comments_and_unrelated_code_do_not_change_the_fingerprint():
    assert fingerprint_source(f"# A comment.\nunrelated = 1\n{SOURCE}") == fingerprint_source(SOURCE)


def test_models_of_the_package_have_no_fingerprint():
    assert compute_code_fingerprint(MODELS["xsimgcl"]) is None
