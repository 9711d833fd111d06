"""The public random functions for a model's `views`. Their keys come from `batch.stream(name)`."""

from xsimgcl_tf.ops.hashing import derive_key, sample_int_below, to_unit_float, uniform

__all__ = ["derive_key", "sample_int_below", "to_unit_float", "uniform"]
