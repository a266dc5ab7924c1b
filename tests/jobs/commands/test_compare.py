"""The command, judged by the files that it leaves."""

import csv

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from filelock import FileLock
from scipy import sparse
from sklearn import metrics

from featurizers import Elmo, FastText, Tfidf, read_features
from tests.support.commands import get_modification_times, read_results, run_embedpool
from tests.support.corpora import TOPICS, generate_tickets, write_csv

NO_RAY = {"RAY_ADDRESS": "no-such-scheme://"}
"""Any attempt to use Ray fails at once."""


def column(path, name="text"):
    return pd.read_csv(path, dtype=str)[name].tolist()


def test_stored_features_are_the_transformers(everything, elmo_modules):
    train, test = (column(everything.folder / f"{split}.csv") for split in ("train", "test"))
    for method in set(everything.methods) - {"nb", "chars", "stack"}:
        model, _, pooling = method.partition("-")
        featurizer = {
            "tfidf": Tfidf(),
            "fasttext": FastText(everything.folder / "vectors.bin", pooling),
            "elmo": Elmo(elmo_modules / "hot", pooling),
        }[model]
        rows, stored = read_features(everything.run, method, "test")
        assert rows.tolist() == list(range(len(test)))
        assert sparse.issparse(stored) == (method == "tfidf")
        assert abs(stored - featurizer.fit(train).transform(test)).max() < (
            5e-3 if method == "elmo-concat" else 1e-4
        ), method


def test_plain_libraries_read_the_features(everything):
    folder = everything.run / "features/fasttext-mean/train"
    schema = pq.read_table(folder).schema
    assert (schema.field("row").type, schema.field("features").type) == (pa.int64(), pa.list_(pa.float32(), 12))
    assert pd.read_parquet(folder)["id"][7] == "0007"
    assert pl.read_parquet(folder / "*.parquet")["features"].to_numpy().shape == (400, 12)


