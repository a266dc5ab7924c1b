import json

import pytest

from featurizers import InputError
from tests.support.corpora import generate_tickets, write_csv
from tests.support.reading import build_corpus

TEXTS, LABELS = generate_tickets(2100)
LATE_LABELS = [""] * 2000 + LABELS[2000:]


def write_columns(path, **columns):
    """Write `columns` as CSV, or as JSON Lines without the empty fields."""
    if path.suffix == ".csv":
        return write_csv(path, **columns)
    rows = (zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True))
    path.write_text("\n".join(json.dumps({name: value for name, value in row if value}) for row in rows))
    return path


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_label_column_that_starts_blank(tmp_path, name):
    path = write_columns(tmp_path / name, text=TEXTS, channel=["mail", "chat", "web"] * 700, queue=LATE_LABELS)
    with pytest.raises(InputError, match="could be 'channel', 'queue'"):
        build_corpus(path)
    assert build_corpus(path, label_column="queue").notices == ["Left out 2,000 rows without a label."]
    assert build_corpus(write_columns(path, text=TEXTS, queue=LATE_LABELS)).columns.label == "queue"


def test_a_field_that_no_record_of_the_test_file_has(tmp_path):
    write_columns(tmp_path / "train.jsonl", text=TEXTS[:50], label=LABELS[:50])
    write_columns(tmp_path / "test.jsonl", body=TEXTS[50:60], label=LABELS[50:60])
    with pytest.raises(InputError, match=r"test\.jsonl has no column 'text'"):
        build_corpus(tmp_path)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_vector_column_is_not_chosen_as_text(tmp_path, name):
    path = write_columns(
        tmp_path / name, embedding=[[n / 7, -1e-5, 2.0] for n in range(50)], body=TEXTS[:50], label=LABELS[:50]
    )
    assert build_corpus(path).columns.text == ("body",)
    with pytest.raises(InputError, match="holds vectors, not texts"):
        build_corpus(path, text_columns=("embedding",))


@pytest.mark.parametrize(
    "format_label", [str.title, "Sent to the {} queue".format, {"billing": "B", "delivery": "D"}.get]
)
def test_a_text_column_that_leaks_the_label(tmp_path, format_label):
    path = write_columns(
        tmp_path / "a.csv", text=TEXTS[:50], tag=list(map(format_label, LABELS[:50])), label=LABELS[:50]
    )
    assert [x.split(".")[0] for x in build_corpus(path, text_columns=("tag", "text")).notices] == [
        "The text column 'tag' spells out the label"
    ]


def test_names_with_a_comma_are_single_labels(tmp_path):
    labels = ["Smith, John", "Smith, Jane", "Smith"]
    assert set(build_corpus(write_columns(tmp_path / "a.csv", text=TEXTS[:60], label=labels * 20)).classes) == set(
        labels
    )


def test_a_label_column_named_like_one_of_its_labels(tmp_path):
    path = write_columns(tmp_path / "a.csv", sms=TEXTS[:60], spam=["spam", "ham"] * 30)
    assert len(build_corpus(path, text_columns=("sms",), label_column="spam").fitting_split) == 48


def test_unlabelled_test_files_are_skipped(tmp_path):
    write_columns(tmp_path / "train.csv", text=TEXTS[:50], label=["a", "b"] * 25)
    write_columns(tmp_path / "test.csv", text=TEXTS[50:70])
    corpus = build_corpus(tmp_path)
    assert (len(corpus.splits["test"]), "have no labels" in corpus.notices[0]) == (10, True)
    with pytest.raises(InputError, match="no column 'label'"):
        build_corpus(tmp_path / "train.csv", test=str(tmp_path / "test.csv"))


def test_classes_named_like_splits(tmp_path):
    for number, text in enumerate(TEXTS[:30]):
        (directory := tmp_path / ["billing", "testing", "training"][number % 3]).mkdir(exist_ok=True)
        (directory / f"{number}.txt").write_text(text)
    assert build_corpus(tmp_path).classes == ["billing", "testing", "training"]


def test_language_detection_and_option(tmp_path):
    german = [f"Das Paket mit der Nummer {n} ist leider noch immer nicht angekommen\x07" for n in range(40)]
    synthetic = [f"w{n}x{n % 7} q{n}" for n in range(40)]
    for texts, options, code in [(german, {}, "de"), (german, {"language": "pt-BR"}, "pt"), (synthetic, {}, "en")]:
        path = write_columns(tmp_path / "a.csv", text=texts, label=LABELS[:40])
        assert build_corpus(path, **options).language == code
    with pytest.raises(InputError, match="two-letter"):
        build_corpus(path, language="german")


def test_the_title_replaces_the_path_in_messages(tmp_path):
    path = write_columns(tmp_path / "a.csv", text=TEXTS[:40], label=LABELS[:40])
    assert build_corpus(path, title="the frame").source == "the frame"
    with pytest.raises(InputError, match=r"^the frame has no column 'x'"):
        build_corpus(path, title="the frame", label_column="x")


def test_an_unknown_encoding(tmp_path):
    (tmp_path / "a.txt").write_text("a text")
    with pytest.raises(InputError, match="--encoding latin-99 is unknown"):
        build_corpus(tmp_path, encoding="latin-99")
