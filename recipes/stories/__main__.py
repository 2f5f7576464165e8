import json
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from cntrl.common.cli import create_app, run_app
from cntrl.common.files import write_text
from cntrl.text.stories import read_stories
from recipes.stories.corpus import RESULTS_DIRECTORY, read_test_stories
from recipes.stories.storage import restore_study, store_study

app = create_app("The blind comparison of reports/stories.md.")
TestSplit = Annotated[Path, typer.Argument(help="ROCStories, or its test split.")]


@app.command("table")
def print_tables(test_split: TestSplit) -> None:
    """Recompute the tables from the stored stories and votes."""
    from recipes.stories.tables import format_tables

    with tempfile.TemporaryDirectory() as directory:
        restore_study(RESULTS_DIRECTORY, read_test_stories(test_split), Path(directory))
        print(format_tables(Path(directory), RESULTS_DIRECTORY))


@app.command("inputs")
def write_inputs(test_split: TestSplit, training_split: Path) -> None:
    """Write prompts.txt, people.jsonl and untuned.jsonl, whose examples are the first two training stories."""
    from recipes.stories.few_shot import continue_stories

    stories = read_test_stories(test_split)
    prompts = [story[0] for story in stories]
    write_text(Path("prompts.txt"), "".join(f"{prompt}\n" for prompt in prompts))
    examples = [story.sentences for story in read_stories(training_split)[:2]]
    for name, outputs in {"people": stories, "untuned": continue_stories(prompts, examples)}.items():
        write_text(Path(f"{name}.jsonl"), "".join(json.dumps({"sentences": output}) + "\n" for output in outputs))


@app.command("store")
def store_results(study: Path) -> None:
    """Copy a study's outputs to reports/stories, without any text of ROCStories."""
    store_study(study, RESULTS_DIRECTORY)


if __name__ == "__main__":
    run_app(app)
