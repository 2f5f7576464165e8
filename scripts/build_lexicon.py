"""Build the tables in cntrl/bundled/lexicon from Princeton WordNet 3.0 and the 1990 US Census first names.

python scripts/build_lexicon.py /usr/share/wordnet dist.male.first dist.female.first
"""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cntrl.text.words import LEXICON_DIRECTORY, STOP_WORDS, get_lemmas

POS_BY_CODE = {"n": "NOUN", "v": "VERB", "a": "ADJ", "s": "ADJ", "r": "ADV"}
FILE_SUFFIX_BY_POS = {"NOUN": "noun", "VERB": "verb", "ADJ": "adj", "ADV": "adv"}
RELATION_BY_POINTER = {"@": "IsA", "#p": "PartOf", "%s": "MadeOf", "*": "Entails", ">": "Causes", "&": "SimilarTo"}
# The numbers of WordNet's lexicographer files.
PERSON_CATEGORY, LOCATION_AND_TIME_CATEGORIES, CONCRETE_CATEGORIES = 18, {15, 17, 28}, {5, 6, 13}
USAGE_POINTER = ";u"  # marks slang, slurs and obscenities
RARE_PERCENT, POPULAR_PERCENT, VERY_POPULAR_PERCENT = 0.005, 0.015, 0.11

SynsetKey = tuple[str, int]
"""The part of speech and the file offset."""


class Pointer(NamedTuple):
    symbol: str
    target: SynsetKey
    source_word_number: int
    target_word_number: int


class Synset(NamedTuple):
    category: int
    words: list[str]
    pointers: list[Pointer]


class Spelling(NamedTuple):
    """A word as one synset capitalizes it."""

    text: str
    category: int
    tag_count: int


class WordNet:
    def __init__(self, directory: Path) -> None:
        self.synsets: dict[SynsetKey, Synset] = {}
        self.senses: dict[tuple[str, str], list[SynsetKey]] = {}
        for pos, suffix in FILE_SUFFIX_BY_POS.items():
            for fields in read_entries(directory / f"data.{suffix}"):
                self.synsets[pos, int(fields[0])] = parse_synset(fields)
            for fields in read_entries(directory / f"index.{suffix}"):
                offsets = fields[-int(fields[2]) :]
                self.senses[fields[0].replace("_", " "), pos] = [(pos, int(offset)) for offset in offsets]
        self.tag_counts: Counter[tuple[str, str, int]] = Counter()
        for sense_key, sense_number, tag_count in read_entries(directory / "cntlist.rev"):
            word, lexical_sense = sense_key.split("%")
            pos = POS_BY_CODE[" nvars"[int(lexical_sense[0])]]
            self.tag_counts[word.replace("_", " "), pos, int(sense_number)] += int(tag_count)

    def iterate_senses(self) -> Iterator[tuple[str, str, int, int, Synset]]:
        """Yield the word, part of speech, sense number, count in the tagged corpus, and synset of every sense."""
        for (word, pos), keys in self.senses.items():
            for sense_number, key in enumerate(keys, 1):
                yield word, pos, sense_number, self.tag_counts[word, pos, sense_number], self.synsets[key]


def read_entries(path: Path) -> Iterator[list[str]]:
    return (line.split() for line in path.read_text().splitlines() if not line.startswith(" "))


def parse_synset(fields: list[str]) -> Synset:
    words_end = 4 + 2 * int(fields[3], 16)
    words = [re.sub(r"\(.*", "", word).replace("_", " ") for word in fields[4:words_end:2]]
    pointer_starts = range(words_end + 1, words_end + 1 + 4 * int(fields[words_end]), 4)
    pointers = [
        Pointer(symbol, (POS_BY_CODE[pos_code], int(offset)), int(word_numbers[:2], 16), int(word_numbers[2:], 16))
        for symbol, offset, pos_code, word_numbers in (fields[start : start + 4] for start in pointer_starts)
    ]
    return Synset(int(fields[1]), words, pointers)


def extract_antonyms(wordnet: WordNet) -> Iterator[tuple[str, str, str, int]]:
    for word, pos, sense_number, _, synset in wordnet.iterate_senses():
        for pointer in synset.pointers:
            if pointer.symbol == "!" and synset.words[pointer.source_word_number - 1] == word and " " not in word:
                antonym = wordnet.synsets[pointer.target].words[pointer.target_word_number - 1]
                if antonym.lower() != word:
                    yield word, pos, antonym, sense_number


def extract_frequencies(wordnet: WordNet) -> list[tuple[str, str, int]]:
    counts: Counter[tuple[str, str]] = Counter()
    for word, pos, _, tag_count, synset in wordnet.iterate_senses():
        if word in synset.words and word.isalpha():
            counts[word, pos] += tag_count
    return [(word, pos, count) for (word, pos), count in counts.items() if count]


