"""Construction of item groups from a study's outputs."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple, Self

from cntrl.common.errors import InputError
from cntrl.common.progress import logger
from evalkit.design.groups import Item, ItemGroup
from evalkit.design.registration import read_registrations
from evalkit.study.commands import format_command
from evalkit.study.contents import StudyContents
from evalkit.study.directory import StudyDirectory
from evalkit.study.domain import Domain
from evalkit.study.storage.publications import read_pinned_seed
from evalkit.study.tasks import CONTROLLABILITY, Task
from evalkit.study.votes import TRIAL_ORIGINS, Origin

ALL_PAIRS = "all"
"""The value of `--compare` that selects every pair of systems."""


class _ItemContent(NamedTuple):
    """The values and their order are hashed into the item's key. Changing them republishes every live HIT."""

    id: str
    system_a: str
    system_b: str
    prompt_id: str
    texts: Mapping[str, Any]


def hash_identifier(*parts: Any) -> str:
    """Return an id in MTurk's format. If `parts` includes the study's random id, the other parts cannot be guessed."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24].upper()


class ItemCatalog:
    """All item groups that a study can publish."""

    def __init__(
        self,
        study_path: Path,
        contents: StudyContents,
        tasks: Mapping[str, Task],
        domain: Domain,
        seed: int,
        unfiltered_group_ids: Collection[str] = (),
    ) -> None:
        """The groups in `unfiltered_group_ids` keep their items with identical outputs, and so their HIT keys."""
        self.contents, self.seed, self._unfiltered_group_ids = contents, seed, unfiltered_group_ids
        self._study_path, self._study_id = study_path, contents.settings.id
        self.tasks = {name: task for name, task in tasks.items() if task.question}
        optional_tasks = domain.optional_tasks - contents.settings.tasks.keys()
        self.default_tasks = [name for name in self.tasks if name not in optional_tasks]
        self._prompt_indices = {prompt.id: index for index, prompt in enumerate(contents.prompts)}
        self._outputs = {output.id: output for output in contents.outputs}
        self.display = domain.create_display(contents)
        self._original_outputs = self.display.displayable_outputs
        system_names = dict.fromkeys([*contents.settings.systems, *self._original_outputs])
        self.systems = [name for name in system_names if name in self._original_outputs]
        self.variant_only_systems = [name for name, system in contents.settings.systems.items() if system.variants_only]

    @classmethod
    def from_study(cls, study: StudyDirectory, unfiltered_group_ids: Collection[str] = ()) -> Self:
        """Read the catalog. Once HITs are live, their seed overrides the settings, so that the sample is stable.

        `unfiltered_group_ids` are added to the groups that were registered with their identical outputs.
        """
        with study.open_database() as connection:
            pinned_seed = read_pinned_seed(connection)
        tasks, contents = study.read_tasks(), study.read_contents()
        seed = contents.settings.seed if pinned_seed is None else pinned_seed
        # A sandbox or a rehearsal keeps its HIT keys too, unless the group has a live registration.
        origins = (*TRIAL_ORIGINS, Origin.HUMAN)
        registrations = dict(entry for origin in origins for entry in read_registrations(study, origin).items())
        unfiltered_ids = {group_id for group_id, design in registrations.items() if design.identical_items is None}
        return cls(study.path, contents, tasks, study.domain, seed, unfiltered_ids.union(unfiltered_group_ids))

    def select_groups(
        self, task_names: Sequence[str] = (), comparisons: Sequence[str | tuple[str, str]] = ()
    ) -> list[ItemGroup]:
        """Return the groups of `task_names` and `comparisons`, where a comparison is "A:B", ("A", "B") or "all".

        The defaults are `default_tasks`, and the first system against each of the others.
        """
        if not self.systems:
            raise InputError(
                f"{self._study_path} has no stories to rate. Add some with `{self._format_add_command()}`."
            )
        for name in task_names:
            if name not in self.tasks:
                raise InputError(f"--task {name}: no such task with a question. Choose from {', '.join(self.tasks)}.")
        if ALL_PAIRS in comparisons:
            if len(comparisons) > 1:
                raise InputError(f"--compare {ALL_PAIRS} includes every pair. Give no other --compare with it.")
            comparisons = list(combinations(self.systems, 2))
        pairs = [self._parse_comparison(comparison) for comparison in comparisons]
        systems = list(dict.fromkeys(name for pair in pairs for name in pair)) or self.systems
        pairs = pairs or [(systems[0], system) for system in systems[1:]]

        groups: dict[str, ItemGroup] = {}
        for name in task_names or self.default_tasks:
            task_pairs = pairs if self.tasks[name].kind == "pairwise" else [(system, "") for system in systems]
            if name == CONTROLLABILITY:
                task_pairs = [*task_pairs, *((system, "") for system in self.variant_only_systems)]
            task_groups = [group for pair in task_pairs if (group := self.build_group(name, *pair))]
            self._check_identical_pairs(name, task_pairs, task_groups)
            if task_names and not task_groups:
                requirement = "antonym pairs" if name == CONTROLLABILITY else "two systems that share prompts"
                raise InputError(f"--task {name} needs {requirement}. Add them with `{self._format_add_command()}`.")
            for group in task_groups:
                groups.setdefault(group.id, group)
        return list(groups.values())

    def compute_group_id(self, task_name: str, system_a: str, system_b: str) -> str:
        return hash_identifier(self._study_id, task_name, sorted((system_a, system_b)))

    def build_group(self, task_name: str, system_a: str, system_b: str) -> ItemGroup | None:
        """Return the group, or `None` if it has no items. `system_b` is empty unless the task is pairwise."""
        task = self.tasks.get(task_name)
        if not task or (task.kind == "pairwise") != bool(system_b):
            return None
        location = f"{self._study_path / 'study.toml'}: `tasks.{task_name}`"
        if task.kind == "pairwise" and task.choices:
            raise InputError(f"{location} is pairwise, so its answers are fixed. Remove `choices`.")
        if task.kind != "pairwise" and not 2 <= len(set(filter(None, task.choices))) == len(task.choices):
            raise InputError(f"{location} needs `choices`: two or more different answers.")

        group_id = self.compute_group_id(task_name, system_a, system_b)
        identical_prompts: list[str] | None = None if group_id in self._unfiltered_group_ids else []
        if system_b:
            if identical_prompts is not None:
                identical_prompts = sorted(self.display.find_identical_prompts(system_a, system_b))
            first_system, second_system = sorted((system_a, system_b))
            item_contents = self._iterate_pairwise_items(
                task_name, first_system, second_system, identical_prompts or ()
            )
        elif task_name == CONTROLLABILITY:
            item_contents = self._iterate_antonym_items(system_a)
        else:
            item_contents = self._iterate_single_items(system_a)
        salt: tuple[Any, ...] = (self._study_id, task_name, task.question, task.instructions, task.options)
        salt += self._list_page_settings(task_name)
        items = [
            Item(task_name, *content[:4], hash_identifier(salt, content), content.texts) for content in item_contents
        ]
        return ItemGroup(task_name, task, system_a, system_b, group_id, items, identical_prompts) if items else None

    def _format_add_command(self) -> str:
        return format_command("generate-pairs", self._study_path, "--system", "NAME=SOURCE")

    def _check_identical_pairs(
        self, task_name: str, pairs: Sequence[tuple[str, str]], groups: Sequence[ItemGroup]
    ) -> None:
        """Warn of the `pairs` that have no group because all outputs are identical. Raise if that leaves no group."""
        selected_pairs = {(group.system_a, group.system_b) for group in groups}
        for pair in pairs:
            if pair[1] and pair not in selected_pairs and self.display.find_identical_prompts(*pair):
                message = f"{task_name}: all outputs of {pair[0]} and {pair[1]} are identical, so every vote would tie."
                if not groups:
                    raise InputError(f"{message} Check that the two systems have different sources.")
                logger.warning(f"{message} That pair is skipped.")

    def _list_page_settings(self, task_name: str) -> tuple[Any, ...]:
        """Return the other settings that change a page. It is empty by default, as it was for the first HIT keys."""
        settings, page_fields = self.contents.settings, {"reminder", "prompt_label", "shows_prompt", "shows_reference"}
        task_values = settings.tasks.get(task_name, Task()).model_dump(include=page_fields, exclude_unset=True)
        return tuple(filter(None, (task_values, settings.crowd.messages.model_dump(exclude_defaults=True))))

    def _parse_comparison(self, comparison: str | tuple[str, str]) -> tuple[str, str]:
        # The string is compared with every pair, not split, because a system's name may contain a colon.
        is_string = isinstance(comparison, str)
        label = comparison if is_string else ":".join(comparison)
        pairs = [
            (first_system, second_system)
            for first_system in self.systems
            for second_system in self.systems
            if first_system != second_system
        ]
        matches = [pair for pair in pairs if (":".join(pair) == label if is_string else pair == tuple(comparison))]
        if not matches:
            raise InputError(f"--compare {label}: give two different systems as A:B, from {', '.join(self.systems)}.")
        system_a, system_b = matches[0]
        if not self._original_outputs[system_a].keys() & self._original_outputs[system_b].keys():
            raise InputError(f"--compare {label}: these systems share no prompt. Generate both from the same prompts.")
        return system_a, system_b

    def _get_sort_key(self, prompt_id: str) -> tuple[int, str]:
        """Order prompts identically for every task and system, so that all groups sample the same prompts.

        A study stores its prompts in random order and appends new ones, so adding prompts moves no published item.
        """
        return self._prompt_indices.get(prompt_id, len(self._prompt_indices)), hash_identifier(self.seed, prompt_id)

    def _iterate_pairwise_items(
        self, task_name: str, system_a: str, system_b: str, skipped_prompts: Collection[str]
    ) -> Iterator[_ItemContent]:
        outputs = self._original_outputs.get(system_a, {}), self._original_outputs.get(system_b, {})
        prompt_ids = (outputs[0].keys() & outputs[1].keys()).difference(skipped_prompts)
        for index, prompt_id in enumerate(sorted(prompt_ids, key=self._get_sort_key)):
            side = (index + int(hash_identifier(self.seed, task_name, system_a, system_b, index // 2), 16)) % 2
            first_output, second_output = outputs[side][prompt_id], outputs[1 - side][prompt_id]
            texts = self.display.build_texts([first_output, second_output])
            yield _ItemContent(prompt_id, first_output.system, second_output.system, prompt_id, texts)

    def _iterate_single_items(self, system: str) -> Iterator[_ItemContent]:
        outputs = self._original_outputs.get(system, {})
        for prompt_id in sorted(outputs, key=self._get_sort_key):
            output_id = outputs[prompt_id].id
            texts = self.display.build_texts([outputs[prompt_id]])
            yield _ItemContent(output_id, system, "", prompt_id, texts)

    def _iterate_antonym_items(self, system: str) -> Iterator[_ItemContent]:
        pairs = self.contents.pairs
        for pair in pairs:
            if missing_ids := {pair.original, pair.variant} - self._outputs.keys():
                raise InputError(
                    f"{self._study_path / 'pairs.jsonl'} names a missing story, {min(missing_ids)}. Restore the file."
                )
        for pair in sorted(pairs, key=lambda pair: self._get_sort_key(self._outputs[pair.original].prompt_id)):
            if self._outputs[pair.variant].original_system == system and pair.keyword != pair.antonym:
                texts = self.display.build_antonym_texts(pair)
                yield _ItemContent(pair.variant, system, "", self._outputs[pair.original].prompt_id, texts)
