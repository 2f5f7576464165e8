"""Average a generator's adapter with the one that it was fine-tuned from (Wortsman et al. 2022).

python scripts/average_adapters.py SOURCE_MODEL MODEL      overwrites MODEL/generator
"""

import argparse
from pathlib import Path

from cntrl.engine.weights import load_weights, save_weights

ADAPTER_PATH = Path("generator", "adapter_model.safetensors")


def average_adapters(source_directory: Path, model_directory: Path) -> None:
    source_weights, weights = (load_weights(path / ADAPTER_PATH) for path in (source_directory, model_directory))
    mean_weights = {name: (source_weights[name].float() + weight.float()) / 2 for name, weight in weights.items()}
    save_weights(model_directory / ADAPTER_PATH, mean_weights)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source_model", type=Path)
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    average_adapters(args.source_model, args.model)
