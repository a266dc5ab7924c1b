import pytest

from featurizers import InputError
from featurizers.models.naming import create_named_models
from jobs.planning.request import Request
from jobs.spec import DataSpec, RunSpec
from jobs.store.artifacts import Settings
from jobs.store.manifest import Manifest


def create_test_request(methods=None, language="en", recorded=None, quick=False, **sources):
    spec = RunSpec(DataSpec("", language=language), "", methods and tuple(methods.split(",")), quick=quick)
    previous = Manifest(
        Settings("", "tuned"), {}, {}, {model.name: model for model in create_named_models(recorded or {})}
    )
    return Request(spec, None, previous, None, create_named_models(sources)).select_methods(None)


def list_method_names(*arguments, **options):
    return [method.name for method in create_test_request(*arguments, **options).methods]


@pytest.mark.parametrize(
    ("methods", "options", "expected"),
    [
        ("fasttext-mean", {"fasttext": ["o/x"]}, ["fasttext-mean"]),
        ("fasttext-mean", {"fasttext": ["a=o/x", "b=o/y"]}, ["a-mean", "b-mean"]),
        ("B-max,tfidf", {"fasttext": ["a=o/x", "b=o/y"]}, ["b-max", "tfidf"]),
        ("transformer", {"transformer": ["all-MiniLM-L6-v2", "o/e5"]}, ["all-MiniLM-L6-v2", "e5"]),
        ("elmo-mean", {"elmo": ["untrained:tiny", "http://host/m?a=b"]}, ["untrained-tiny-mean", "m-a-b-mean"]),
        ("tfidf", {"vectors": ["my vectors"]}, ["tfidf", "my vectors"]),
        ("fasttext-max", {"recorded": {"fasttext": ["a=o/x"]}}, ["a-max"]),
        ("fasttext-max,a-idf", {"fasttext": ["b=o/y"], "recorded": {"fasttext": ["a=o/x"]}}, ["b-max", "a-idf"]),
    ],
)
def test_method_names(methods, options, expected):
    assert list_method_names(methods, **options) == expected


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({"fasttext": ["../up=o/x"]}, "cannot name a model"),
        ({"fasttext": ["=o/x"]}, "cannot name a model"),
        ({"vectors": ["a/b"]}, "cannot name a model"),
        ({"vectors": ["stack"]}, "is taken"),
        ({"transformer": ["TFIDF=o/x"]}, "is taken"),
        ({"transformer": ["one/x", "other/X"]}, "Two models or methods"),
        ({"transformer": ["a-mean=o/x"], "fasttext": ["a=o/y"]}, "Two models or methods"),
    ],
)
def test_bad_names(sources, message):
    with pytest.raises(InputError, match=message):
        create_test_request(**sources)


def test_quick():
    assert list_method_names(quick=True) == ["tfidf", "nb", "chars", "transformer"]
    assert create_test_request(quick=True).has_stack
    assert create_test_request(quick=True, elmo=["untrained"]).left_out["elmo-mean"] == "is no part of --quick"


def test_another_language_gets_its_own_defaults():
    request = create_test_request(language="de")
    sources = {method.model.type_name: method.model.source for method in request.methods}
    assert sources["fasttext"] == "facebook/fasttext-de-vectors"
    assert "multilingual" in sources["transformer"]
    assert "elmo" not in sources
    assert "is for English" in request.left_out["elmo-mean"]
    assert list_method_names("elmo-mean", language="de") == ["elmo-mean"]


def test_only_unnamed_methods_may_be_left_out():
    assert {"tfidf", "elmo-mean"} <= create_test_request(fasttext=["o/x"]).optional_methods
    assert "fasttext-mean" not in create_test_request(fasttext=["o/x"]).optional_methods
    assert not create_test_request("elmo-mean").optional_methods
