"""A synthetic language, and networks that are small enough to learn it in a second."""

import random
from itertools import product

import numpy as np
import torch

from cntrl.config.recurrent import RECURRENT_PRESETS, RecurrentSettings
from cntrl.recurrent.batching import collate_texts
from cntrl.recurrent.decoding import TokenSampler
from cntrl.recurrent.graphs import WordGraphs
from cntrl.recurrent.lexicon import Lexicon
from cntrl.recurrent.networks import NETWORK_CLASSES
from cntrl.recurrent.plan_and_write import PlanAndWrite
from cntrl.recurrent.topics import INTERROGATIVE, ORDINARY, TOPIC, compute_associations
from cntrl.recurrent.vocabulary import END, PAD, Vocabulary

CUES = ["zo" + "".join(letters) for letters in product("bdfgklmn", "aeiou")]
TRAIN_CUES, TEST_CUES = CUES[:30], CUES[30:]
NOUNS = "cat dog fish horse cake soup rice milk".split()
INTERROGATIVES, ORDINARY_WORDS = "what who why ?".split(), "the it is so and .".split()
VOCABULARY = Vocabulary.from_sentences([[*CUES, *NOUNS, *INTERROGATIVES, *ORDINARY_WORDS]] * 2, max_size=100)
NOUN_BY_CUE = {cue: NOUNS[index % 4] for index, cue in enumerate(CUES)}
TYPE_BY_WORD_ID = np.array(
    [INTERROGATIVE if word in INTERROGATIVES else TOPIC if word in NOUNS else ORDINARY for word in VOCABULARY.words]
)
CPU = torch.device("cpu")


def encode_text(*sentences):
    return [VOCABULARY.encode_words(sentence.split()) for sentence in sentences]


def build_lexicon():
    """Both PMI and the triples link each cue to its noun. The triples also link it to the distractor `milk`."""
    facts = {f"{cue} is a {noun}": f"{cue} {noun}" for cue, noun in NOUN_BY_CUE.items()}
    facts |= {f"milk is near {cue}": f"milk {cue}" for cue in CUES}
    pairs = [encode_text(cue, noun) for cue, noun in NOUN_BY_CUE.items()] * 3
    graphs = WordGraphs.from_facts(facts, VOCABULARY, lambda word: len(word) > 2, max_neighbors=3)
    return Lexicon(VOCABULARY, TYPE_BY_WORD_ID, compute_associations(pairs, TYPE_BY_WORD_ID), graphs)


def create_network(preset, kind=None, width=32, layers=1):
    torch.manual_seed(0)
    settings = RecurrentSettings(preset, kind or RECURRENT_PRESETS[preset][0], width, layers)
    return NETWORK_CLASSES[preset](settings, build_lexicon()).eval()


def build_batch(texts):
    return collate_texts(texts, len(texts[0]) - 1, CPU)


@torch.enable_grad()
def train_network(network, sample_text, step_count):
    """`sample_text(rng)` returns the sentences of one training example."""
    rng, optimizer = random.Random(0), torch.optim.Adam(network.train().parameters(), 0.01, fused=True)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # its overhead dominates at this size
        for _ in range(step_count):
            network.compute_loss(build_batch([encode_text(*sample_text(rng)) for _ in range(32)])).backward()
            optimizer.step()
            optimizer.zero_grad()
    return network.eval()


@torch.no_grad()
def generate_replies(network, contexts, keywords=None, decoding=None):
    sampler = TokenSampler([random.Random(str(context)) for context in contexts], decoding)
    context_batch = collate_texts(contexts, len(contexts[0]), CPU)
    if isinstance(network, PlanAndWrite):
        [replies], _ = network.generate_story(context_batch, torch.tensor(keywords or [[PAD]] * len(contexts)), sampler)
    else:
        replies = network.generate_sentence(network.encode_context(context_batch), sampler)
    return [" ".join(VOCABULARY.decode_ids(row[: row.index(END)])) for row in replies.tolist()]
