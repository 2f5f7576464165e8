import hashlib
import io
import json
import random
import re
import threading

import pytest
import torch
import transformers
from safetensors.torch import save_file

from cntrl import Decoding, InputError, Prompt, Storyteller, generate_texts, load_model
from cntrl.chat.cache import open_cache
from cntrl.chat.client import ChatClient
from cntrl.chat.prefix_cache import PrefixCache
from cntrl.chat.records import ChatRequest, ChatResponse
from cntrl.chat.sources import ChatSource
from cntrl.config.settings import BUNDLED_MODELS, ModelSettings
from cntrl.engine.backbone import Backbone
from cntrl.engine.hardware import Hardware
from cntrl.engine.inference import Engine, Prefix
from tests import tiny_models
from tests.judges.helpers import FakeEndpoint, create_completion, create_error, get_prompt

PROMPT = "Nora took the cat to the lake."
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}assistant:"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A tiny `chat` model, and a `model` that has a ranker but no generator."""
    directory = tmp_path_factory.mktemp("chat")
    tiny_models.save_language_model(directory / "chat", "llama", intermediate_size=64, max_position_embeddings=1500)
    (directory / "chat" / "chat_template.jinja").write_text(TEMPLATE)
    encoder = tiny_models.save_encoder(directory / "encoder")
    (directory / "facts.tsv").write_text("HasA\tboat\toar\nAntonym\tcold\thot\n")
    (directory / "model").mkdir()
    ModelSettings(encoder=str(encoder), knowledge=str(directory / "facts.tsv")).save_to_directory(directory / "model")
    size = transformers.AutoConfig.from_pretrained(encoder).hidden_size
    weights = {name: torch.eye(size) for name in ("context_projection", "fact_projection")}
    save_file(weights, directory / "model" / "ranker.safetensors")
    return directory


@pytest.fixture(autouse=True)
def _use_tiny_ranker(directory, monkeypatch, tmp_path):
    monkeypatch.setitem(BUNDLED_MODELS, "default", directory / "model")
    monkeypatch.setenv("CNTRL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CNTRL_FLOAT32", "1")


@pytest.fixture
def endpoint(empty_trust_store):
    with FakeEndpoint() as server:
        server.respond = respond_with_preamble
        yield server


def respond_with_preamble(body):
    """The sentence contains the request's keyword and seed."""
    if match := re.search(r'using "(.+)"\.$', get_prompt(body)):
        return create_completion(f'Sure! Here is the sentence:\n"Amy saw {match[1]} {body["seed"]} times. She left."')
    return create_completion("Keyword: **Boat**")


def get_sentence_bodies(endpoint):
    return [body for body in endpoint.bodies if "Write the" in get_prompt(body)]


def test_an_endpoint_runs_the_four_steps(endpoint, command):
    arguments = "generate", PROMPT, "--model", endpoint.source, "--keywords", "3=cold", "--sentences", 3, "--json"
    result = command("cntrl", *arguments)

    story = json.loads(result.stdout)
    assert (story["system"], story["keywords"]) == ("fake", [[], ["boat"], ["cold"]])
    assert story["knowledge"] == [[], ["boat has oar"], ["cold is the opposite of hot"]]
    _, second_body, third_body = endpoint.bodies
    assert story["sentences"][1:] == [
        f"Nora saw boat {second_body['seed']} times.",
        f"Nora saw cold {third_body['seed']} times.",
    ]
    assert get_prompt(third_body).splitlines() == [
        f"Story: Amy took the cat to the lake. Amy saw boat {second_body['seed']} times.",
        "Hint: cold is the opposite of hot",
        'Write the last sentence using "cold".',
    ]
    assert (third_body["temperature"], "max_tokens" in third_body) == (0.7, False)
    assert "3 requests" in result.stderr
    assert command("cntrl", *arguments).stdout == result.stdout
    assert len(endpoint.bodies) == 3
    assert command("cntrl", *arguments, "--seed", 1).stdout != result.stdout


def test_a_missing_keyword_is_neither_retried_nor_inserted(endpoint):
    endpoint.respond = lambda body: create_completion("It began to rain.")
    [story] = generate_texts(PROMPT, keywords={2: "cold"}, model=endpoint.source, sentences=2).stories
    assert (story.sentences[1], story.forced_sentences, len(endpoint.bodies)) == ("It began to rain.", [], 1)


def test_the_candidate_with_the_keyword_is_selected(endpoint):
    replies = ["It began to rain.", "The water was cold.", "She went home."]
    endpoint.respond = lambda body: create_completion(replies.pop(0))
    options = {"model": f"{endpoint.source},concurrency=1", "sentences": 2, "candidates": 3}
    [story] = generate_texts(PROMPT, keywords={2: "cold"}, **options).stories
    assert (story.sentences[1], story.forced_sentences, replies) == ("The water was cold.", [2], [])


def test_a_reply_without_a_sentence_is_retried_twice(endpoint, command):
    def respond_with_echo(body):
        is_echo = "last sentence" not in get_prompt(body) or len(get_sentence_bodies(endpoint)) < 5
        return create_completion(get_prompt(body) if is_echo else "It began to rain.")

    endpoint.respond = respond_with_echo
    result = command("cntrl", "generate", PROMPT, "--model", endpoint.source, "--sentences", 3, "--json")
    assert json.loads(result.stdout)["sentences"] == [PROMPT, "", "It began to rain."]
    assert "1 sentence left empty" in result.stderr
    assert len({body["seed"] for body in get_sentence_bodies(endpoint)}) == 5


