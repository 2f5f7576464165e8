"""The training plan of the transformer presets: settings, components to train or reuse, and the memory check."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cntrl.common.errors import InputError
from cntrl.common.files import attribute_write_errors
from cntrl.common.progress import logger
from cntrl.config.settings import MODEL_PRESETS, ModelSettings, get_model_directory
from cntrl.distributed import ProcessGroup
from cntrl.engine.hardware import Hardware
from cntrl.models.phrase_frequency import TABLE_FILE
from cntrl.training.components import Component, get_components
from cntrl.training.config import TrainingConfig, TrainingRequest
from cntrl.training.context import TrainingContext
from cntrl.training.loop import Objective
from cntrl.training.memory import MemoryEstimator, check_memory, detect_machine
from cntrl.training.plan import build_identity, get_checkpoint_path, get_record_path
from cntrl.training.transformer_data import StoryDataset, convert_to_paper_format, load_story_dataset


@dataclass
class TransformerPlan:
    request: TrainingRequest
    hardware: Hardware
    process_group: ProcessGroup
    dataset: StoryDataset
    settings: ModelSettings
    configs: dict[str, TrainingConfig]
    reusable_components: dict[str, Path]
    """The source model's directory, for each of its finished components whose settings match."""

    @classmethod
    def from_request(
        cls, request: TrainingRequest, hardware: Hardware, process_group: ProcessGroup
    ) -> "TransformerPlan":
        with process_group.main_process_first():
            dataset = load_story_dataset(request.data_directory, hardware)
        source_directory = get_model_directory(request.source_model) if request.source_model else None
        dataset_settings = {"encoder": dataset.encoder_name, "knowledge": dataset.knowledge_sources[0]}
        overrides = {**dataset_settings, **request.settings_overrides}
        settings = _resolve_settings(request.output_directory, source_directory, overrides)
        components = get_components(settings)
        reusable_components = {
            name: source_directory
            for name, component in components.items()
            if source_directory
            and get_record_path(source_directory, name).exists()
            and not _find_changed_settings(component, ModelSettings.load_from_directory(source_directory), settings)
        }
        configs = _build_configs(components, request, list(reusable_components))
        return cls(request, hardware, process_group, dataset, settings, configs, reusable_components)

    @property
    def identity(self) -> dict[str, str]:
        return build_identity(self.dataset.digest)

    def check_requirements(self) -> None:
        for name, config in self.configs.items():
            # Even without the memory check, these two calls reject an unknown model and an indivisible batch size.
            estimator = MemoryEstimator(get_components(self.settings)[name], self.settings)
            micro_batch_size = config.get_micro_batch_size(self.process_group.world_size)
            if self.request.check_memory:
                machine = detect_machine(self.hardware, self.process_group)
                estimate = check_memory(name, estimator, self.request.parallel, micro_batch_size, machine)
                parameter_millions = estimator.parameter_count / 1e6
                logger.info(f"Training the {name} ({parameter_millions:,.0f}M parameters) needs about {estimate}.")

    def initialize_output(self) -> None:
        output_directory = self.request.output_directory
        with self.process_group.main_process_first():
            if self.settings.preset == "paper":
                self.dataset = convert_to_paper_format(self.dataset, self.request.data_directory, self.hardware)
            if self.process_group.is_main_process:
                for name, source_directory in self.reusable_components.items():
                    if name not in self.configs and not get_record_path(output_directory, name).exists():
                        with attribute_write_errors(output_directory):
                            _copy_component(name, source_directory, output_directory)
                self.settings.save_to_directory(output_directory)

    def create_objective(self, component_name: str) -> Objective:
        source_directory = self.reusable_components.get(component_name)
        context = TrainingContext(
            self.dataset,
            self.settings,
            self.hardware,
            self.request.output_directory,
            initial_weights=source_directory / component_name if source_directory else None,
            gradient_checkpointing=self.request.parallel.gradient_checkpointing,
        )
        return get_components(self.settings)[component_name].create_objective(context)


def _resolve_settings(
    output_directory: Path, source_directory: Path | None, overrides: Mapping[str, Any]
) -> ModelSettings:
    """Apply `overrides` to the settings of `output_directory`, else of `source_directory`, else of the preset."""
    existing_settings = ModelSettings.load_if_present(output_directory)
    defaults = existing_settings or (ModelSettings.load_from_directory(source_directory) if source_directory else None)
    if not defaults or defaults.preset != overrides.get("preset", defaults.preset):
        defaults = MODEL_PRESETS[overrides.get("preset", "default")]
    settings = replace(defaults, **overrides)
    settings.validate_options()
    if existing_settings:
        for name, component in get_components(existing_settings).items():
            paths = get_checkpoint_path(output_directory, name), get_record_path(output_directory, name)
            if any(map(Path.exists, paths)) and (
                changed_settings := _find_changed_settings(component, existing_settings, settings)
            ):
                raise InputError(
                    f"The {name} in {output_directory} was trained with a different {changed_settings[0]}. Use a "
                    "new --out."
                )
    return settings


def _build_configs(
    components: Mapping[str, Component], request: TrainingRequest, reusable_names: Sequence[str]
) -> dict[str, TrainingConfig]:
    """Select the components to train, and divide the request's `minutes` among them."""
    if unknown_names := set(request.component_names) - components.keys():
        raise InputError(
            f"--part {min(unknown_names)}: this model has no such part. Choose from {', '.join(components)}."
        )
    if request.component_names:
        names = [name for name in components if name in request.component_names]
    else:
        names = [name for name, component in components.items() if component.time_share and name not in reusable_names]
    if not names:
        raise InputError(f"{request.source_model} has every part with these settings. Use --part to fine-tune one.")
    time_shares = {name: components[name].time_share or 1 for name in names}
    total_minutes, configs = request.config_overrides.get("minutes"), {}
    for name, time_share in time_shares.items():
        minutes = total_minutes and total_minutes * time_share / sum(time_shares.values())
        configs[name] = replace(components[name].config, **{**request.config_overrides, "minutes": minutes})
    return configs


def _find_changed_settings(component: Component, old_settings: ModelSettings, new_settings: ModelSettings) -> list[str]:
    """Return the display names of the settings that `component` depends on and that differ."""
    names = ("preset", *component.depends_on)
    return [name.replace("_", " ") for name in names if getattr(old_settings, name) != getattr(new_settings, name)]


def _copy_component(name: str, source_directory: Path, output_directory: Path) -> None:
    """Copy the component's files. The record is copied last, because it marks the component as finished."""
    output_directory.mkdir(parents=True, exist_ok=True)
    if (source_directory / name).is_dir():
        shutil.copytree(source_directory / name, output_directory / name, dirs_exist_ok=True)
    paths = [source_directory / f"{name}.safetensors"]
    if name == "generator":
        paths.append(source_directory / TABLE_FILE)
    for path in filter(Path.exists, [*paths, get_record_path(source_directory, name)]):
        shutil.copyfile(path, output_directory / path.name)
