"""The recipe's steps for each family: prepare, train every preset, rehearse a study, and write the tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cntrl.common.files import write_text
from cntrl.common.progress import logger
from evalkit.domains.reply_files import read_reply_prompts
from recipes.steps import StepRunner
from recipes.talk.families import DISPLAY_NAMES, Family
from recipes.talk.shared_triples import filter_pairs
from recipes.talk.tables import HUMAN_SYSTEM, format_section


@dataclass(frozen=True)
class DataSplits:
    train: str
    valid: str
    test: Path


def run_recipe(
    families: Sequence[tuple[Family, DataSplits]],
    knowledge_source: str,
    max_prompts: int,
    size_options: Sequence[str],
    output_directory: Path,
) -> None:
    """`size_options` are passed to `cntrl train`."""
    runner = StepRunner(output_directory)
    for family, splits in families:
        name, family_directory = family.name, output_directory / family.name
        data_directory, study_option = family_directory / "data", ["--study", family_directory / "study"]
        sources = [splits.train, "--valid", splits.valid, "--kind", family.kind, "--knowledge", knowledge_source]
        runner.run_step(f"prepare-{name}", "cntrl", "prepare", *sources, "--out", data_directory)
        test_path = splits.test
        if family.requires_shared_triple:
            unfiltered_directory, data_directory = data_directory, family_directory / family.data_directory_name
            test_path = filter_pairs(unfiltered_directory, test_path, data_directory)
        for preset in family.presets:
            train_command = ["cntrl", "train", "--data", data_directory, "--out", family_directory / preset]
            train_options = ["--preset", preset, "--steps", family.steps, "--validations", 4, *size_options]
            runner.run_step(f"train-{name}-{preset}", *train_command, *train_options)

        prompt_count = min(max_prompts, len(read_reply_prompts(test_path, family.kind)))
        presets = [*reversed(family.published_scores), *family.extra_presets]  # the talk's best system comes first
        system_options = [f"--system={DISPLAY_NAMES[preset]}={family_directory / preset}" for preset in presets]
        system_options.append(f"--system={HUMAN_SYSTEM}=references")
        pairs_command = ["evalkit", "generate-pairs", *study_option, "--prompts", test_path, "--n", prompt_count]
        runner.run_step(f"write-{name}", *pairs_command, *system_options)
        best_and_baseline = f"{DISPLAY_NAMES[presets[0]]}:{DISPLAY_NAMES[family.presets[0]]}"
        rehearsal_command = ["evalkit", "publish-hits", *study_option, "--sandbox", "--rehearse"]
        runner.run_step(f"rehearse-{name}", *rehearsal_command, "--compare", best_and_baseline)
        runner.run_step(f"report-{name}", "evalkit", "report", *study_option)
        write_text(family_directory / "tables.md", format_section(family, family_directory) + "\n")
        logger.info(f"\nWrote {family_directory / 'tables.md'}. The study in that directory has only simulated votes.")
