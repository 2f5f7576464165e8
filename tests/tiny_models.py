"""Small random models and synthetic stories, so that the real pipeline runs offline in seconds."""

import random

ANIMALS = ["dog", "cat", "horse", "bird", "goat", "fish"]
PLACES = ["park", "farm", "lake", "market", "school"]
FEELINGS = ["happy", "hot", "wet", "clean", "strong"]
NAMES = ["Victor", "Nora", "Kevin", "Julia"]


def make_stories(count, seed=0):
    rng = random.Random(seed)
    stories = []
    for _ in range(count):
        name, animal, location, feeling = map(rng.choice, (NAMES, ANIMALS, PLACES, FEELINGS))
        stories.append(
            [
                f"{name} took the {animal} to the {location} on day {rng.randrange(1000)}.",
                f"It was {feeling}.",
                f"{name} bought a {rng.choice(ANIMALS)}.",
                f"They left the {rng.choice(PLACES)}.",
                f"Everyone felt {rng.choice(FEELINGS)}.",
            ]
        )
    return stories


def make_triples():
    words = ANIMALS + PLACES + FEELINGS
    return [("RelatedTo", head, tail) for head in words for tail in words if head != tail]


def _make_tokenizer_corpus():
    markers = "\n1 2 3 4, a: b; c | John Amy [MALE] [FEMALE] SEP EOK OS relates to"
    return [" ".join(story) + markers for story in make_stories(60)] + list(map(" ".join, make_triples()))


def save_language_model(directory, family="gpt2", **config_overrides):
    import torch
    import transformers
    from tokenizers import ByteLevelBPETokenizer

    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(
        _make_tokenizer_corpus(), vocab_size=450, special_tokens=["<|endoftext|>"], show_progress=False
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, bos_token="<|endoftext|>", eos_token="<|endoftext|>"
    )
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 1024}
    token_config = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config_fields = sizes | token_config | {"initializer_range": 0.15} | config_overrides
    if family == "gemma3":  # a composite config, which nests the language model next to a vision encoder
        vision_config = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config_fields = {"text_config": config_fields, "vision_config": vision_config, "initializer_range": 0.15}
    config = transformers.AutoConfig.for_model(family, **config_fields)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def save_encoder(directory, family="bert", **config_overrides):
    import torch
    import transformers

    words = sorted(set(filter(str.isalpha, " ".join(_make_tokenizer_corpus()).lower().replace(".", " ").split())))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *words]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=len(vocabulary), **sizes | config_overrides)
    model = transformers.T5EncoderModel(config) if family == "t5" else transformers.AutoModel.from_config(config)
    model.save_pretrained(directory)
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=512).save_pretrained(directory)
    return directory
