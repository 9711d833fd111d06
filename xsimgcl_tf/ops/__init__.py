"""The XLA kernels: sparse products, propagation, noise and sampling. They depend on TensorFlow but not on Keras."""
