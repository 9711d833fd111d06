import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import empty_pb2, unknown_fields
from tensorflow.core.framework import tensor_pb2

from tests.ranking.factories import compute_reference_list, convert_to_item_ids, make_model
from xsimgcl_tf.backend import tf
from xsimgcl_tf.config.ranking import RankingSettings
from xsimgcl_tf.data.interactions import Interactions
from xsimgcl_tf.errors import InputError
from xsimgcl_tf.ranking import export, request
from xsimgcl_tf.ranking.ranker import build_ranker
from xsimgcl_tf.ranking.serving_module import ServingModule

# Requests in the row format of TensorFlow Serving: user, history, included, excluded, include_seen, k.
ROWS = [
    (1, [], None, [], False, 5),
    (2, [140, 3], None, [149, 148], True, 9),
    (None, [130, 120, 130], [1, 2, 120, 100], [2], False, 4),
    (None, [], [5, 145], [], False, 3),
    (0, [], None, [], False, 2),
]


@pytest.fixture(scope="module")
def saved_model_path(client, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(request, "MAX_QUERIES_PER_PART", 2)
        return client.publish(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def saved_model(saved_model_path):
    return tf.saved_model.load(str(saved_model_path))


def call_signature(saved_model, name, **inputs):
    outputs = saved_model.signatures[name](**{key: tf.convert_to_tensor(value) for key, value in inputs.items()})
    return outputs["item_id"].numpy().astype(str).tolist(), outputs["score"].numpy(), outputs["known"].numpy().tolist()


def build_batch(rows):
    users, histories, included, excluded, include_seen, k = zip(*rows, strict=True)

    def pad_ids(lists):
        return tf.ragged.constant([convert_to_item_ids(each or []) for each in lists], tf.string).to_tensor("")

    lists = {"history": pad_ids(histories), "include_items": pad_ids(included), "exclude_items": pad_ids(excluded)}
    return lists | {"user_id": [f"u{user}" for user in users], "include_seen": include_seen, "k": k}


def test_each_row_of_a_batch_equals_its_own_request_and_the_reference(saved_model, ranker):
    item_ids, scores, known = call_signature(saved_model, "recommend", **build_batch(ROWS))
    assert known == [True, True, True, False, True]
    for index, (*arguments, k) in enumerate(ROWS):
        expected_ids, expected_scores = compute_reference_list(ranker, k, *arguments)
        assert item_ids[index] == expected_ids + [""] * (9 - k)
        np.testing.assert_allclose(scores[index, : len(expected_scores)], expected_scores, atol=1e-4)
        assert (scores[index, len(expected_scores) :] == np.finfo(np.float32).min).all()
        assert call_signature(saved_model, "recommend", **build_batch([ROWS[index]]))[0] == [expected_ids]


@pytest.mark.parametrize("k", [4, [4, 4, 4]])
def test_signatures_equal_the_api_with_a_scalar_or_batched_k(saved_model, client, k):
    users, items, histories = (
        ["u1", "nobody", "u2"],
        ["i140", "i0", "unknown"],
        [["i140", "i130"], ["i100", ""], ["", ""]],
    )
    filters = {"include_items": [["i1", "i2", "i3"]] * 3, "exclude_items": [["i2"]] * 3}
    for name, inputs, expected in (
        ("serving_default", {"user_id": users}, client.recommend(users, 4)),
        ("from_history", {"item_id": histories}, client.recommend_from_history(histories, 4)),
        ("similar_items", {"item_id": items}, client.similar_items(items, 4)),
        ("filtered_similar_items", {"item_id": items, **filters}, client.similar_items(items, 4, **filters)),
    ):
        item_ids, scores, known = call_signature(saved_model, name, **inputs, k=k)
        assert (item_ids, known) == (expected.item_ids.tolist(), expected.known.tolist())
        np.testing.assert_allclose(scores, expected.scores, atol=1e-5)


def test_an_include_list_of_unknown_ids_allows_nothing(saved_model):
    batch = build_batch(ROWS[:1]) | {"include_items": [["unknown", ""]]}
    assert call_signature(saved_model, "recommend", **batch)[0] == [[""] * 5]


def test_an_invalid_k_fails_alone_and_does_not_fail_other_rows(saved_model):
    for k in (0, 10_001, [-1]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="k must be 1 to 10000"):
            call_signature(saved_model, "serving_default", user_id=["u1"], k=k)
    item_ids, _, _ = call_signature(saved_model, "serving_default", user_id=["u1"] * 3, k=[0, 1, 10**9])
    assert [row != [""] for row in item_ids] == [False, True, False]


def test_row_counts_must_agree_and_may_be_zero(saved_model):
    with pytest.raises(tf.errors.InvalidArgumentError, match="same number of rows"):
        call_signature(saved_model, "recommend", **build_batch(ROWS) | {"exclude_items": [["i1"]]})
    assert call_signature(saved_model, "serving_default", user_id=tf.zeros([0], tf.string), k=3)[1].shape == (0, 3)


def test_the_export_loads_with_tensorflow_alone_and_without_xla(saved_model_path, client):
    script = (
        "import sys, tensorflow as tf; model = tf.saved_model.load(sys.argv[1]); "
        "print(model.signatures['serving_default'](user_id=['u1'], k=1)['item_id'].numpy()[0, 0].decode()); "
        "assert 'xsimgcl_tf' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", script, saved_model_path], text=True)
    assert output.strip() == client.recommend(["u1"], 1).item_ids[0, 0]
    assert b"_XlaMustCompile" not in (saved_model_path / "saved_model.pb").read_bytes()


def decode_fields(payload, number):
    return [
        field.data
        for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(payload))
        if field.field_number == number
    ]


