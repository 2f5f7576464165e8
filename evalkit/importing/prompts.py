"""Infers which items share a prompt, from a file's columns or from the texts that were judged."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cntrl.common.tables import strip_column_prefix
from cntrl.text.alignment import compute_prompt_id
from evalkit.importing.columns import map_unique
from evalkit.importing.keys import compute_digest
from evalkit.importing.mapping import normalize_name

_ID_COLUMNS = "prompt promptidx promptindex questionid contextid postid sourceid docid documentid".split()
_TEXT_COLUMNS = "prompttext instruction context firstsentence post question query input source src prefix".split()
"""Normalized names of prompt columns, in order of precedence. One of `_TEXT_COLUMNS` must also contain prose."""
_OUTPUT_COLUMNS = ("text", "story", "output", "response", "generation", "completion", "summary", "translation")
_SIDE_MARKERS = {"1": "2", "0": "1", "a": "b", "left": "right", "first": "second"}
_SYSTEM_COLUMNS = ["system_a", "system_b"]
_FIRST_SENTENCES_SOURCE = "the texts' first sentences"
_MIN_PROMPT_COUNT = 10
_MIN_AGREEMENT = 0.9
_SAMPLE_SIZE = 200


def infer_prompts(votes: pd.DataFrame, inputs: pd.DataFrame, slot: str) -> pd.DataFrame:
    """Return, for one task's `votes`, `prompt` (a cell's text) or `link_a` and `link_b`, and `prompt_source`.

    `inputs` contains the columns of the same rows that have no other role. `slot` is the value of `{n}`, if any.
    The links are the two texts of a pairwise vote, which `link_prompts` resolves.
    """
    prompts = pd.DataFrame("", votes.index, ["prompt", "link_a", "link_b", "prompt_source"], dtype=object)
    if inputs.empty and not (votes[["context", "text_a"]] != "").any(axis=None):
        return prompts
    items = _get_unique_items(votes)
    prose_columns = [name for name in inputs if _is_prose(inputs[name])]
    if (cells := _find_named_prompts(votes, items, inputs, prose_columns, slot)) is not None:
        return prompts.assign(prompt=cells, prompt_source=f"`{cells.name}`")

    is_pairwise = (votes["system_b"] != "").all()
    if slot or (_has_shared_item_ids(items) and not is_pairwise):
        prose_columns = []
    side_columns = list(_find_side_columns(prose_columns)) if is_pairwise else []
    output_columns = {name for pair in side_columns for name in pair}
    output_columns.update(name for name in prose_columns if strip_column_prefix(name) in _OUTPUT_COLUMNS)
    for name in prose_columns:
        cells = inputs[name]
        if name not in output_columns and _joins_items(cells, items) and _is_constant_per_item(cells, votes):
            return prompts.assign(prompt=cells, prompt_source=f"`{name}`")

    if is_pairwise:
        text_pairs = [(votes["text_a"], votes["text_b"])] if (votes["text_b"] != "").any() else []
        text_pairs += [(inputs[name_a], inputs[name_b]) for name_a, name_b in side_columns]
        return prompts.assign(**_infer_from_text_pairs(text_pairs, items))
    if not _has_shared_item_ids(items):
        for texts in [votes["text_a"], *(inputs[name] for name in sorted(output_columns))]:
            if _joins_items(sentence_ids := _compute_first_sentence_ids(texts), items):
                return prompts.assign(prompt=sentence_ids, prompt_source=_FIRST_SENTENCES_SOURCE)
    return prompts


def link_prompts(votes: pd.DataFrame) -> pd.Series:
    """Return a prompt id for each of the distinct rows of `votes`, which have `link_a`, `link_b` and their systems.

    Rows share a prompt if they show the same two texts in any order, or one system's text against different
    systems. A text that is paired with several texts of one system, such as a canned refusal, links nothing.
    """
    pair_ids = _join_unordered_pair(votes["link_a"], votes["link_b"])
    sides = pd.concat(
        pd.DataFrame(
            {
                "pair": pair_ids,
                "output": votes[f"system_{side}"] + "\x1f" + votes[f"link_{side}"],
                "opponent": votes[f"system_{other_side}"],
            }
        )[votes[f"link_{side}"] != ""]
        for side, other_side in ("ab", "ba")
    ).drop_duplicates()
    ambiguous_outputs = sides["output"][sides.duplicated(["output", "opponent"])]
    sides = sides[~sides["output"].isin(ambiguous_outputs)]
    pairs = pd.Index(sorted(set(pair_ids)))
    output_nodes = pd.factorize(sides["output"])[0] + len(pairs)
    node_count = len(pairs) + len(sides)
    edges = coo_array((np.ones(len(sides)), (pairs.get_indexer(sides["pair"]), output_nodes)), (node_count,) * 2)
    components = connected_components(edges, directed=False)[1][: len(pairs)]
    representatives = pd.Series(pairs, pairs).groupby(components).transform("first")
    return map_unique(pair_ids.map(representatives), lambda pair: compute_digest([pair])[:16])


def _find_named_prompts(
    votes: pd.DataFrame, items: pd.DataFrame, inputs: pd.DataFrame, prose_columns: list[str], slot: str
) -> pd.Series | None:
    """Return the first column that has a known prompt name, or is the mapping's `context`, and identifies prompts."""
    candidates = [
        inputs[name]
        for stem in (*_ID_COLUMNS, *_TEXT_COLUMNS)
        for name in (inputs if stem in _ID_COLUMNS else prose_columns)
        if strip_column_prefix(name) in (stem, stem + slot)
    ]
    for cells in [*candidates, votes["context"]]:
        min_count = 2 if strip_column_prefix(str(cells.name)) == "prompt" else _MIN_PROMPT_COUNT
        if not (_identifies_prompts(cells, items, min_count) and _is_constant_per_item(cells, votes)):
            continue
        # A prompt with different wording for each system must not separate the votes that an item id joins.
        if not _has_shared_item_ids(items) or items.groupby(cells[items.index])["systems"].nunique().max() > 1:
            return cells
    return None