def extract_facts(wordnet: WordNet) -> Iterator[tuple[str, str, str]]:
    """Yield triples about the frequent senses of words, and about the first senses of concrete nouns."""

    def is_standard_usage(synset: Synset) -> bool:
        return synset.words[0].islower() and all(pointer.symbol != USAGE_POINTER for pointer in synset.pointers)

    for word, pos, sense_number, tag_count, synset in wordnet.iterate_senses():
        is_concrete = (
            pos == "NOUN" and sense_number == 1 and synset.category in CONCRETE_CATEGORIES and word == synset.words[0]
        )
        is_frequent = tag_count >= 2 or tag_count == 1 == sense_number
        if not ((is_frequent or is_concrete) and get_lemmas(word) and is_standard_usage(synset)):
            continue
        if word != synset.words[0]:
            yield "Synonym", word, synset.words[0]
        for symbol, target_key, _, target_word_number in synset.pointers:
            target = wordnet.synsets[target_key]
            relation = "Antonym" if symbol == "!" else RELATION_BY_POINTER.get(symbol)
            tail = target.words[max(target_word_number - 1, 0)]
            if relation and is_standard_usage(target) and tail != word and (symbol != "&" or get_lemmas(tail)):
                yield "MannerOf" if (relation, pos) == ("IsA", "VERB") else relation, word, tail


def collect_spellings(wordnet: WordNet) -> dict[str, list[Spelling]]:
    """Return the spelling of each sense, by lowercase word."""
    spellings = defaultdict(list)
    for word, _, _, tag_count, synset in wordnet.iterate_senses():
        spellings[word] += [Spelling(text, synset.category, tag_count) for text in synset.words if text.lower() == word]
    return spellings


def is_inflected(word: str) -> bool:
    return any(word not in lemmas for lemmas in get_lemmas(word).values())


def extract_proper_words(wordnet: WordNet) -> Iterator[tuple[str]]:
    for word, spellings in collect_spellings(wordnet).items():
        capitalized = [spelling for spelling in spellings if not spelling.text.islower()]
        capitalized_count = sum(spelling.tag_count + 1 for spelling in capitalized)
        lowercase_count = sum(spelling.tag_count + 1 for spelling in spellings if spelling.text.islower())
        is_known = any(tag_count or category in LOCATION_AND_TIME_CATEGORIES for _, category, tag_count in capitalized)
        is_candidate = word.isalpha() and len(word) > 2 and word not in STOP_WORDS and is_known
        if is_candidate and not is_inflected(word) and capitalized_count > 3 * lowercase_count:
            yield (max(capitalized, key=lambda spelling: spelling.tag_count).text,)


def extract_names(wordnet: WordNet, male_path: Path, female_path: Path) -> Iterator[tuple[str, str, str]]:
    """Yield each first name, its gender, and whether it is also a common `word` or another `proper` noun."""
    male_percents, female_percents = (
        Counter({fields[0].lower(): float(fields[1]) for fields in read_entries(path)})
        for path in (male_path, female_path)
    )
    spellings = collect_spellings(wordnet)
    for name, percent in (male_percents + female_percents).most_common():
        male_fraction = male_percents[name] / percent
        gender = "male" if male_fraction > 0.8 else "female" if male_fraction < 0.2 else "neutral"
        lowercase_counts = [tag_count for text, _, tag_count in spellings[name] if text.islower()]
        proper_counts = [
            tag_count
            for text, category, tag_count in spellings[name]
            if not text.islower()
            and (category in LOCATION_AND_TIME_CATEGORIES or (category != PERSON_CATEGORY and tag_count))
        ]
        is_word = (
            name in STOP_WORDS
            or any(lowercase_counts)
            or len(lowercase_counts) > 1
            or bool(get_lemmas(name) and (lowercase_counts or is_inflected(name)))
        )
        homonym_count = sum(lowercase_counts) + sum(proper_counts)
        is_ambiguous = proper_counts or name == "santa" or len(name) < 3 or name in STOP_WORDS
        is_mostly_name = percent >= VERY_POPULAR_PERCENT and homonym_count <= max(1, percent) and not is_inflected(name)
        if not (is_word or is_ambiguous) or is_mostly_name:
            yield name, gender, ""
        # A rare name that is also a common word is nearly always the word.
        elif percent >= max(POPULAR_PERCENT if is_ambiguous else RARE_PERCENT, homonym_count / 1000):
            yield name, gender, "proper" if proper_counts else "word"


def write_table(file_name: str, header: str, rows: Iterable[tuple[object, ...]]) -> None:
    lines = [header, *dict.fromkeys("\t".join(map(str, row)) for row in rows)]
    (LEXICON_DIRECTORY / file_name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"{file_name}: {len(lines) - 1:,} rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("wordnet", "male_names", "female_names"):
        parser.add_argument(argument, type=Path)
    args = parser.parse_args()
    wordnet = WordNet(args.wordnet)
    write_table("antonyms.tsv", "lemma\tpart\tantonym\tsense", sorted(extract_antonyms(wordnet)))
    write_table("frequencies.tsv", "lemma\tpart\tcount", sorted(extract_frequencies(wordnet)))
    write_table("proper_words.tsv", "word", sorted(extract_proper_words(wordnet)))
    write_table("names.tsv", "name\tgender\talso", extract_names(wordnet, args.male_names, args.female_names))
    write_table("starter_knowledge.tsv", "relation\thead\ttail", sorted(extract_facts(wordnet)))


if __name__ == "__main__":
    main()
