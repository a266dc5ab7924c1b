"""The second run: --update, --add, suggest and the refit."""

import os
import shutil
import signal
from functools import partial
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import embedpool
from featurizers import load, read_features
from featurizers.storage.location import Location
from jobs.formats.writers import write_tables
from jobs.splitting.rows import ADDED
from tests.support.commands import read_results, run_embedpool
from tests.support.corpora import generate_tickets, write_csv
from tests.support.counting import pop_encoded_texts, register_recording_model

CLASSES = ("billing", "delivery", "account")
ROWS = pd.DataFrame(dict(zip(("body", "queue"), generate_tickets(700, CLASSES), strict=True)))
OLD, POOL = ROWS[:300], ROWS[400:]
CHANGED = ROWS.assign(queue=ROWS.queue.where(ROWS.index >= 16, "hardware"))[10:320][::-1]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    OLD.to_csv((directory := tmp_path_factory.mktemp("update")) / "data.csv", index=False)
    run_embedpool(
        "compare", directory / "data.csv", "--methods", "tfidf,nb,stack", "--seed", 3, "--out", directory / "run"
    )
    return directory / "run"


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.fixture
def compare(tmp_path):
    def run_compare(rows, *options, out=tmp_path / "run", **keywords):
        rows.to_csv(tmp_path / "data.csv", index=False)
        return run_embedpool("compare", tmp_path / "data.csv", "--out", out, *options, **keywords)

    return run_compare


def read_roles(run):
    return pd.read_parquet(run / "scores/history.parquet").set_index("text").role


def kill_after(path):
    module, _, name = path.rpartition(".")
    function = getattr(owner := resolve_name(module), name)

    def call_and_kill(*arguments, **keywords):
        function(*arguments, **keywords)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, call_and_kill)


def test_an_update_keeps_each_role_and_counts_the_changes(original, run, compare):
    assert "--update" in compare(CHANGED, "--methods", "tfidf", status=2)
    assert "Rows added: 20, removed: 10, relabelled: 6." in compare(CHANGED, "--update")
    before, after = read_roles(original).align(read_roles(run), join="inner")
    assert len(before) == 290
    assert before.equals(after)
    results, old, new = read_results(run), *(pd.read_parquet(x / "predictions/tfidf.parquet") for x in (original, run))
    assert set(results["methods"]) == {"tfidf", "nb", "stack"}
    assert results["update"]["test_rows"] == (old.row >= 10).sum() < len(new)
    assert [entry["rows"] for entry in results["history"]] == [300, 310]
    assert "The score over the updates" in (run / "report.html").read_text()
    for options in (["--update"], ["--methods", "tfidf", "--seed", 3]):
        assert "To do" not in compare(CHANGED, *options)
        assert (read_results(run)["update"], len(read_results(run)["history"])) == (results["update"], 2)


def test_the_outcome_follows_the_training_labels(tmp_path, compare):
    POOL.to_csv(tmp_path / "test.csv", index=False)
    noisy = OLD.assign(queue=np.where(OLD.index % 4, np.roll(OLD.queue, 1), OLD.queue))
    options, scores = ["--test", tmp_path / "test.csv", "--methods", "tfidf", "--update"], []
    for rows, outcome in ((noisy, None), (OLD, "better"), (OLD[1:], "inconclusive"), (noisy, "worse")):
        compare(rows, *options)
        results = read_results(tmp_path / "run")
        scores.append(results["methods"]["tfidf"]["macro_f1"])
        if outcome:
            update = results["update"]
            assert (update["outcome"], update["difference"]) == (outcome, pytest.approx(scores[-1] - scores[-2]))
            assert update["interval"][0] <= update["difference"] <= update["interval"][1]
    assert "lacks (--test)" in compare(OLD, "--update", status=2)


def test_no_pretrained_model_encodes_a_text_twice(fasttext_model, tmp_path, compare):
    model = shutil.copy(fasttext_model, tmp_path / "model.bin")
    methods = ["--methods", "tfidf,fasttext-mean,fasttext-idf,fasttext-sif,stack", "--fasttext", model]
    compare(OLD, *methods, before=register_recording_model)
    for rows, new_texts in ((CHANGED, ROWS.body[300:320]), (ROWS[10:330], ROWS.body[320:330])):
        pop_encoded_texts(model)
        compare(rows, "--update", before=register_recording_model)
        assert pop_encoded_texts(model) == sorted(new_texts)
    member = load(tmp_path / "run", "fasttext-sif")._members[0]
    indices, stored = read_features(tmp_path / "run", "fasttext-sif")
    expected = member.encoder.encode_texts(pa.array(rows.body.iloc[indices].tolist(), pa.large_string()))
    np.testing.assert_allclose(stored, expected["fasttext-sif"], atol=1e-5)


