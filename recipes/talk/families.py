"""The talk's three families of systems, and their published scores."""

from dataclasses import dataclass, field, replace

from cntrl.common.kinds import Kind

DISPLAY_NAMES = {
    "seq2seq": "Seq2Seq",
    "ma": "MA",
    "ta": "TA",
    "erm": "ERM",
    "std": "STD",
    "htd": "HTD",
    "memnet": "MemNet",
    "copynet": "CopyNet",
    "ccm": "CCM",
    "hlstm": "HLSTM",
    "hlstm-copy": "HLSTM+Copy",
    "hlstm-ga": "HLSTM+MSA(GA)",
    "hlstm-ca": "HLSTM+MSA(CA)",
    "ie": "IE",
    "ie-ga": "IE+MSA(GA)",
    "ie-ca": "IE+MSA(CA)",
    "plan-and-write": "Plan-and-Write",
}


@dataclass(frozen=True)
class Family:
    name: str
    kind: Kind
    steps: int
    """Training steps for each model, with a batch size of 64."""
    metric_names: tuple[str, ...]
    published_scores: dict[str, tuple[float, ...]]
    """The talk's value of each metric by preset, in the order of its table: from the baseline to the best system."""
    extra_presets: tuple[str, ...] = ()
    """Presets that are not in the talk."""
    published_by_frequency: dict[str, tuple[tuple[float, ...], ...]] = field(default_factory=dict)
    """Like `published_scores`, for each of `FREQUENCY_GROUPS`. If empty, the family has no such breakdown."""
    requires_shared_triple: bool = False
    """Whether all splits keep only the pairs whose post and response share a triple."""

    @property
    def data_directory_name(self) -> str:
        """The subdirectory of the family's directory that holds the data that its models are trained on."""
        return "filtered-data" if self.requires_shared_triple else "data"

    @property
    def presets(self) -> list[str]:
        return [*self.published_scores, *self.extra_presets]


_KNOWLEDGE = Family(
    "knowledge",
    Kind.RESPONSES,
    1_400,
    ("perplexity", "entity_score"),
    {"seq2seq": (47.02, 0.717), "memnet": (46.85, 0.761), "copynet": (40.27, 0.96), "ccm": (39.18, 1.180)},
    published_by_frequency={
        "seq2seq": ((42.41, 0.713), (47.25, 0.740), (48.61, 0.721), (49.96, 0.669)),
        "memnet": ((41.93, 0.764), (47.32, 0.788), (48.86, 0.760), (49.52, 0.706)),
        "copynet": ((36.26, 0.91), (40.99, 0.97), (42.09, 0.96), (42.24, 0.96)),
        "ccm": ((35.36, 1.156), (39.64, 1.191), (40.67, 1.196), (40.87, 1.162)),
    },
)
FAMILIES = (
    Family(
        "types",
        Kind.QUESTIONS,
        1_000,
        ("perplexity", "distinct_1", "distinct_2", "topical_ratio"),
        {
            "seq2seq": (63.71, 5.73, 8.36, 6.6),
            "ma": (54.26, 5.76, 6.44, 4.5),
            "ta": (58.89, 12.92, 17.81, 8.7),
            "erm": (67.62, 3.55, 7.10, 4.5),
            "std": (56.77, 13.25, 25.09, 12.1),
            "htd": (56.10, 18.75, 35.76, 43.6),
        },
    ),
    _KNOWLEDGE,
    replace(_KNOWLEDGE, name="shared-triples", steps=400, published_by_frequency={}, requires_shared_triple=True),
    Family(
        "logic",
        Kind.ENDINGS,
        450,
        ("perplexity", "bleu_1", "bleu_2"),
        {  # BLEU-2 as the authors corrected it after the talk
            "seq2seq": (18.97, 18.64, 4.10),
            "hlstm": (17.26, 24.59, 7.71),
            "hlstm-copy": (19.93, 24.69, 7.83),
            "hlstm-ga": (15.75, 25.88, 8.09),
            "hlstm-ca": (12.53, 25.14, 8.25),
            "ie": (11.04, 25.14, 8.13),
            "ie-ga": (9.72, 25.66, 8.54),
            "ie-ca": (8.79, 26.82, 9.36),
        },
        ("plan-and-write",),
    ),
)
