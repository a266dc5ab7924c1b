"""Find sets of duplicate and near-duplicate texts from their hashes, without pairwise comparison."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurizers.threads import map_in_threads
from jobs.duplicates.bloom_filter import BloomFilter
from jobs.duplicates.fingerprints import Fingerprints

MAX_VARIANTS = 20
"""A larger set of texts that differ only in prefix or suffix is treated as a template, not as duplicates."""


def assign_duplicate_ids(normalized_hashes: np.ndarray, blocks: Sequence[Fingerprints]) -> np.ndarray:
    """Return, for each row, the index of the first row in its set of duplicates.

    Exact matches are merged first, so that they remain when the links of a template are discarded.
    """
    starts = np.cumsum([0, *(len(block.word_counts) for block in blocks)], dtype=np.int32)
    offset_blocks = list(zip(blocks, starts.tolist(), strict=False))
    set_ids = np.arange(len(normalized_hashes), dtype=np.int32)
    stripped_rows = (block.stripped_indices.astype(np.int32) + start for block, start in offset_blocks)
    rows = np.concatenate([set_ids, *stripped_rows])
    keys = np.concatenate([*(block.text_hashes for block in blocks), *(block.stripped_hashes for block in blocks)])
    keys[: len(set_ids)] += normalized_hashes * (keys[: len(set_ids)] == 0)  # for texts without words
    set_ids = merge_sets(set_ids, rows[: len(set_ids)], normalized_hashes)
    set_ids = merge_sets(set_ids, rows[: len(set_ids)], keys[: len(set_ids)])
    if len(rows) > len(set_ids):
        set_ids = merge_sets(set_ids, rows, keys, MAX_VARIANTS)
    return merge_sets(set_ids, *_link_extended_texts(offset_blocks, rows, keys), MAX_VARIANTS)


def _link_extended_texts(
    offset_blocks: Sequence[tuple[Fingerprints, int]], rows: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and keys that link each text to the texts that extend it by a few words at one end."""
    key_filter = BloomFilter(keys)

    def find_candidates(block: Fingerprints, start: int) -> list[tuple[np.ndarray, np.ndarray]]:
        trimmed = block.iterate_trimmed_hashes(key_filter.find_candidates)
        return [(indices + start, hashes) for indices, hashes in trimmed]

    matches = chain.from_iterable(map_in_threads(lambda pair: find_candidates(*pair), offset_blocks))
    extended_rows, trimmed_hashes = map(np.concatenate, zip(*matches, strict=True))
    originals = BloomFilter(trimmed_hashes).find_candidates(keys)
    is_match = pc.is_in(trimmed_hashes, pa.array(keys[originals])).to_numpy(zero_copy_only=False)
    linked_rows = np.concatenate([rows[originals], extended_rows[is_match]])
    return linked_rows, np.concatenate([keys[originals], trimmed_hashes[is_match]])


def merge_sets(set_ids: np.ndarray, rows: np.ndarray, keys: np.ndarray, max_size: float = np.inf) -> np.ndarray:
    """Return `set_ids` after transitively merging the sets of `rows` that share a key.

    A merged set takes the smallest id of its parts. More than `max_size` connected sets are left unmerged.
    """
    sorted_keys = np.sort(keys)
    shared = BloomFilter(sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]).find_candidates(keys)
    order = shared[np.argsort(keys[shared])]
    keys, members = keys[order], set_ids[rows[order]]
    if not (is_linked := (keys[1:] == keys[:-1]) & (members[1:] != members[:-1])).any():
        return set_ids
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    nodes, ends = np.unique([members[:-1][is_linked], members[1:][is_linked]], return_inverse=True)
    links = sparse.coo_array((np.ones(is_linked.sum(), bool), tuple(ends.reshape(2, -1))), (len(nodes),) * 2)
    components = connected_components(links, directed=False)[1]
    _, first, sizes = np.unique(components, return_index=True, return_counts=True)
    new_ids = np.arange(set_ids.max() + 1, dtype=set_ids.dtype)
    new_ids[nodes] = np.where(sizes[components] <= max_size, nodes[first[components]], nodes)
    return new_ids[set_ids]