def test_a_run_without_texts_embeds_again_and_needs_the_added_file(fasttext_model, tmp_path, compare):
    POOL[:20].to_csv(added := tmp_path / "added.csv", index=False)
    compare(OLD, "--methods", "fasttext-mean", "--fasttext", fasttext_model, "--no-texts")
    assert "every text is embedded again" in compare(OLD, "--add", added)
    assert read_results(tmp_path / "run")["update"]["added"] == 20
    assert not any(POOL.body.iloc[0].encode() in x.read_bytes() for x in (tmp_path / "run").rglob("*") if x.is_file())
    added.write_text("body,queue\n")
    assert "has changed or moved" in compare(OLD, "--update", status=2)


@pytest.mark.parametrize(
    "step",
    [
        "jobs.store.store.Store.create_snapshot",
        "jobs.store.store.Store.delete_files",
        "jobs.commands.compare.train_stack",
        "jobs.commands.compare.compare_with_history",
        "jobs.commands.compare.write_report",
    ],
)
def test_a_killed_update_predicts_as_before_and_the_same_command_finishes_it(original, run, compare, step):
    suspects = pd.read_csv(run / "suspect-labels.csv")
    suspects.assign(label=suspects.suggested).to_csv(run / "suspect-labels.csv", index=False)
    command = [ROWS[:320], "--add", run / "suspect-labels.csv"]
    compare(*command, before=partial(kill_after, step), status=-signal.SIGKILL)
    with pytest.warns(UserWarning, match="previous classifiers"):
        assert np.array_equal(load(run).predict_proba(POOL), load(original).predict_proba(POOL))
    assert "flatters the test scores" in compare(*command)
    results = read_results(run)
    assert (results["update"]["added"], results["update"]["relabelled"]) == (20, len(suspects))
    assert (len(results["history"]), set(results["methods"])) == (2, {"tfidf", "nb", "stack"})
    assert not np.array_equal(load(run).predict_proba(POOL), load(original).predict_proba(POOL))


def test_an_update_on_ray_and_an_object_store(s3, compare, tmp_path):
    POOL[:20].to_csv(added := tmp_path / "added.csv", index=False)
    compare_on_s3 = partial(compare, out="s3://bucket/updated", env=s3.environment)
    compare_on_s3(OLD, "--methods", "tfidf")
    assert "Rows added: 40, removed: 10" in compare_on_s3(CHANGED, "--add", added, "--engine", "ray")
    added.unlink()
    assert "To do" not in compare_on_s3(CHANGED, "--update")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_suggested_rows_come_back_as_the_same_texts_and_only_train(run, compare, tmp_path, suffix):
    off_topic = ["=SUM(A1) quarterly figures", "'=quoted formula here", "-- zebra xylophone", "@mention nobody knows"]
    copies = [*OLD.body[:50], *OLD.body[50:100].str.upper(), *POOL.body[:100], ""]
    pool = write_csv(tmp_path / "pool.csv", body=[*copies, *POOL.body[:100], *off_topic], key=range(305))
    output = run_embedpool("suggest", run, pool, "--out", file := tmp_path / f"todo.{suffix}")
    assert ("apostrophe in front: 4. An .xlsx" in output) == (suffix == "csv")
    todo = pd.read_csv(file) if suffix == "csv" else pd.read_excel(file, engine="openpyxl")
    assert list(todo) == ["body", "key", "predicted", "predicted_2", "predicted_3", "out_of_distribution", "queue"]
    assert (sorted(todo.key), todo.queue.count()) == ([*range(100, 200), *range(301, 305)], 0)
    margins = np.diff(np.sort(load(run).predict_proba(POOL[:100]))[:, -2:])[:, 0]
    assert margins[todo.key[~todo.out_of_distribution][:20] - 100].mean() < 0.5 * margins.mean()
    assert todo.out_of_distribution[:20].any()

    todo["queue"] = np.where(todo.key > 300, "other", POOL.queue.to_numpy()[(todo.key - 100).clip(0, 99)])
    todo.loc[todo.key.idxmin(), "queue"] = None
    if suffix == "csv":
        todo.to_csv(file, index=False)
    else:
        write_tables(Location.from_path(file), (table := pa.Table.from_pandas(todo)).schema, [table])
    validation_count = read_results(run)["data"]["rows"]["validation"]
    assert "103 add a text and 0 correct" in compare(OLD, "--add", file)
    assert set(off_topic) <= set(pd.read_parquet(run / "corpus/train").text)
    assert ((read_roles(run) == ADDED).sum(), read_results(run)["data"]["rows"]["validation"]) == (
        103,
        validation_count,
    )
    assert "other" in load(run).classes_
    assert "To do" not in compare(OLD, "--add", file)
    assert "pass --update too" in compare(OLD, "--overwrite", status=2)


