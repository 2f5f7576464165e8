import pytest

from cntrl.api.training import prepare_data, train_model

FOOD_BY_PET = {"dog": "bone", "cat": "milk", "horse": "hay", "rabbit": "carrot"}
LOCATIONS = "park farm house shop school beach".split()
PAIRS = [
    (f"My {pet} is at the {location} .", f"Does it like {food} ?")
    for pet, food in FOOD_BY_PET.items()
    for location in LOCATIONS
]
STORIES = [
    [f"{name} had a {pet}.", f"They went to the {location}.", "It rained.", "They ran home.", f"{name} gave it {food}."]
    for name, (pet, food) in zip(["Tom", "Fred", "Greg", "Kevin"], FOOD_BY_PET.items(), strict=True)
    for location in LOCATIONS
]
TRAINING_OPTIONS = {"width": 24, "steps": 40, "batch_size": 12, "learning_rate": 0.02, "validations": 1}


@pytest.fixture(scope="session")
def recurrent_directory(tmp_path_factory):
    """Synthetic pairs, stories and facts, their prepared data (named by kind), and tiny models (named by preset)."""
    directory = tmp_path_factory.mktemp("recurrent")
    (directory / "pairs.tsv").write_text("\n".join(map("\t".join, [*PAIRS, ("Hello .", "Good morning .")])))
    (directory / "stories.txt").write_text("\n".join(map(" ".join, STORIES)))
    (directory / "facts.tsv").write_text("\n".join(f"Desires\t{pet}\t{food}" for pet, food in FOOD_BY_PET.items()))
    for kind, source, presets in (
        ("questions", "pairs.tsv", ["htd", "ccm"]),
        ("endings", "stories.txt", ["ie", "plan-and-write"]),
    ):
        prepare_data(directory / source, kind=kind, knowledge=directory / "facts.tsv", out=directory / kind)
        for preset in presets:
            train_model(directory / kind, out=directory / preset, preset=preset, float32=True, **TRAINING_OPTIONS)
    return directory