def test_results_describe_the_predictions(everything):
    results, truth = read_results(everything.run), column(everything.folder / "test.csv", "label")
    assert (results["format"], set(results["methods"]), results["failures"]) == (3, set(everything.methods), {})
    with open(everything.run / "results.csv") as file:
        table = {row["method"]: row for row in csv.DictReader(file)}
    for name, method in results["methods"].items():
        predictions = pd.read_parquet(everything.run / f"predictions/{name}.parquet")
        assert predictions["label"].tolist() == truth
        assert predictions["id"].tolist() == column(everything.folder / "test.csv", "key")
        assert method["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predictions["predicted"]))
        assert method["f1"] == pytest.approx(metrics.f1_score(truth, predictions["predicted"], average="macro"))
        assert method["accuracy"] == pytest.approx(float(table[name]["accuracy"]))
        assert method["intervals"]["f1"][0] <= method["f1"] <= method["intervals"]["f1"][1]
        assert ("versus_leader" in method) == (name != results["recommendation"]["leader"])
        assert name in everything.output
    assert results["methods"]["tfidf"]["accuracy"] > 0.75 > results["floor"]["accuracy"]
    assert results["methods"]["elmo-mean"]["weights"]["engine"] == "embedpool"
    assert results["recommendation"]["sentence"] in everything.output


def test_the_strongest_words_are_the_topics(everything):
    importance = read_results(everything.run)["word_importance"]
    assert list(importance["strongest"]) == ["tfidf", "fasttext-mean", "fasttext-median", "elmo-mean", "elmo-median"]
    strongest = {word for word, _ in importance["strongest"]["tfidf"][importance["classes"].index("billing")][:8]}
    assert len(strongest & set(TOPICS["billing"].split())) >= 7
    assert len(importance["pairs"]) == 10
    assert importance["pairs"][0]["spearman"] > 0.3


def test_chatter_goes_to_the_log(everything):
    assert "xla" in (everything.run / "run.log").read_text().lower()
    assert "xla" not in everything.output.lower()


def test_a_finished_run_starts_no_ray(everything, copy_of_run):
    before = get_modification_times(copy_of_run / "features") | get_modification_times(copy_of_run / "models")
    run_embedpool(*everything.command, *everything.options, "--out", copy_of_run, env=NO_RAY)
    assert get_modification_times(copy_of_run / "features") | get_modification_times(copy_of_run / "models") == before
    assert read_results(copy_of_run)["methods"] == read_results(everything.run)["methods"]


def test_a_rerun_redoes_only_damaged_shards(everything, copy_of_run):
    cut, gone = (copy_of_run / f"features/fasttext-{each}/00000.parquet" for each in ("mean/train", "sif/test"))
    cut.write_bytes(cut.read_bytes()[:500])
    gone.unlink()
    before = get_modification_times(copy_of_run / "features")
    run_embedpool(*everything.command, *everything.options, "--out", copy_of_run)
    assert {
        path for path, stamp in get_modification_times(copy_of_run / "features").items() if stamp != before.get(path)
    } == {
        cut,
        gone,
    }
    for method, split in (("fasttext-mean", "train"), ("fasttext-sif", "test")):
        assert np.array_equal(
            read_features(copy_of_run, method, split)[1], read_features(everything.run, method, split)[1]
        )


def test_test_labels_and_test_order_change_nothing_that_is_fitted(everything, tmp_path):
    test = pd.read_csv(everything.folder / "test.csv", dtype=str)
    test[::-1].to_csv(tmp_path / "reversed.csv", index=False)
    test.assign(label=np.roll(test["label"], 1)).to_csv(tmp_path / "relabelled.csv", index=False)
    for name in ("reversed", "relabelled"):
        run_embedpool(
            *everything.command,
            "--test",
            tmp_path / f"{name}.csv",
            "--methods",
            "tfidf,nb,stack",
            "--out",
            tmp_path / name,
        )
    backwards, relabelled, original = map(
        read_results, (tmp_path / "reversed", tmp_path / "relabelled", everything.run)
    )
    assert relabelled["recommendation"] == backwards["recommendation"]
    assert relabelled["methods"]["tfidf"]["accuracy"] < 0.6
    for method in ("tfidf", "nb", "stack"):
        first, second = (np.load(tmp_path / name / f"models/{method}.npz") for name in ("reversed", "relabelled"))
        assert all(np.array_equal(first[name], second[name]) for name in first)
    for figure in ("accuracy", "f1", "roc_auc", "log_loss", "intervals"):
        assert backwards["methods"]["nb"][figure] == original["methods"]["nb"][figure]


def test_a_failing_method_leaves_the_others_results(tmp_path, fasttext_model):
    texts, labels = generate_tickets(30)
    write_csv(tmp_path / "data.csv", text=texts, label=labels)
    model = fasttext_model.read_bytes()
    (tmp_path / "bad.bin").write_bytes(model[:10_000] + b"\xff" * 10_000 + model[20_000:])  # NaN in its matrix
    options = ["--methods", "tfidf,fasttext-mean", "--fasttext", "bad.bin"]
    assert "Failed: fasttext-mean: The model gave values that are not finite" in run_embedpool(
        "compare", "data.csv", *options, status=1, cwd=tmp_path
    )
    results = read_results(tmp_path / "runs/data")
    assert (list(results["methods"]), list(results["failures"])) == (["tfidf"], ["fasttext-mean"])
    assert "too small" in results["recommendation"]["sentence"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--methods", "tfdif"], "Did you mean tfidf?"),
        (["--fasttext", "../up={data}/vectors.bin"], "'../up' cannot name a model"),
        (["--fasttext", "gone.bin"], "gone.bin does not exist. Give --fasttext"),
        (["--fasttext", "{data}/test.csv"], "holds no word vectors"),
        (["--elmo", "{url}/elmo/3"], "Cannot download"),
        (["--positive-class", "billing"], "for two classes"),
        (["--out", "{data}/test.csv"], "is a file"),
        (["--out", "relative"], "lost with the job"),
    ],
)
def test_mistakes_get_one_line_before_any_work(everything, server, tmp_path, options, message):
    options = [option.format(data=everything.folder, url=server.url) for option in options]
    environment = NO_RAY if "relative" in options else {}
    command = ["compare", everything.folder / "train.csv", "--methods", "fasttext-mean,elmo-mean"]
    command += [x for kind, source in everything.models.items() if kind not in options for x in (kind, source)]
    output = run_embedpool(*command, "--out", tmp_path / "run", *options, status=2, env=environment)
    assert message in output.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_folder_that_is_not_ours_or_is_in_use_is_refused(everything, copy_of_run, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    assert "which no embedpool run made" in run_embedpool(
        *everything.command, "--out", tmp_path, "--overwrite", status=2
    )
    with FileLock(copy_of_run / ".lock"):
        assert "Another run is writing" in run_embedpool(
            *everything.command, *everything.options, "--out", copy_of_run, status=2
        )


def test_dry_run_announces_and_touches_nothing(everything, server, tmp_path):
    server.files["/elmo/3?tf-hub-format=compressed"] = bytes(2_000_000)
    options = ["--methods", "elmo-mean", "--elmo", f"{server.url}/elmo/3", "--dry-run"]
    output = run_embedpool("compare", everything.folder / "train.csv", *options, "--out", tmp_path / "run")
    assert "elmo/3 (2.0 MB)" in output
    assert "takes roughly" in output
    assert not (tmp_path / "run").exists()


def test_featurize_can_reuse_what_a_run_fitted(everything, tmp_path):
    write_csv(tmp_path / "new.csv", text=column(everything.folder / "test.csv")[:20])
    run_embedpool(
        "featurize",
        tmp_path / "new.csv",
        "--methods",
        "tfidf,fasttext-sif",
        "--reuse",
        everything.run,
        "--out",
        tmp_path / "new",
    )
    for method in ("tfidf", "fasttext-sif"):
        assert (
            abs(
                read_features(tmp_path / "new", method, "all")[1]
                - read_features(everything.run, method, "test")[1][:20]
            ).max()
            < 1e-6
        )


def test_many_shards_give_the_features_of_one_process(tmp_path):
    texts = generate_tickets(3000)[0]
    texts = [f"{texts[n % 3000]} code{n % 7001}" for n in range(61_000)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "many.parquet")
    run_embedpool("featurize", tmp_path / "many.parquet", "--methods", "tfidf", "--out", tmp_path / "run")
    assert len(list((tmp_path / "run/features/tfidf/all").iterdir())) == 7
    rows, stored = read_features(tmp_path / "run", "tfidf", "all")
    assert np.array_equal(rows, np.arange(len(texts)))
    assert abs(stored - Tfidf().fit_transform(texts)).max() < 1e-6
