"""Detect the language of the texts."""

import pyarrow as pa
import pyarrow.compute as pc
import regex

from featurizers.errors import InputError
from featurizers.text.tokenizing import UNSPACED

_SAMPLE_TEXTS = 300
_SAMPLE_CHARACTERS = 200
_MACROLANGUAGES = {"ary": "ar", "arz": "ar", "wuu": "zh", "yue": "zh"}


def create_language_sample(texts: pa.Array) -> str:
    sample = pc.utf8_slice_codeunits(texts[:: max(1, len(texts) // _SAMPLE_TEXTS)], 0, _SAMPLE_CHARACTERS)
    return " ".join(sample.to_pylist())


def detect_language(sample: str) -> str:
    """Return the ISO 639-1 code of the main language of `sample`, or "en" if that is unclear."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    code, probability = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True).classify(sample)
    code = _MACROLANGUAGES.get(code, code)
    return code if probability >= 0.5 and len(code) == 2 else "en"


def is_unspaced(texts: pa.Array) -> bool:
    """Return whether most of the first 200 `texts` are in a script written without spaces."""
    return bool(pc.mean(pc.match_substring_regex(texts[:200], f"[{UNSPACED}]{{4}}")).as_py() > 0.5)


def parse_language_code(language: str) -> str:
    """Return the value of --language without its region: "pt" for "pt-BR"."""
    if not (code := regex.fullmatch(r"([a-z]{2})([-_]\w+)?", language.lower())):
        raise InputError(f"--language takes a two-letter ISO 639-1 code such as en or de, not {language!r}.")
    return code[1]
