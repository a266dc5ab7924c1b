"""The tokenizer of a model that runs without sentence-transformers."""

from tokenizers import Tokenizer, normalizers

from featurizers.models.transformer.config import Config


def read_tokenizer(config: Config) -> Tokenizer:
    """Return a tokenizer that neither pads nor truncates."""
    tokenizer = Tokenizer.from_file(str(config.body / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if config.lower_case:
        existing = [tokenizer.normalizer] if tokenizer.normalizer else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *existing])
    return tokenizer