def _infer_from_text_pairs(text_pairs: list[tuple[pd.Series, pd.Series]], items: pd.DataFrame) -> dict[str, Any]:
    """Return the columns of `infer_prompts` from the first of `text_pairs` that identifies prompts, if any."""
    for texts_a, texts_b in text_pairs:
        sentence_ids_a, sentence_ids_b = (
            _compute_first_sentence_ids(texts[items.index]) for texts in (texts_a, texts_b)
        )
        if (sentence_ids_a == sentence_ids_b).mean() >= _MIN_AGREEMENT and _identifies_prompts(sentence_ids_a, items):
            return {"prompt": _compute_first_sentence_ids(texts_a), "prompt_source": _FIRST_SENTENCES_SOURCE}
        digests_a, digests_b = (
            map_unique(texts, lambda text: text and compute_digest([normalize_name(text)]))
            for texts in (texts_a, texts_b)
        )
        pair_ids = _join_unordered_pair(digests_a, digests_b)
        merges_items = (items["item"].groupby(pair_ids[items.index]).nunique() > 1).any()
        if _identifies_prompts(pair_ids, items) and (merges_items or not _has_shared_item_ids(items)):
            return {"link_a": digests_a, "link_b": digests_b, "prompt_source": "the texts"}
    return {}


def _has_shared_item_ids(items: pd.DataFrame) -> bool:
    """An item id that recurs across systems already identifies the prompt, unless the sides were swapped."""
    return bool(items["item"].duplicated().any())


def _get_unique_items(votes: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each item and unordered pair of systems, with the index of one of its votes."""
    rows = votes[["item", *_SYSTEM_COLUMNS]].drop_duplicates()
    return rows.assign(systems=_join_unordered_pair(*(rows[side] for side in _SYSTEM_COLUMNS))).drop_duplicates(
        ["item", "systems"]
    )


def _join_unordered_pair(values_a: pd.Series, values_b: pd.Series) -> pd.Series:
    is_ordered = values_a <= values_b
    return values_a.where(is_ordered, values_b) + values_b.where(is_ordered, values_a)


def _identifies_prompts(cells: pd.Series, items: pd.DataFrame, min_count: int = _MIN_PROMPT_COUNT) -> bool:
    """Return false if `cells` are mostly empty, or have few values on many items, as the raters' question does."""
    values = cells[items.index]
    if (values != "").mean() < _MIN_AGREEMENT:
        return False
    item_counts = items.assign(value=values).value_counts([*_SYSTEM_COLUMNS, "value"])
    return bool(values.nunique() >= min_count or item_counts.max() == 1)


def _is_constant_per_item(cells: pd.Series, votes: pd.DataFrame) -> bool:
    value_counts = cells.groupby([votes[name] for name in ("item", *_SYSTEM_COLUMNS)]).nunique()
    return bool((value_counts == 1).mean() >= _MIN_AGREEMENT)


def _joins_items(cells: pd.Series, items: pd.DataFrame) -> bool:
    """Return whether `cells` identify prompts and link most items to one with the other order or another system."""
    variant_counts = items.groupby(cells[items.index])["system_a"].transform("nunique")
    return _identifies_prompts(cells, items) and bool((variant_counts > 1).mean() >= 0.5)


def _is_prose(cells: pd.Series) -> bool:
    """Return whether most sampled values have three or more words or CJK characters, and are not timestamps."""
    sample = pd.Series(cells.unique()[:_SAMPLE_SIZE], dtype=object)
    has_words = sample.map(lambda text: len(re.findall(r"[\u3040-\u9fff]|[^\W\d_]\S*", text)) >= 3)
    return bool((has_words & ~sample.str.contains(r"\d:\d\d:\d\d")).mean() > 0.5)


def _find_side_columns(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield pairs such as `sum1` and `sum2`, `story_a` and `story_b`, or `left_text` and `right_text`."""
    for pair in combinations(sorted(names, key=strip_column_prefix), 2):
        name_a, name_b = map(strip_column_prefix, pair)
        if any(
            name_a[: match.start()] + replacement + name_a[match.end() :] == name_b
            for marker, replacement in _SIDE_MARKERS.items()
            for match in re.finditer(marker, name_a)
        ):
            yield pair


def _compute_first_sentence_ids(texts: pd.Series) -> pd.Series:
    """Return the prompt id of each text's first sentence, or an empty string if no second sentence follows."""

    def compute_first_sentence_id(text: str) -> str:
        match = re.match(r"(.{12,}?[.!?])\s+\S", text, re.DOTALL)
        return compute_prompt_id(match[1]) if match else ""

    return map_unique(texts, compute_first_sentence_id)
