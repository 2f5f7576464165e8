import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

from cntrl.engine.hardware import Hardware
from cntrl.engine.weights import get_trainable_weights
from cntrl.models.bert_ranker import BertRanker
from tests import tiny_models

FLOAT32 = Hardware(torch.device("cpu"), torch.float32)


def test_ranker_computes_equation_2_with_the_segments_of_section_2_4(tmp_path):
    directory = tmp_path / "ranker"
    initial_ranker = BertRanker(str(tiny_models.save_encoder(tmp_path / "encoder", initializer_range=0.2)), FLOAT32)
    initial_ranker.save_checkpoint(directory, get_trainable_weights(initial_ranker))
    ranker = BertRanker.load_for_inference(directory, FLOAT32)
    bert, tokenizer = AutoModel.from_pretrained(directory), AutoTokenizer.from_pretrained(directory)
    projections = load_file(directory / "projections.safetensors")

    def compute_expected(projection_name, text, segment_ids):
        token_ids = torch.tensor([tokenizer.convert_tokens_to_ids(text.split())])
        cls_state = bert(token_ids, token_type_ids=torch.tensor([segment_ids]))[0][0, 0]
        return projections[f"{projection_name}.weight"] @ cls_state

    context_text = "[CLS] dog cat [SEP] it was hot [SEP] [SEP] they left [SEP]"
    expected = compute_expected("context", context_text, [0] * 4 + [1] * 4 + [0, 1, 1, 1])
    actual = ranker.embed_contexts([[(["dog cat"], "it was hot"), ([], "they left")], [([], "it")]])[0]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    expected = compute_expected("fact", "[CLS] wet dog [SEP]", [0] * 4)
    torch.testing.assert_close(ranker.embed_facts(["wet dog", "the goat was happy"])[0], expected, atol=1e-4, rtol=0)
