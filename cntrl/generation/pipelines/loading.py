"""Loading the pipeline that matches a model's preset, or that of a chat model."""

import hashlib
from pathlib import Path

from cntrl.chat.client import ChatClient
from cntrl.chat.sources import ChatSource
from cntrl.common.cache import get_cache_directory
from cntrl.config.settings import DEFAULT_MODEL, PRESETS, Decoding, ModelSettings, get_model_directory
from cntrl.engine.backbone import Backbone
from cntrl.engine.hardware import Hardware
from cntrl.engine.inference import Engine
from cntrl.engine.weights import load_backbone
from cntrl.generation.candidate_scoring import load_phrase_model
from cntrl.generation.pipelines.chat import BATCH_SIZE, CHAT_DECODING, ChatPipeline, validate_decoding
from cntrl.generation.pipelines.joint import JointPipeline
from cntrl.generation.pipelines.paper import PaperPipeline, Retriever
from cntrl.generation.pipelines.plain import PlainPipeline
from cntrl.knowledge.base import KnowledgeBase
from cntrl.knowledge.encoder import SentenceEncoder
from cntrl.models.bert_ranker import BertRanker, FactEmbedder
from cntrl.models.ranker import Ranker
from cntrl.text.name_mapper import PlaceholderMapper


def load_pipeline(
    model: str | Path, knowledge: str | None, decoding: Decoding | None, hardware: Hardware
) -> PlainPipeline:
    """Load `model`, whose settings supply the default `knowledge` and `decoding`.

    A model without keywords is a baseline, and always uses the paper's decoding.
    """
    if not (settings := ModelSettings.load_if_present(model)):
        return PlainPipeline(Engine(Backbone(str(model), hardware)), PRESETS["paper"])
    decoding = decoding or settings.get_decoding(has_knowledge=bool(knowledge))
    directory, knowledge = get_model_directory(model), knowledge or settings.knowledge

    def load_engine(component_name: str, base_model: str) -> Engine:
        return Engine(load_backbone(directory / component_name, base_model, hardware))

    if settings.preset == "default":
        retrieval = _load_retrieval(directory, settings, knowledge, hardware) if decoding.facts else None
        generator = load_engine("generator", settings.base)
        return JointPipeline(generator, decoding, retrieval, load_phrase_model(model, decoding))
    if settings.preset != "paper":
        return PlainPipeline(load_engine("generator", settings.base), PRESETS["paper"], PlaceholderMapper)
    retriever = None
    if settings.most_facts:
        bert_ranker = BertRanker.load_for_inference(directory / "ranker", hardware)
        ranker_index = KnowledgeBase.open(knowledge, FactEmbedder(bert_ranker, directory / "ranker", hardware))
        encoder = SentenceEncoder(settings.encoder, hardware)
        encoder_index = KnowledgeBase.open(knowledge, encoder)
        retriever = Retriever(settings.most_facts, bert_ranker, ranker_index, encoder, encoder_index)
    generator, predictor = load_engine("generator", settings.base), load_engine("keywords", settings.predictor_base)
    return PaperPipeline(generator, predictor, decoding, settings.planning == "static", retriever)


def load_chat_pipeline(
    source: ChatSource,
    knowledge: str | None,
    decoding: Decoding | None,
    hardware: Hardware,
    cache_directory: Path | None,
) -> ChatPipeline:
    """Load the bundled model's ranker, but not its generator. A local `source` loads its weights on first use."""
    decoding = decoding or CHAT_DECODING
    validate_decoding(decoding)
    if source.is_local and "concurrency" not in source.model_fields_set:
        source = source.model_copy(update={"concurrency": BATCH_SIZE})
    # A cache is locked during requests, so one file for all models would serialize their runs.
    default_directory = get_cache_directory() / "responses" / hashlib.sha256(source.location.encode()).hexdigest()[:16]
    client = ChatClient(source, cache_directory or default_directory, resident_hardware=hardware)
    directory = get_model_directory(DEFAULT_MODEL)
    settings = ModelSettings.load_from_directory(directory)
    return ChatPipeline(
        client, decoding, *_load_retrieval(directory, settings, knowledge or settings.knowledge, hardware)
    )


def _load_retrieval(
    directory: Path, settings: ModelSettings, knowledge: str, hardware: Hardware
) -> tuple[Ranker, KnowledgeBase]:
    ranker = Ranker.from_directory(directory, settings.encoder, hardware)  # may update the encoder's hub revision
    return ranker, KnowledgeBase.open(knowledge, SentenceEncoder(settings.encoder, hardware))
