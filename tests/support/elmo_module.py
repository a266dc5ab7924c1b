"""Write a stand-in for the TF-Hub module google/elmo/3, with seeded random weights.

It has the published module's variable names, shapes, signature and outputs, and it
runs on TensorFlow's own LSTMCell and dynamic_rnn, so it costs what the real module
costs and is an independent check of another implementation. It knows no English:
never quote its accuracy as ELMo's. Needs tensorflow and tf-keras.

    elmo_module.py DIRECTORY NAME...

full: the published size. tiny: a small one. wide: small, but with vectors of the published length.
hot: small, with weights that reach the clips and an uneven mix.
boundary: small, with the same variables, but its graph feeds a start token first.
padded: small, and its output "default" counts the padding, as versions 1 and 2 of the module do.
"""

import os
import sys
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow.compat.v1 as tf

SIZES = {
    "tiny": {"filters": [4, 8, 16, 20], "cells": 64, "width": 16},
    "wide": {"filters": [4, 8, 16, 20], "cells": 64, "width": 512},
    "full": {"filters": [32, 32, 64, 128, 256, 512, 1024], "cells": 4096, "width": 512},
}
BEGIN_WORD, END_WORD, PAD, WORD_BYTES, CLIP = 258, 259, 260, 48, 3.0


def create_random_weights(size, seed):
    rng = np.random.default_rng(seed)
    filters, cells, width = (SIZES[size][key] for key in ("filters", "cells", "width"))
    channels = sum(filters)

    def create_matrix(*shape):
        return rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))

    def create_bias(n):
        return 0.1 * rng.standard_normal(n)

    weights = {"bilm/char_embed": rng.uniform(-1, 1, (261, 16))}
    for i, n in enumerate(filters):
        weights[f"bilm/CNN/W_cnn_{i}"] = create_matrix(1, i + 1, 16, n)
        weights[f"bilm/CNN/b_cnn_{i}"] = create_bias(n)
    for i in range(2):
        for part in ("carry", "transform"):
            weights[f"bilm/CNN_high_{i}/W_{part}"] = create_matrix(channels, channels)
            weights[f"bilm/CNN_high_{i}/b_{part}"] = create_bias(channels)
    weights["bilm/CNN_proj/W_proj"] = create_matrix(channels, width)
    weights["bilm/CNN_proj/b_proj"] = create_bias(width)
    for direction in range(2):
        for layer in range(2):
            cell = f"bilm/RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/rnn/lstm_cell"
            weights[f"{cell}/kernel"] = create_matrix(2 * width, 4 * cells)
            weights[f"{cell}/bias"] = create_bias(4 * cells)
            weights[f"{cell}/projection/kernel"] = create_matrix(cells, width)
    weights["aggregation/weights"] = np.zeros(3)
    weights["aggregation/scaling"] = np.ones(())
    return {name: value.astype(np.float32) for name, value in weights.items()}