def test_a_later_correction_wins_and_unedited_suspects_change_nothing(run, compare, tmp_path):
    def correct_first_row(label):
        return compare(OLD, "--add", write_csv(tmp_path / f"{label}.csv", text=OLD.body[:1], label=[label]))

    assert "To do" not in compare(OLD, "--add", run / "suspect-labels.csv")
    assert not (run / "added").exists()
    for label in ("first", "second", "first"):
        correct_first_row(label)
    assert set(load(run).classes_) == {*CLASSES, "second"}
    assert pd.read_csv(tmp_path / "data.csv").equals(OLD)


def test_the_saved_classifier_learns_from_held_out_rows_but_not_from_given_ones(tmp_path, compare):
    POOL.to_csv(tmp_path / "test.csv", index=False)
    scores = []
    for options, splits in (([], 2), (["--no-refit"], 1), (["--test", tmp_path / "test.csv"], 1)):
        compare(OLD, "--methods", "tfidf", "--recipe", "plain", *options, out=(run := tmp_path / str(len(scores))))
        rows, features = zip(*(read_features(run, "tfidf", x) for x in ("train", "test")[:splits]), strict=True)
        rows, features = np.concatenate(rows), sparse.vstack(features)
        expected = LogisticRegression().fit(features, OLD.queue[rows]).predict_proba(features)
        np.testing.assert_allclose(load(run).predict_proba(OLD.iloc[rows]), expected, atol=2e-3)
        scores.append(read_results(run)["methods"]["tfidf"]["log_loss"])
    assert "trained on every labelled text" in run_embedpool(
        "evaluate", tmp_path / "0", tmp_path / "data.csv", status=2
    )
    assert scores[0] == scores[1]


def test_the_test_texts_in_a_vocabulary_do_not_change_the_held_out_fit(tmp_path, compare):
    runs = [tmp_path / name for name in ("refit", "no-refit")]
    for run in runs:
        compare(OLD, "--methods", "nb,chars", f"--{run.name}", out=run)
    assert read_features(runs[0], "nb")[1].shape[1] > read_features(runs[1], "nb")[1].shape[1]
    for method in ("nb", "chars"):
        actual, expected = (np.load(run / f"scores/{method}.npz") for run in runs)
        for key in ("validation", "test", "test_distance"):
            np.testing.assert_allclose(actual[key], expected[key], atol=0.01)


def test_the_refit_learns_a_class_of_the_newest_rows(tmp_path, compare):
    texts, labels = map(np.append, generate_tickets(270), generate_tickets(30, ("account",)))
    dates = pd.date_range("2024-01-01", periods=300)
    compare(
        pd.DataFrame({"text": texts, "label": labels, "date": dates}),
        "--methods",
        "tfidf,nb,stack",
        "--split-by",
        "time",
    )
    assert read_results(tmp_path / "run")["data"]["test_only_labels"] == ["account"]
    texts, labels = generate_tickets(300, CLASSES, seed=1)
    for method in ("tfidf", "stack"):
        predicted = load(tmp_path / "run", method).predict_frame(texts, min_precision=0.7).predicted
        assert (predicted == "account")[np.array(labels) == "account"].mean() > 0.5


def test_the_loop_from_python(run):
    todo = embedpool.suggest(run, POOL.drop(columns="queue"), count=20)
    todo.loc[:, "queue"] = POOL.set_index("body").queue[todo.body].to_numpy()
    assert embedpool.compare(OLD, out=run, add=todo).results["update"]["added"] == 20
