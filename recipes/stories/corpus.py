"""The comparison's stories of the ROCStories test split. They cannot be redistributed, so only hashes are stored."""

from pathlib import Path

from cntrl.common.errors import InputError
from cntrl.common.files import read_lines
from cntrl.text.alignment import compute_prompt_id
from cntrl.text.stories import read_stories

RESULTS_DIRECTORY = Path(__file__).parents[2] / "reports" / "stories"


def read_test_stories(corpus_path: Path, results_directory: Path = RESULTS_DIRECTORY) -> list[list[str]]:
    """Return the sentences of each story whose hash is in story_hashes.txt."""
    stories = {compute_prompt_id(" ".join(story.sentences)): story.sentences for story in read_stories(corpus_path)}
    hashes = list(filter(None, read_lines(results_directory / "story_hashes.txt")))
    if missing_count := sum(story_hash not in stories for story_hash in hashes):
        raise InputError(
            f"{corpus_path} lacks {missing_count} of the {len(hashes)} stories. Give ROCStories' test split."
        )
    return [list(stories[story_hash]) for story_hash in hashes]
