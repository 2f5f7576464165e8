"""Small synthetic studies."""

import random

from evalkit.api.study import Study
from evalkit.study.records import AntonymPair, Output

SYSTEMS = ("zebra-model", "quokka-model")
_WORDS = "dog cat park rain lunch garden friend ticket river window bread letter".split()


def create_study(path, prompt_count=4, systems=SYSTEMS, seed=0, placebo=False, **crowd_settings):
    """Create a study in which the first system also has an antonym variant of each story."""
    outputs, pairs = [], []

    def add_output(system, prompt, **fields):
        rng = random.Random(f"{seed} {system} {prompt}")
        continuation = [f"Then she saw the {rng.choice(_WORDS)} near the {rng.choice(_WORDS)}." for _ in range(4)]
        sentences = [f"Mia walked down street number {prompt}.", *continuation]
        outputs.append(
            Output(id=f"{system}/{prompt}", system=system, prompt_id=f"p{prompt}", sentences=sentences, **fields)
        )
        return outputs[-1].id

    for prompt in range(prompt_count):
        original, *_ = [add_output(system, prompt) for system in systems]
        for suffix in ("ant", "placebo") if placebo else ("ant",):
            variant = add_output(f"{systems[0]}-{suffix}", prompt, variant_of=original)
            pair_fields = {"keyword": "happy", "antonym": "sad", "placebo": suffix == "placebo"}
            pairs.append(AntonymPair(original=original, variant=variant, sentence=2, **pair_fields))
    study = Study.open_or_create(path)
    study.write_outputs(outputs, pairs)
    study.update_settings({"systems": {name: {"source": "test"} for name in systems}, "crowd": crowd_settings})
    return study
