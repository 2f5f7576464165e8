import random

import pytest
import torch
from torch import nn

from cntrl.common.kinds import Kind
from cntrl.config.recurrent import RECURRENT_PRESETS
from cntrl.config.settings import PRESETS
from cntrl.recurrent.cells import CellState, create_gru_step, create_lstm_step
from cntrl.recurrent.decoding import TokenSampler
from cntrl.recurrent.log_normalizer import compute_log_normalizer
from cntrl.recurrent.plan_and_write import PlanAndWrite
from cntrl.recurrent.shared_matrix import SharedMatrix
from cntrl.recurrent.topics import WORD_TYPES
from cntrl.recurrent.typed import compute_log_gumbel_softmax
from cntrl.recurrent.vocabulary import END
from tests.recurrent.toy_tasks import (
    CUES,
    INTERROGATIVES,
    NOUN_BY_CUE,
    NOUNS,
    ORDINARY_WORDS,
    TEST_CUES,
    TRAIN_CUES,
    TYPE_BY_WORD_ID,
    VOCABULARY,
    build_batch,
    create_network,
    encode_text,
    generate_replies,
    train_network,
)

PRESET_KINDS = [(preset, kinds[0]) for preset, kinds in RECURRENT_PRESETS.items()] + [("seq2seq", Kind.ENDINGS)]
parametrize_presets = pytest.mark.parametrize(("preset", "kind"), PRESET_KINDS)


def make_random_texts(kind):
    """Return texts of different lengths. The first has no word with a graph or a topic word."""
    rng, sentence_count = random.Random(1), 2 if kind.is_dialogue else 4
    word_ids = range(END + 1, len(VOCABULARY))
    texts = [[rng.choices(word_ids, k=rng.randint(1, 9)) for _ in range(sentence_count)] for _ in range(5)]
    return [encode_text(*["so it is"] * sentence_count), *texts]


def compute_accuracy(network, cues, build_context):
    """Return the fraction of `cues` for which the reply to `build_context(cue)` is the cue's noun."""
    replies = generate_replies(network, [encode_text(*build_context(cue)) for cue in cues])
    return sum(reply == NOUN_BY_CUE[cue] for reply, cue in zip(replies, cues, strict=True)) / len(cues)


@parametrize_presets
@torch.no_grad()
def test_distributions_sum_to_one_and_match_the_scored_probabilities(preset, kind):
    network, batch = create_network(preset, kind, layers=2), build_batch(make_random_texts(kind))
    encoded, reply = network.encode_context(batch[:-1]), batch[-1]
    if isinstance(network, PlanAndWrite):
        encoded = encoded._replace(conditioning=reply[:, :1])
    decoded = network.run_teacher_forcing(encoded, reply)
    log_probabilities = network.predict_words(encoded, decoded)
    sampler = TokenSampler([random.Random(seed) for seed in range(len(log_probabilities))])
    for distribution in (log_probabilities, network.predict_for_sampling(encoded, decoded, sampler)):
        torch.testing.assert_close(distribution.exp().sum(-1), torch.ones(len(log_probabilities)))
    targets = reply[decoded.mask]
    expected = log_probabilities.gather(1, targets[:, None])
    torch.testing.assert_close(network.predict_words(encoded, decoded, targets), expected)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["ta", "erm", "std", "htd", "copynet", "ccm", "ie-ga", "plan-and-write"])
@torch.no_grad()
def test_scoring_does_not_leak_information_from_the_reply(preset):
    """If a word's type, entity or keyword leaked, the probabilities of all one-word replies would sum to over 1."""
    start = int(RECURRENT_PRESETS[preset][0].is_dialogue)
    network = train_network(
        create_network(preset), lambda rng: ["so", rng.choice(CUES), rng.choice(NOUNS)][start:], step_count=25
    )
    context = encode_text("so", CUES[0])[start:]
    batch = build_batch([[*context, [word_id]] for word_id in range(1, len(VOCABULARY))])
    assert 0.05 < (-network.compute_nll(batch, len(context))).exp().sum() <= 1


