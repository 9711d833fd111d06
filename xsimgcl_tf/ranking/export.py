"""Writes a ranker as a SavedModel, and publishes it into a model server's directory."""

import errno
import itertools
import logging
import re
import tempfile
from pathlib import Path

from xsimgcl_tf import storage
from xsimgcl_tf.backend import tf
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking.ranker import Ranker
from xsimgcl_tf.ranking.runtime import check_not_forked
from xsimgcl_tf.ranking.serving_module import ServingModule

WARMUP_PATH = Path("assets.extra", "tf_serving_warmup_requests")
# TensorFlow's loader reads the path of the variables as a glob pattern, which then does not match itself.
_GLOB_SYNTAX = re.compile(r"\[")

_logger = logging.getLogger(__name__)


def export_saved_model(ranker: Ranker, directory: Path, public: bool = False) -> None:
    """Writes the SavedModel atomically, with a warm-up request for each signature.

    Args:
        ranker: What to export.
        directory: The destination. Whatever is there is replaced.
        public: Whether to leave out all users' ids, vectors and histories.
    """
    with storage.write_atomically(Path(directory)) as temporary_path:
        write_saved_model(ranker, temporary_path, public)
    if message := get_load_path_error(Path(directory)):
        _logger.warning("%s Load it through a symbolic link, or from inside its directory as `.`.", message)


def write_saved_model(ranker: Ranker, directory: Path, public: bool) -> None:
    """`export_saved_model` for a new directory that the caller moves into place."""
    check_not_forked()
    module = ServingModule(ranker, public)
    signatures = module.get_signatures()
    # Gradient functions are of no use in serving, and tracing them takes a large part of the export's time.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(directory), signatures, options)
    (directory / WARMUP_PATH).parent.mkdir()
    with tf.io.TFRecordWriter(str(directory / WARMUP_PATH)) as writer:
        for name, function in signatures.items():
            writer.write(_encode_warmup_request(name, function.input_signature, ranker.item_ids.ids[0]))


def publish_saved_model(ranker: Ranker, model_base_path: Path, public: bool = False) -> Path:
    """Adds the next version to a model server's directory. The server sees all of it or none of it.

    Args:
        ranker: What to export.
        model_base_path: The server's `--model_base_path`, whose versions are numbered subdirectories.
        public: See `export_saved_model`.

    Returns:
        The new version's directory.

    Raises:
        InputError: TensorFlow could not load a model from that path.
    """
    check_load_path(model_base_path)
    model_base_path.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=storage.TEMPORARY_PREFIX, dir=model_base_path) as temporary_directory:
        staged_path = Path(temporary_directory, "saved_model")
        export_saved_model(ranker, staged_path, public)
        versions = [int(path.name) for path in model_base_path.iterdir() if re.fullmatch("[0-9]+", path.name)]
        for version in itertools.count(max(versions, default=0) + 1):
            try:
                return staged_path.rename(model_base_path / str(version))
            except OSError as error:  # Another job has just published this version.
                if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                    raise
    raise AssertionError("unreachable")


def get_load_path_error(directory: Path) -> str | None:
    """Returns why TensorFlow cannot load a SavedModel by the path `directory`, or None if it can."""
    if not _GLOB_SYNTAX.search(str(directory.absolute())):
        return None
    return f"TensorFlow cannot load a SavedModel from {directory.absolute()}, because it reads `[` as a glob pattern."


def check_load_path(directory: Path) -> None:
    """Raises `InputError` if TensorFlow cannot load a SavedModel by the path `directory`."""
    if message := get_load_path_error(directory):
        raise InputError(f"{message} Choose a path without square brackets.")


def _encode_warmup_request(signature_name: str, input_specs: tuple[tf.TensorSpec, ...], item_id: str) -> bytes:
    """Encodes a `tensorflow.serving.PredictionLog` with one row. It names an item, and no user."""
    values = {"user_id": "", "include_items": "", "exclude_items": "", "include_seen": False, "k": 10}
    request = _encode_field(1, _encode_field(3, signature_name.encode()))  # model_spec.signature_name
    for spec in input_specs:
        tensor = tf.make_tensor_proto(values.get(spec.name, item_id), spec.dtype, [1] * (spec.shape.rank or 1))
        request += _encode_field(2, _encode_field(1, spec.name.encode()) + _encode_field(2, tensor.SerializeToString()))
    return _encode_field(6, _encode_field(1, request))  # predict_log.request


def _encode_field(number: int, payload: bytes) -> bytes:
    """Encodes a length-delimited protobuf field. The package with Serving's messages pins its own TensorFlow."""
    header, length = [number << 3 | 2], len(payload)
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + payload
