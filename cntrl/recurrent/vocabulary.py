"""The word-level vocabulary and tokenizer of the recurrent models."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cntrl.common.kinds import Kind
from cntrl.text.casing import restore_case
from cntrl.text.name_mapper import PlaceholderMapper
from cntrl.text.segmentation import normalize_chinese, segment_words
from cntrl.text.tokens import detokenize

PAD, UNKNOWN, END = range(3)
MAX_SENTENCE_WORDS = 60
"""A context sentence is truncated to its last words, and an example with a longer reply is dropped from training."""
_SPECIAL_TOKENS = ("<pad>", "<unk>", "</s>")
_MAX_WORD_LENGTH = 40

EncodedText = list[list[int]]
"""The word ids of each sentence or turn, with the reply last."""


class Vocabulary:
    def __init__(self, words: Sequence[str], counts: Sequence[int]) -> None:
        self.words, self.counts = list(words), list(counts)
        self.ids = {word: word_id for word_id, word in enumerate(self.words)}

    @classmethod
    def from_sentences(cls, sentences: Iterable[Sequence[str]], max_size: int) -> "Vocabulary":
        """Keep the most frequent words. A word that occurs once is excluded, so that `UNKNOWN` is trained too."""
        counts = Counter(word for sentence in sentences for word in (*sentence, _SPECIAL_TOKENS[END]))
        end_count = counts.pop(_SPECIAL_TOKENS[END], 0)
        candidates = [
            (word, count)
            for word, count in counts.most_common()
            if count > 1 and len(word) <= _MAX_WORD_LENGTH and word not in _SPECIAL_TOKENS
        ]
        word_counts = dict(candidates[: max_size - len(_SPECIAL_TOKENS)])
        unknown_count = counts.total() - sum(word_counts.values())
        return cls([*_SPECIAL_TOKENS, *word_counts], [0, unknown_count, end_count, *word_counts.values()])

    def __len__(self) -> int:
        return len(self.words)

    def encode_words(self, words: Iterable[str]) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in words]

    def decode_ids(self, word_ids: Iterable[int]) -> list[str]:
        return [self.words[word_id] for word_id in word_ids]


class WordTokenizer:
    """Converts between one text and lowercase words. For a story, it stores the mapping of names to placeholders."""

    def __init__(self, kind: Kind) -> None:
        self._name_mapper = None if kind.is_dialogue else PlaceholderMapper()

    def tokenize_sentences(self, sentences: Sequence[str]) -> list[list[str]]:
        return list(map(segment_words, self._name_mapper.delexicalize(sentences) if self._name_mapper else sentences))

    def detokenize_words(self, words: Sequence[str]) -> str:
        return normalize_chinese(
            self._name_mapper.relexicalize(" ".join(words)) if self._name_mapper else detokenize(restore_case(words))
        )