@parametrize_presets
@torch.no_grad()
def test_padding_and_batching_do_not_change_results(preset, kind, monkeypatch):
    monkeypatch.setattr("cntrl.recurrent.seq2seq.MAX_GENERATED_WORDS", 8)  # an untrained network rarely stops
    network, texts = create_network(preset, kind), make_random_texts(kind)
    context_count, contexts = len(texts[0]) - 1, [text[:-1] for text in texts]
    expected_nll = torch.cat([network.compute_nll(build_batch([text]), context_count) for text in texts])
    torch.testing.assert_close(network.compute_nll(build_batch(texts), context_count), expected_nll)
    expected_loss = sum(network.compute_loss(build_batch([text])) for text in texts)
    torch.testing.assert_close(network.compute_loss(build_batch(texts)), expected_loss)
    for decoding in (None, PRESETS["paper"]):
        expected_replies = [generate_replies(network, [context], decoding=decoding)[0] for context in contexts[:3]]
        assert generate_replies(network, contexts, decoding=decoding)[:3] == expected_replies


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["std", "htd"])
def test_predicted_type_determines_the_generated_word(preset):
    prefix = " ".join(CUES[:4])
    words_by_trigger = {"so": INTERROGATIVES, "it": NOUNS[:4], "and": ORDINARY_WORDS}

    def sample_text(rng):
        trigger = rng.choice(list(words_by_trigger))
        return [f"{prefix} {trigger}", rng.choice(words_by_trigger[trigger])]

    network = train_network(create_network(preset), sample_text, step_count=60)
    posts = [encode_text(f"{prefix} {trigger}") for trigger in words_by_trigger]
    for reply, expected_words in zip(generate_replies(network, posts), words_by_trigger.values(), strict=True):
        assert reply.split()[0] in expected_words
    for forced_type in WORD_TYPES:  # overrides the type that the post calls for
        network.type_layer.bias.data = 100 * nn.functional.one_hot(torch.tensor(forced_type), 3).float()
        with torch.no_grad():
            encoded = network.encode_context(build_batch([[*post, [END]] for post in posts])[:1])
            decoded = network.run_teacher_forcing(encoded, torch.full((3, 1), END))
            top_word_ids = network.predict_words(encoded, decoded).argmax(-1)
        assert (TYPE_BY_WORD_ID[top_word_ids] == forced_type).sum() >= 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "generalizes"),
    [("htd", True), ("ta", True), ("ccm", True), ("seq2seq", False)],
)
def test_unseen_post_is_answered_only_with_topic_words_or_triples(preset, generalizes):
    network = train_network(create_network(preset), lambda rng: [cue := rng.choice(TRAIN_CUES), NOUN_BY_CUE[cue]], 80)
    assert compute_accuracy(network, TRAIN_CUES, lambda cue: [cue]) >= 0.9
    test_accuracy = compute_accuracy(network, TEST_CUES, lambda cue: [cue])
    assert test_accuracy >= 0.9 if generalizes else test_accuracy <= 0.6


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["seq2seq", "hlstm", "ie", "ie-ga", "ie-ca", "plan-and-write"])
def test_ending_depends_on_an_earlier_context_sentence(preset):
    def build_context(cue):
        return [f"the {cue} .", "so it"]

    def sample_story(rng):
        cue = rng.choice(CUES[:4])
        return [*build_context(cue), NOUN_BY_CUE[cue]]

    network = train_network(create_network(preset, Kind.ENDINGS), sample_story, step_count=50)
    assert compute_accuracy(network, CUES[:4], build_context) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "generalizes"), [("ie-ga", True), ("ie-ca", True), ("ie", False)])
def test_unseen_word_is_resolved_only_with_its_graph(preset, generalizes):
    network = create_network(preset, width=48)
    train_network(network, lambda rng: ["so", cue := rng.choice(TRAIN_CUES), NOUN_BY_CUE[cue]], step_count=100)
    test_accuracy = compute_accuracy(network, TEST_CUES, lambda cue: ["so", cue])
    assert test_accuracy >= 0.8 if generalizes else test_accuracy <= 0.6


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["memnet", "hlstm-ga", "hlstm-ca"])
def test_reply_is_read_from_the_graph_if_the_encoder_has_no_input(preset):
    network = create_network(preset)
    network.encoder.register_forward_pre_hook(lambda _, inputs: torch.zeros_like(*inputs))
    train_network(network, lambda rng: [cue := rng.choice(TRAIN_CUES), NOUN_BY_CUE[cue]], step_count=60)
    assert compute_accuracy(network, TEST_CUES, lambda cue: [cue]) >= 0.8  # chance is 0.25


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "copies"), [("hlstm-copy", True), ("hlstm", False)])
def test_unseen_context_word_is_generated_only_by_copying(preset, copies):
    network = train_network(create_network(preset), lambda rng: [cue := rng.choice(TRAIN_CUES), "so", cue], 40)
    replies = generate_replies(network, [encode_text(cue, "so") for cue in TEST_CUES])
    accuracy = sum(map(str.__eq__, replies, TEST_CUES)) / len(TEST_CUES)
    assert accuracy >= 0.8 if copies else accuracy <= 0.2


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "copies"), [("copynet", True), ("memnet", False)])
def test_unseen_entity_is_generated_only_by_copying(preset, copies):
    """No training text contains `horse`, which is the entity of a quarter of the cues."""
    test_cues = [cue for cue in CUES if NOUN_BY_CUE[cue] == "horse"]
    train_cues = [cue for cue in CUES if cue not in test_cues]
    network = train_network(create_network(preset), lambda rng: [cue := rng.choice(train_cues), NOUN_BY_CUE[cue]], 30)
    accuracy = compute_accuracy(network, test_cues, lambda cue: [cue])
    assert accuracy >= 0.8 if copies else accuracy <= 0.2