def test_stories_are_concurrent_and_independent_of_their_batch(endpoint, tmp_path):
    barrier = threading.Barrier(3, timeout=60)

    def respond_together(body):
        barrier.wait()
        return respond_with_preamble(body)

    endpoint.respond = respond_together
    stories = load_model(endpoint.source).generate([PROMPT, "It rained.", "Sam ran."], sentences=3)
    endpoint.respond = respond_with_preamble
    assert load_model(endpoint.source, cache_directory=tmp_path).generate("Sam ran.", sentences=3) == stories[2:]
    assert (tmp_path / "responses.sqlite").is_file()


def test_a_branch_requests_only_the_sentences_after_it(endpoint):
    storyteller = Storyteller(endpoint.source)
    [batch] = storyteller.create_batches([Prompt.of(PROMPT, length=4)], seed=0)
    [state] = storyteller.complete_states(batch)
    [variant] = storyteller.generate_stories([state.create_branch(3, ["cold"], "antonym")])
    assert variant.sentences[:2] == state.to_story().sentences[:2]
    assert variant.sentences[2].startswith("Nora saw cold")
    assert storyteller.usage.request_count == 6 + 3


def test_steering_regenerates_and_goes_back(endpoint, command, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("r\n\nb\ncold\n\nq\n"))
    result = command("cntrl", "steer", PROMPT, "--model", endpoint.source)
    first, regenerated, _, restored, steered, _ = re.findall(r"\d of 5  (.*)", result.stderr)
    assert first != regenerated == restored
    assert "cold" in steered
    assert result.stdout.strip() == f"{PROMPT} {steered}"


def test_inapplicable_options_are_rejected(endpoint, command):
    arguments = "generate", PROMPT, "--model", endpoint.source
    assert "no decoding presets" in command("cntrl", *arguments, "--preset", "paper", ok=False).stderr
    with pytest.raises(InputError, match="`top_k` does not apply"):
        Storyteller(endpoint.source, decoding=Decoding(top_k=5))
    with pytest.raises(InputError, match="has no perplexity"):
        Storyteller(endpoint.source).compute_perplexity([[PROMPT, "It rained."]])
    assert not endpoint.bodies
    endpoint.respond = lambda body: create_error(400, "This exceeds the context length.")
    assert "exceeds the context window" in command("cntrl", *arguments, ok=False).stderr


def test_a_stored_response_keeps_its_key(endpoint, tmp_path):
    fields = {"messages": [{"role": "user", "content": "Hi"}], "seed": 0, "default_max_tokens": None, "choices": []}
    key = hashlib.sha256(json.dumps([f"fake@{endpoint.url}", None, 0, fields], sort_keys=True).encode()).hexdigest()
    with open_cache(tmp_path) as cache:
        cache.save_response(key, ChatResponse("Stored", "stop", "fake"))
    client = ChatClient(ChatSource.from_string(endpoint.source), tmp_path)
    assert client.complete_requests([ChatRequest(fields["messages"])])[0].text == "Stored"


@pytest.mark.slow
def test_a_local_model_prefills_the_examples_of_each_step_once(directory, command, monkeypatch):
    suffix_lengths, extend_prefixes = [], Engine.extend_prefixes

    def record_suffixes(engine, prefixes, suffixes):
        suffix_lengths.extend(map(len, suffixes))
        return extend_prefixes(engine, prefixes, suffixes)

    monkeypatch.setattr(Engine, "extend_prefixes", record_suffixes)
    (directory / "prompts.txt").write_text(f"{PROMPT}\nIt rained.\n")
    options = "--model", f"chat:{directory / 'chat'},max_tokens=4", "--sentences", 3, "--json"
    result = command("cntrl", "generate", "--prompts", directory / "prompts.txt", *options)
    assert [len(json.loads(line)["sentences"]) for line in result.stdout.splitlines()] == [3, 3]
    assert len(suffix_lengths) >= 8
    assert sum(length > 200 for length in suffix_lengths) == 2


@pytest.mark.parametrize("max_page_count", [0, 6])
def test_cached_prefixes_match_a_full_prefill(directory, max_page_count):
    engine = Engine(Backbone(str(directory / "chat"), Hardware.detect()))
    prefix_cache, rng, prompts = PrefixCache(engine, max_page_count), random.Random(0), [list(range(1, 70))]
    for _ in range(6):
        prompts = [
            rng.choice(prompts)[: rng.randint(1, 150)] + rng.choices(range(400), k=rng.choice([0, 1, 30]))
            for _ in range(6)
        ]
        logits = engine.compute_logits(prefix_cache.prefill_prompts(prompts))
        expected = engine.compute_logits(engine.extend_prefixes([Prefix()] * len(prompts), prompts))
        torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)
        used_page_count = engine.pool.capacity - len(engine.pool._free_indices)
        assert used_page_count <= max(max_page_count, len(prompts[-1]) // 32 + 1)