def test_every_signature_has_a_warm_up_request_that_it_answers(saved_model_path, saved_model):
    names = []
    for record in tf.data.TFRecordDataset(str(saved_model_path / export.WARMUP_PATH)).as_numpy_iterator():
        [predict_request] = decode_fields(decode_fields(record, 6)[0], 1)
        names.append(decode_fields(decode_fields(predict_request, 1)[0], 3)[0].decode())
        inputs = {
            decode_fields(entry, 1)[0].decode(): tf.make_ndarray(
                tensor_pb2.TensorProto.FromString(decode_fields(entry, 2)[0])
            )
            for entry in decode_fields(predict_request, 2)
        }
        assert all(call_signature(saved_model, names[-1], **inputs)[0][0])
    assert sorted(names) == sorted(saved_model.signatures)


def test_a_public_export_answers_for_guests_and_holds_no_user_data(ranker, client, tmp_path):
    directory = client.export_saved_model(tmp_path / "public", public=True)
    saved_model = tf.saved_model.load(str(directory))
    histories = [["i140", "i0"], ["i0", ""]]
    item_ids, _, _ = call_signature(saved_model, "from_history", item_id=histories, k=5)
    assert item_ids == client.recommend_from_history(histories, 5).item_ids.tolist()
    assert call_signature(saved_model, "recommend", **build_batch(ROWS[:1]))[2] == [False]

    checkpoint = tf.train.load_checkpoint(str(directory / "variables" / "variables"))
    tensors = [np.asarray(checkpoint.get_tensor(name)) for name in checkpoint.get_variable_to_shape_map()]
    assert not {b"u1", b"u59"} & {value for tensor in tensors if tensor.dtype == object for value in tensor.flat}
    content = b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
    context = ranker.context
    assert context.history_vectors[140].tobytes() in content
    for private_array in (
        context.trained_model.user_vectors[1],
        context.interactions.matrix[[1]].indices.astype(np.uint32),
        context.neighbour_arrays["neighbour_weights"][0],
        context.history_vectors[0],
    ):
        assert private_array.tobytes() not in content


def test_integer_ids_are_found_in_either_spelling():
    model = make_model(Interactions.from_arrays(["17850", "b"], ["x", "y"]))
    module = ServingModule(build_ranker(model, RankingSettings()))
    assert module.recommend(["17850", "17850.0", "17850.5"], 1)["known"].numpy().tolist() == [True, True, False]


def test_publishing_adds_the_next_version_and_never_a_partial_one(ranker, tmp_path, monkeypatch):
    def write_placeholder(_, directory, public):
        directory.mkdir()
        (directory / "saved_model.pb").touch()
        assert {path.name for path in tmp_path.iterdir() if path.name.isdigit()} == {"2", "9"}

    for name in ("2", "9", "notes"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(export, "write_saved_model", write_placeholder)
    rename = Path.rename

    def rename_after_another_job(source, target):
        (tmp_path / "10" / "variables").mkdir(parents=True, exist_ok=True)
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_after_another_job)
    assert export.publish_saved_model(ranker, tmp_path) == tmp_path / "11"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["10", "11", "2", "9", "notes"]
    assert (tmp_path / "11" / "saved_model.pb").exists()


def test_a_path_that_tensorflow_cannot_load_from_is_refused(client, tmp_path):
    for write in (client.export_saved_model, client.publish):
        with pytest.raises(InputError, match="without square brackets"):
            write(tmp_path / "exp[1]" / "model")
    assert not any(tmp_path.iterdir())
