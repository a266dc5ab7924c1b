"""Synthetic features of each matrix type, and the training steps of a worker."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from featurizers.features import Sequences
from featurizers.models.encoder import FittedState
from featurizers.prediction.decision_rule import SingleLabelRule, compute_log_softmax
from featurizers.prediction.linear import Linear
from featurizers.text.batches import convert_to_texts
from featurizers.text.vocabulary import get_vocabulary_rules
from featurizers.text.weighting import Weighting
from jobs.solver.basis import Basis, create_dense_basis
from jobs.solver.terms import Terms
from jobs.splitting.random_splitter import create_fold_set
from jobs.tasks.single_label.task import SingleLabelTask
from jobs.training import tuning
from jobs.training.fits import Problem


def create_features(matrix_type, classes, rows=300):
    """Return features, their dense equivalent, and noisy labels."""
    random = np.random.default_rng(0)
    if matrix_type == "sparse":
        features = sparse.csr_array((random.random((rows, 80)) < 0.1).astype(np.float32))
    elif matrix_type == "concat":
        table = random.normal(size=(9, 2)).astype(np.float32)
        features = Sequences(np.vstack([0 * table[:1], table, table]), random.integers(19, size=(rows, 100)))
    else:
        width = {"tall": 20, "wide": 400}[matrix_type]
        features = (3 + random.normal(size=(rows, width)) * random.uniform(0.1, 2, width)).astype(np.float32)
    dense = features if isinstance(features, np.ndarray) else features.toarray()
    signal = StandardScaler().fit_transform(dense[:, :20]) @ random.normal(size=(20, classes))
    return features, dense.astype(float), (signal + 2 * random.gumbel(size=signal.shape)).argmax(axis=1)


def featurize_texts(model, texts):
    """Return a sparse model's features of its training `texts`, their `Terms`, and a function for other texts."""
    texts = convert_to_texts(texts)
    vocabularies = {
        name: rules.fit_vocabulary(rules.split(texts)) for name, rules in model.factory.list_vocabularies([]).items()
    }
    encoder = model.factory.open_encoder([], FittedState(vocabularies))
    frequencies = [each.table["texts"].to_numpy() for each in vocabularies.values()]
    terms = Terms(model.factory.list_weightings(), frequencies, np.ones(len(texts), bool), model.factory.term_scale)
    return (
        encoder.encode_texts(texts)[model.name],
        terms,
        lambda other: encoder.encode_texts(convert_to_texts(other))[model.name],
    )


def create_terms(features, scale=None):
    """Return the `Terms` of a synthetic sparse matrix."""
    weighting = Weighting("words", get_vocabulary_rules("words", "tuned"), idf_power=0)
    return Terms([weighting], [features.sum(axis=0)], np.ones(features.shape[0], bool), scale)


def train_classifier(features, labels, recipe="tuned", terms=None, folds=None, **options):
    """Return the classifier before calibration, and the tuning result."""
    terms = terms or (create_terms(features) if sparse.issparse(features) else None)
    basis = Basis(features, Linear) if terms else create_dense_basis(features, recipe)
    folds, task = np.arange(len(labels)) % 5 if folds is None else folds, SingleLabelTask(labels.max() + 1)
    problem = Problem(basis.matrix, terms, task, task.encode_labels(labels), recipe)
    tuned = tuning.tune_classifier(problem, create_fold_set(folds, folds.min() == 0).folds, **options)
    assert tuned.converged
    return tuned.linear if terms else basis.restore(tuned.linear.coef, tuned.linear.intercept), tuned


def get_validation_scores(tuned):
    return tuned.scores[max(tuned.scores)]


def compute_probabilities(linear, features):
    return np.exp(compute_log_softmax(linear.compute_scores(features)))


def predict_classes(scores, offsets=None):
    return SingleLabelRule(offsets).predict_labels(scores).indices
