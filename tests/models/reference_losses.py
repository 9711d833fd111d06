"""Each model's loss with dense matrices and dynamic shapes, for autodiff. Only the random draws come from the model."""

import numpy as np

from tests.support import build_dense_adjacency, normalize_adjacency
from xsimgcl_tf.backend import tf
from xsimgcl_tf.ops import hashing
from xsimgcl_tf.ops.noise import Dropout, RandomNoise
from xsimgcl_tf.ops.propagation import propagate_table


def compute_mean(values):
    return sum(values) / len(values)


def normalize_rows(rows):
    return tf.math.l2_normalize(rows, axis=-1, epsilon=1e-24)


def extract_adjacency(graph):
    """Returns the dense 0/1 matrix of the edges of a `NormalizedGraph`."""
    return (propagate_table(tf.eye(graph.node_count), [graph])[0][1].numpy() != 0).astype(np.float32)


class ReferenceLoss:
    """The loss of `model` on `batch`, as a function of the tensors in `weights`."""

    def __init__(self, model, batch, weights):
        self.model, self.settings, self.batch, self.weights = model, model.settings, batch, weights
        is_valid = batch.valid_mask.numpy() == 1
        self.users, self.items = batch.users.numpy()[is_valid], batch.positive_items.numpy()[is_valid]
        self.candidates = batch.negative_items.numpy()[is_valid]
        self.negatives = self.candidates[:, 0]
        self.table, self.node_indices = weights["table"], tf.range(len(weights["table"]))
        self.adjacency = build_dense_adjacency(model.interactions.matrix.toarray())
        self.operator, self.identity = normalize_adjacency(self.adjacency), np.eye(len(self.table), dtype=np.float32)

    def compute_loss(self):
        name = self.settings.model
        return getattr(self, f"compute_{'dnn_ssl' if name == 'dnn-ssl' else name.partition('-')[0]}_loss")()

    def add_noise(self, rows, layer, view=0):
        if not self.settings.noise_radius:
            return rows
        distribution, width = self.settings.noise or "signed", rows.shape[1]
        unit_noise = RandomNoise(distribution, 1.0, self.batch.stream("noise", view), width, tf.range(width))
        directions = unit_noise(tf.ones_like(rows), self.node_indices, layer) - 1
        return rows + self.settings.noise_radius * directions * (np.sign(rows) if distribution == "signed" else 1)

    def compute_layers(self, operators=None, transform=lambda rows, layer: rows, table=None):
        layers = [self.table if table is None else table]
        for layer, operator in enumerate(operators or [self.operator] * self.settings.layers, start=1):
            layers.append(transform(tf.constant(operator) @ layers[-1], layer))
        return layers

    def apply_dense(self, name, rows):
        return rows @ self.weights[f"{name}_kernel"] + self.weights[f"{name}_bias"]

    def compute_bpr(self, final, negatives=None):
        users = tf.gather(final, self.users)
        negatives = tf.gather(final, self.negatives) if negatives is None else negatives
        margins = tf.reduce_sum(users * tf.gather(final, self.items), 1) - tf.reduce_sum(users * negatives, 1)
        return -tf.reduce_mean(tf.math.log_sigmoid(margins))

    def compute_penalty(self, final, *node_groups):
        exponent = 2 if self.settings.penalty == "squared" else 1
        divisor = 1 if self.settings.penalty == "norm" else len(self.users)
        norms = [tf.norm(tf.gather(final, nodes)) for nodes in node_groups]
        return self.settings.regularization * sum(norm**exponent / divisor for norm in norms)

    def compute_l2(self, negatives=None):
        matrices = [tf.gather(self.table, nodes) for nodes in (self.users, self.items, self.negatives)]
        matrices[2] = matrices[2] if negatives is None else negatives
        return self.settings.regularization * sum(tf.reduce_sum(rows**2) for rows in matrices) / 2 / len(self.users)

    def compute_softmax(self, anchors, candidates, labels=None):
        logits = normalize_rows(anchors) @ tf.transpose(normalize_rows(candidates)) / self.settings.temperature
        labels = np.arange(len(anchors)) if labels is None else labels
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))

    def compute_nce(self, view1, view2, nodes):
        return self.compute_softmax(tf.gather(view1, np.unique(nodes)), tf.gather(view2, np.unique(nodes)))

    def list_blocks(self):
        size = self.settings.contrast_sample or len(self.users)
        starts = size * np.arange(self.settings.contrast_blocks or 1)
        return [(self.users[start : start + size], self.items[start : start + size]) for start in starts]

    def compute_joint_loss(self, final, view1, view2):
        settings, loss = self.settings, self.compute_bpr(final) + self.compute_penalty(final, self.users, self.items)
        blocks = self.list_blocks()
        for users, items in blocks:
            if settings.contrast_weight:
                contrast = sum(self.compute_nce(view1, view2, nodes) for nodes in (users, items))
                loss += settings.contrast_weight * contrast / len(blocks)
            if settings.pair_weight:
                pairs = self.compute_softmax(tf.gather(final, users), tf.gather(final, items))
                loss += settings.pair_weight * pairs / len(blocks)
        return loss

    def compute_xsimgcl_loss(self):
        settings = self.settings
        operators = [self.operator + settings.self_loops * self.identity] * settings.layers
        random_layer = 1 + hashing.sample_int_below(self.batch.stream("layer"), settings.layers)
        contrast_layer = int(random_layer if settings.contrast_layer == "random" else settings.contrast_layer)

        def compute_from_layers(layers):
            final = compute_mean(layers[0 if settings.include_layer0 else 1 :])
            anchors = final if settings.anchor_layer == "mean" else layers[int(settings.anchor_layer)]
            return self.compute_joint_loss(final, anchors, layers[contrast_layer])

        if settings.noise != "fgsm":
            return compute_from_layers(self.compute_layers(operators, self.add_noise))
        with tf.GradientTape() as tape:
            tape.watch(self.table)
            layers = self.compute_layers(operators)
            loss = compute_from_layers(layers)
        directions = [normalize_rows(np.sign(tf.convert_to_tensor(rows))) for rows in tape.gradient(loss, layers)]
        return compute_from_layers(
            self.compute_layers(operators, lambda rows, layer: rows + settings.noise_radius * directions[layer])
        )

    def compute_simgcl_loss(self):
        def compute_view(view):
            return compute_mean(
                self.compute_layers(transform=lambda rows, layer: self.add_noise(rows, layer, view))[1:]
            )

        return self.compute_joint_loss(compute_mean(self.compute_layers()[1:]), compute_view(1), compute_view(2))

    def compute_lightgcn_loss(self):
        return self.compute_bpr(compute_mean(self.compute_layers())) + self.compute_l2()

    def compute_sgl_loss(self):
        def compute_view(stream):
            graphs = self.model.sample_graphs(hashing.derive_key(self.model.derive_epoch_key(), stream))
            return compute_mean(
                self.compute_layers([normalize_adjacency(extract_adjacency(graph)) for graph in graphs])
            )

        final = compute_mean(self.compute_layers())
        views = [compute_view(stream) for stream in ("one", "other")] if self.settings.drop_rate else (final, final)
        block_losses = [self.compute_nce(*views, np.concatenate(block)) for block in self.list_blocks()]
        contrast = self.settings.contrast_weight * tf.reduce_mean(block_losses)
        penalty = self.compute_penalty(final, self.users, self.items, self.negatives)
        return self.settings.bpr_weight * self.compute_bpr(final) + penalty + contrast

    def compute_ncl_loss(self):
        settings, context, user_count = self.settings, self.compute_layers()[2], self.model.user_count
        centroids, block_losses = self.weights["centroids"], []
        prototype_weight = settings.prototype_weight * (settings.prototype_epoch == 1)
        for users, items in self.list_blocks():
            user_term = self.compute_softmax(tf.gather(context, users), self.table[:user_count], users)
            item_term = self.compute_softmax(tf.gather(context, items), self.table[user_count:], items - user_count)
            structure = settings.contrast_weight * (user_term + settings.item_weight * item_term)
            prototypes = sum(self.compute_nce(self.table, centroids, nodes) for nodes in (users, items))
            block_losses.append(structure + prototype_weight * prototypes)
        return self.compute_lightgcn_loss() + len(self.users) * tf.reduce_mean(block_losses)

    def compute_mixgcf_loss(self):
        dropout = Dropout(self.settings.dropout, self.batch.stream("dropout"), self.batch.column_indices)
        layers = self.compute_layers(
            transform=lambda rows, layer: rows * dropout(tf.ones_like(rows), self.node_indices, layer)
        )
        final, negatives = compute_mean(layers), []
        candidate_indices = np.arange(self.candidates.size).reshape(self.candidates.shape)
        for index, layer in enumerate(layers):
            alpha = hashing.uniform(self.batch.stream("mix", index), candidate_indices, self.batch.column_indices)
            mixed = alpha * tf.gather(layer, self.items)[:, None] + (1 - alpha) * tf.gather(layer, self.candidates)
            scores = np.einsum("bd,bnd->bn", tf.gather(final, self.users), mixed)
            negatives.append(tf.gather(mixed, scores.argmax(axis=1), batch_dims=1))
        return self.compute_bpr(final, compute_mean(negatives)) + self.compute_l2(negatives[0])

    def compute_buir_loss(self):
        def compute_view(name, table):
            rate = self.settings.drop_rate * hashing.to_unit_float(self.batch.stream(name, "rate"))
            adjacency = extract_adjacency(
                self.model.propagation.graph.drop_edges(rate, self.batch.stream(name, "edges"))
            )
            operators = [self.operator * adjacency / (1 - float(rate))] * self.settings.layers
            return compute_mean(self.compute_layers(operators, table=table))

        online = normalize_rows(self.apply_dense("predictor", compute_view("online", self.table)))
        target = normalize_rows(compute_view("target", self.weights["target"]))
        cosines = [
            tf.reduce_sum(tf.gather(online, sources) * tf.gather(target, targets), 1)
            for sources, targets in ((self.users, self.items), (self.items, self.users))
        ]
        return tf.reduce_mean(4 - 2 * cosines[0] - 2 * cosines[1])

    def compute_dnn_ssl_loss(self):
        def apply_tower(name, rows):
            return tf.tanh(self.apply_dense(f"{name}2", tf.nn.relu(self.apply_dense(f"{name}1", rows))))

        users, items = apply_tower("user", self.table), apply_tower("item", self.table)
        dropout = Dropout(self.settings.dropout, self.batch.stream("dropout"), self.batch.column_indices)
        views = [apply_tower("item", dropout(self.table, self.node_indices, view)) for view in (1, 2)]
        softmax = self.compute_softmax(tf.gather(users, self.users), tf.gather(items, self.items))
        penalty = self.compute_penalty(users, self.users) + self.compute_penalty(items, self.items)
        return softmax + penalty + self.settings.contrast_weight * self.compute_nce(*views, self.items)

    def compute_mf_loss(self):
        return self.compute_joint_loss(self.table, self.add_noise(self.table, 0, 0), self.add_noise(self.table, 0, 1))

    def compute_gcn_loss(self):
        operators = [normalize_adjacency(self.adjacency + self.identity)] * self.settings.layers
        layers = self.compute_layers(
            operators, lambda rows, layer: self.add_noise(tf.tanh(rows @ self.weights[f"kernel{layer - 1}"]), layer)
        )
        return self.compute_joint_loss(compute_mean(layers), compute_mean(layers), layers[1])

    def compute_dnn_loss(self):
        layers, user_count = [self.table], self.model.user_count
        for layer in (1, 2):
            users = self.apply_dense(f"user{layer}", layers[-1][:user_count])
            items = self.apply_dense(f"item{layer}", layers[-1][user_count:])
            layers.append(self.add_noise(tf.tanh(tf.concat([users, items], 0)), layer))
        return self.compute_joint_loss(layers[2], layers[2], layers[1])
