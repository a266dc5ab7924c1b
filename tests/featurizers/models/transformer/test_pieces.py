from hypothesis import given
from hypothesis import strategies as st

from featurizers.models.transformer.pieces import FEW_TOKENS, Cutter, Piece, batch_by_length, pack_pieces
from tests.support.transformers import create_word_piece_tokenizer

TOKENIZER = create_word_piece_tokenizer()
WORDS = st.one_of(st.sampled_from(["refund", "the", "!", "映"]), st.text("xyz", min_size=1, max_size=20))


@given(st.lists(WORDS, min_size=1, max_size=60).map(" ".join), st.integers(8, 40), st.sampled_from(["", "query: "]))
def test_pieces_fit_the_window_and_hold_every_token_once(text, window, prompt):
    cutter = Cutter(TOKENIZER, window, prompt)
    pieces = cutter.cut_texts([text], cutter.tokenize_texts([text]))
    *head, tail = TOKENIZER.encode(prompt).ids
    assert all(len(x.ids) <= window and x.ids[: len(head)] == head and x.ids[-1] == tail for x in pieces)
    assert [token for x in pieces for token in x.ids[len(head) : -1]] == TOKENIZER.encode(text).ids[1:-1]
    assert "".join(x.text for x in pieces).replace(" ", "") == text.replace(" ", "")
    assert abs(sum(x.share for x in pieces) - 1) < 1e-9
    assert (len(pieces) == 1) == (len(TOKENIZER.encode(prompt + text)) <= window)
    if window > 24:  # no word is longer than a piece
        assert " ".join(x.text for x in pieces) == text


@given(st.lists(st.integers(3, 200), max_size=80))
def test_batches_respect_the_token_limit(lengths):
    batches = list(batch_by_length([Piece(n, "", [0] * length, range(0), 1) for n, length in enumerate(lengths)], 128))
    assert sorted(piece.text_index for batch in batches for piece in batch) == list(range(len(lengths)))
    for sizes in ([len(piece.ids) for piece in batch] for batch in batches):
        assert len(sizes) == 1 or len(sizes) * max(sizes) <= 128
        assert len(sizes) * max(sizes) - sum(sizes) <= 128 / 32
        assert min(sizes) > FEW_TOKENS or max(sizes) <= FEW_TOKENS


@given(st.lists(st.integers(3, 200), max_size=80))
def test_unpadded_batches_keep_the_order_and_their_token_limit(lengths):
    pieces = [Piece(n, "", [0] * length, range(0), 1) for n, length in enumerate(lengths)]
    batches = list(pack_pieces(pieces, 500))
    assert [piece for batch in batches for piece in batch] == pieces
    assert all(0 < sum(len(piece.ids) for piece in batch) < 500 + 200 for batch in batches)