def amplify_weights(weights):
    """Make values reach both clip bounds and the layer mix uneven, without making the recurrence chaotic."""
    for name, value in weights.items():
        if name.endswith("projection/kernel"):
            value *= 6
        elif name.endswith("lstm_cell/kernel"):
            value[len(value) // 2 :] *= 0.02
        elif name.endswith("lstm_cell/bias"):
            value[len(value) // 2 :] += 1
    weights["aggregation/weights"][:] = [0.5, -1.0, 0.2]
    weights["aggregation/scaling"][...] = 1.7


def encode_characters(words):
    """Convert [batch, time] strings to [batch, time, 50] ids."""
    byte_values = tf.strings.bytes_split(tf.strings.substr(tf.reshape(words, [-1]), 0, WORD_BYTES))
    body = byte_values.with_flat_values(
        tf.cast(tf.reshape(tf.decode_raw(byte_values.flat_values, tf.uint8), [-1]), tf.int32)
    )
    count = tf.size(words)
    ids = tf.concat([tf.fill([count, 1], BEGIN_WORD), body, tf.fill([count, 1], END_WORD)], 1)
    ids = ids.to_tensor(PAD, shape=[None, WORD_BYTES + 2])
    return tf.reshape(ids, tf.concat([tf.shape(words), [WORD_BYTES + 2]], 0))


def encode_words(ids, weights):
    def get_variable(name):
        return tf.get_variable(f"bilm/{name}", weights[f"bilm/{name}"].shape)

    def count_variables(prefix):
        return sum(name.startswith("bilm/") and prefix in name for name in weights)

    characters = tf.nn.embedding_lookup(get_variable("char_embed"), ids)
    pooled = []
    for i in range(count_variables("W_cnn_")):
        windows = tf.nn.conv2d(characters, get_variable(f"CNN/W_cnn_{i}"), [1, 1, 1, 1], "VALID")
        pooled.append(tf.nn.relu(tf.reduce_max(windows + get_variable(f"CNN/b_cnn_{i}"), 2)))
    x = tf.concat(pooled, 2)
    x = tf.reshape(x, [-1, x.shape[-1]])
    for i in range(count_variables("W_carry")):
        gate, change = (
            x @ get_variable(f"CNN_high_{i}/W_{part}") + get_variable(f"CNN_high_{i}/b_{part}")
            for part in ("carry", "transform")
        )
        x = tf.sigmoid(gate) * tf.nn.relu(change) + (1 - tf.sigmoid(gate)) * x
    x = x @ get_variable("CNN_proj/W_proj") + get_variable("CNN_proj/b_proj")
    return tf.reshape(x, [tf.shape(ids)[0], tf.shape(ids)[1], x.shape[-1]])


def run_lstms(words, lengths, weights):
    """Return the two layers' outputs, each [batch, time, forward + backward]."""
    cells, width = weights["bilm/RNN_0/RNN/MultiRNNCell/Cell0/rnn/lstm_cell/projection/kernel"].shape
    layers = [[], []]
    for direction in range(2):

        def orient_sequence(x, backward=direction):
            return tf.reverse_sequence(x, lengths, seq_axis=1, batch_axis=0) if backward else x

        x = orient_sequence(words)
        for layer in range(2):
            cell = tf.nn.rnn_cell.LSTMCell(cells, num_proj=width, cell_clip=CLIP, proj_clip=CLIP)
            if layer:
                cell = tf.nn.rnn_cell.ResidualWrapper(cell)
            with tf.variable_scope(f"bilm/RNN_{direction}/RNN/MultiRNNCell/Cell{layer}"):
                x, _ = tf.nn.dynamic_rnn(cell, x, lengths, dtype=tf.float32)
            layers[layer].append(orient_sequence(x))
    return [tf.concat(both, 2) for both in layers]


def build_default_signature(text, weights, variant):
    if variant == "boundary":
        text = tf.strings.join(["<S> ", text])
    pieces = tf.RaggedTensor.from_sparse(tf.string_split(text, " "))
    lengths = tf.cast(pieces.row_lengths(), tf.int32)
    words = encode_words(encode_characters(pieces.to_tensor("")), weights)
    first, second = run_lstms(words, lengths, weights)
    if variant == "boundary":
        words, first, second, lengths = words[:, 1:], first[:, 1:], second[:, 1:], lengths - 1
    share = tf.nn.softmax(tf.get_variable("aggregation/weights", [3]))
    mixed = share[0] * tf.concat([words, words], 2) + share[1] * first + share[2] * second
    mixed *= tf.get_variable("aggregation/scaling", [])
    mask = tf.sequence_mask(lengths, tf.shape(mixed)[1], tf.float32)[..., None]
    if variant == "padded":
        mask = tf.ones_like(mask)
    return {
        "word_emb": words,
        "lstm_outputs1": first,
        "lstm_outputs2": second,
        "elmo": mixed,
        "sequence_len": lengths,
        "default": tf.reduce_sum(mixed * mask, 1) / tf.reduce_sum(mask, 1),
    }


def load_weights(session, weights):
    variables = {variable.op.name: variable for variable in tf.global_variables()}
    assert variables.keys() == weights.keys(), sorted(variables.keys() ^ weights.keys())
    for name, variable in variables.items():
        session.run(variable.initializer, {variable.initializer.inputs[1]: weights[name]})


def write_module(out, size, variant):
    weights = create_random_weights(size, seed=0)
    if variant == "hot":
        amplify_weights(weights)
    with tf.Graph().as_default(), tf.Session() as session:
        text = tf.placeholder(tf.string, [None], name="text")
        outputs = build_default_signature(text, weights, variant)
        load_weights(session, weights)
        builder = tf.saved_model.Builder(str(out))
        signature = tf.saved_model.predict_signature_def({"text": text}, outputs)
        builder.add_meta_graph_and_variables(session, [], {"default": signature})
        builder.save()
    (out / "tfhub_module.pb").write_bytes(b"\x08\x03")  # ModuleDef(format=FORMAT_V3)


if __name__ == "__main__":
    tf.disable_eager_execution()
    for name in sys.argv[2:]:
        write_module(Path(sys.argv[1], name), name if name in SIZES else "tiny", variant=name)
