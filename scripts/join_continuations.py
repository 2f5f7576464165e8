"""Join the model-written continuations in data/ to their first sentences, which cannot be redistributed.

python scripts/join_continuations.py ROCSTORIES.csv > stories.jsonl
"""

import argparse
import json
import sys
from pathlib import Path

from cntrl.common.files import read_lines
from cntrl.common.tables import TableRequest, read_table
from cntrl.text.tokens import split_sentences

CONTINUATIONS_PATH = Path(__file__).parent.parent / "data" / "model_written.tsv.gz"


def print_stories(corpus_path: Path) -> None:
    corpus = read_table(corpus_path, TableRequest(["storyid", "sentence1"])).cells
    first_sentences = dict(zip(corpus["storyid"], corpus["sentence1"], strict=True))
    rows = [line.split("\t") for line in read_lines(CONTINUATIONS_PATH) if line]
    for story_id, continuation in rows:
        if story_id in first_sentences:
            print(json.dumps({"sentences": [first_sentences[story_id], *split_sentences(continuation)]}))
    match_count = sum(story_id in first_sentences for story_id, _ in rows)
    print(f"Found {match_count:,} of {len(rows):,} first sentences.", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the spring 2016 release, with its storyid column")
    print_stories(parser.parse_args().corpus)
