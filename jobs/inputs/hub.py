"""Datasets on the Hugging Face hub, as Arrow files in the `datasets` cache."""

import os
from collections.abc import Sequence
from typing import Any

from rich.filesize import decimal

from featurizers.errors import InputError, get_first_line
from featurizers.storage.location import Location
from jobs.spec import DataSpec
from jobs.terminal import print_message, print_notice


class DownloadRequiredError(Exception):
    """Raised by a dry run instead of downloading, with the text and byte counts that the hub reports per split."""

    def __init__(self, texts: dict[str, int], text_bytes: dict[str, int]) -> None:
        self.texts, self.text_bytes = texts, text_bytes


def load_splits(name: str, spec: DataSpec, test_names: Sequence[str]) -> dict[str, list[Location]]:
    """Return the files of "train" and of each candidate for the test set, in order of preference."""
    os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # a request to a host that we do not announce
    import datasets

    datasets.disable_progress_bars()
    print_message(f"Looking up the dataset {name} on the Hugging Face hub.")
    try:
        builder = datasets.load_dataset_builder(name, spec.config)
        if not spec.config and len(builder.builder_configs) > 1:
            others = ", ".join(list(builder.builder_configs)[:20])
            print_notice(f"Using the config {builder.config.name!r}. --config takes: {others}.")
        if not os.path.exists(builder.cache_dir):
            _announce_download(name, builder.info, spec)
        builder.download_and_prepare()
        splits = builder.as_dataset()
    except DownloadRequiredError:
        raise
    except Exception as error:  # datasets and its HTTP client share no narrower base
        raise InputError(
            f"Cannot load {name} from the Hugging Face hub, and it is no local path: "
            f"{' '.join(str(error).split())[:400].rstrip('.') or get_first_line(error)}. "
            "Check the id (and --config), or give a local file or directory."
        ) from error
    train = spec.train_split or "train"
    tests = {"test": spec.test_split} if spec.test_split else {x: x for x in test_names if x in splits and x != train}
    used = {"train": train} | tests
    for split in (split for split in used.values() if split not in splits):
        raise InputError(
            f"{name} has no split {split!r}. Give --train-split and --test-split from: {', '.join(splits)}."
        )
    if unused := [split for split in splits if split not in used.values()]:
        print_notice(f"Not read: the splits {', '.join(unused)} of {name}. See --train-split.")
    return {
        role: [Location.from_path(file["filename"]) for file in splits[split].cache_files]
        for role, split in used.items()
    }


def _announce_download(name: str, info: Any, spec: DataSpec) -> None:
    size = f" ({decimal(info.download_size)})" if info.download_size else ""
    print_message(f"To download: the dataset {name}{size}.")
    if spec.dry_run:
        used = [split for split in (info.splits or {}).values() if split.name in ("train", "test")]
        raise DownloadRequiredError({x.name: x.num_examples for x in used}, {x.name: x.num_bytes for x in used})