@pytest.mark.parametrize(("preset", "supervises_gate"), [("ccm", True), ("copynet", False)])
@torch.no_grad()
def test_only_ccm_adds_a_gate_loss_to_the_likelihood(preset, supervises_gate):
    network, batch = create_network(preset), build_batch([encode_text(CUES[0], f"the {NOUN_BY_CUE[CUES[0]]}")])
    assert (network.compute_loss(batch) - network.compute_nll(batch, 1).sum() > 1e-3) == supervises_gate


@pytest.mark.slow
def test_plan_and_write_follows_its_storyline():
    network = train_network(create_network("plan-and-write"), lambda rng: ["so", f"the {rng.choice(NOUNS)} ."], 60)
    replies = generate_replies(network, [encode_text("so")] * len(NOUNS), keywords=encode_text(*NOUNS))
    assert replies == [f"the {noun} ." for noun in NOUNS]


def test_incremental_encoding_loss_includes_the_context_sentences():
    network, batch = create_network("ie"), build_batch(make_random_texts(Kind.ENDINGS))
    expected = sum(network.compute_nll(batch[: count + 1], context_count=count).sum() for count in (1, 2, 3))
    torch.testing.assert_close(network.compute_loss(batch), expected)


def test_gumbel_softmax_selects_each_type_with_its_probability():
    probabilities = torch.tensor([0.7, 0.1, 0.2])
    uniform_samples = torch.rand(20_000, 3, generator=torch.Generator().manual_seed(0))
    masks = compute_log_gumbel_softmax(probabilities.log(), uniform_samples, noise_scale=1, temperature=0.01).exp()
    torch.testing.assert_close(masks.mean(0), probabilities, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("cell_class", "create_step"), [(nn.LSTMCell, create_lstm_step), (nn.GRUCell, create_gru_step)]
)
def test_cell_outputs_and_gradients_match_torch(cell_class, create_step):
    torch.manual_seed(0)
    cell, inputs, initial_state = cell_class(5, 4), torch.randn(6, 3, 5, requires_grad=True), torch.randn(3, 4)
    run_step, is_lstm = create_step(cell), cell_class is nn.LSTMCell
    state = CellState(initial_state, initial_state)
    torch_state = (initial_state, initial_state) if is_lstm else initial_state
    for step_input in inputs:
        state, torch_state = run_step(step_input, state), cell(step_input, torch_state)
    outputs = state.hidden, torch_state[0] if is_lstm else torch_state
    torch.testing.assert_close(*outputs)
    gradients = [torch.autograd.grad(output.square().sum(), [inputs, *cell.parameters()]) for output in outputs]
    torch.testing.assert_close(*gradients)


def test_log_normalizer_and_its_gradients_match_torch():
    torch.manual_seed(0)
    inputs = [(30 * torch.randn(shape, dtype=torch.double)).requires_grad_() for shape in ((37, 4), (9, 4), (9,))]
    outputs = compute_log_normalizer(*inputs), nn.functional.linear(*inputs).logsumexp(1, keepdim=True)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in outputs))


@parametrize_presets
def test_every_parameter_gets_a_gradient_under_autocast(preset, kind):
    network = create_network(preset, kind, width=8).train()
    with torch.autocast("cpu", torch.bfloat16), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        loss = network.compute_loss(build_batch(make_random_texts(kind)))
    loss.backward()
    for name, parameter in network.named_parameters():
        assert not parameter.requires_grad or 0 < parameter.grad.norm() < torch.inf, name


def test_batched_shared_matrix_passes_gradcheck():
    def attend_twice(values, query):
        shared = SharedMatrix(values)
        context_vector = shared.combine_rows(shared.apply_linear(query).softmax(-1))
        return shared.combine_rows(shared.apply_linear(context_vector)) + shared.matrix.sum()

    values, query = (torch.randn(2, row_count, 4, dtype=torch.double, requires_grad=True) for row_count in (3, 1))
    assert torch.autograd.gradcheck(attend_twice, (values, query))
