"""The time that one stage takes within a whole command."""

import json
import sys
import time
from collections import Counter

SECONDS_BY_NAME = Counter()


def instrument_function(owner, name):
    """Wrap the attribute `name` of the class or module `owner`, so that its run time is added to `SECONDS_BY_NAME`."""
    function = getattr(owner, name)

    def run_timed(*args, **kwargs):
        start_time = time.perf_counter()
        result = function(*args, **kwargs)
        SECONDS_BY_NAME[name] += time.perf_counter() - start_time
        return result

    setattr(owner, name, run_timed)


def profile_retrieval(knowledge):
    """Print the percentage of generation spent on retrieval and ranking. Plain sampling maximizes it."""
    from benchmarks.speed.workload import PROMPTS_FILE
    from cntrl import PRESETS, Storyteller
    from cntrl.generation.pipelines.joint import JointPipeline
    from cntrl.knowledge.base import KnowledgeBase
    from cntrl.models.ranker import Ranker

    instrument_function(KnowledgeBase, "open")
    instrument_function(Ranker, "forward")
    instrument_function(JointPipeline, "retrieve_facts")
    instrument_function(Storyteller, "generate")
    Storyteller(knowledge=knowledge, decoding=PRESETS["paper"]).generate(PROMPTS_FILE.read_text().splitlines())
    percentage = 100 * (SECONDS_BY_NAME["forward"] + SECONDS_BY_NAME["retrieve_facts"]) / SECONDS_BY_NAME["generate"]
    print(json.dumps({"value": percentage, "open": SECONDS_BY_NAME["open"], "generate": SECONDS_BY_NAME["generate"]}))


def profile_embedding(*arguments):
    """Print the seconds that `cntrl prepare` spends in the encoder, excluding loading."""
    from cntrl.cli import app
    from cntrl.knowledge import encoder

    instrument_function(encoder, "encode_texts")
    app(["prepare", *arguments], standalone_mode=False)
    print(json.dumps({"value": SECONDS_BY_NAME["encode_texts"]}))


if __name__ == "__main__":
    {"retrieval": profile_retrieval, "embedding": profile_embedding}[sys.argv[1]](*sys.argv[2:])
