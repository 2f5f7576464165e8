"""What qualifies the rates of the antonym test: forced keywords, and systems that did not get the same items."""

from cntrl.common.formatting import format_list
from evalkit.analysis.data import VoteData
from evalkit.analysis.results import Results
from evalkit.report.document import Table
from evalkit.report.formatting import PERCENTAGE_POINTS, format_estimate


def build_forcing_table(results: Results) -> Table:
    rows = [
        [
            *(rate.system, "forced" if rate.forced else "not forced"),
            *(f"{rate.items:,}", format_estimate(rate.majority_rate, PERCENTAGE_POINTS)),
        ]
        for rate in results.control_rates
    ]
    return Table(
        "Variants judged to follow the antonym, by whether the decoder forced it, in percent",
        ["System", "Antonym", "Items", "Items, by majority"],
        rows,
        text_columns=2,
        note="95% intervals are in parentheses. The antonyms that need forcing are not a random sample.",
    )


def collect_control_warnings(data: VoteData) -> list[str]:
    """Warn if the systems' variants continue the stories of more than one system."""
    system_names = {output.id: output.original_system for output in data.outputs}
    groups: dict[str, dict[str, None]] = {}
    for pair in data.pairs:
        if pair.original in system_names and pair.variant in system_names:
            groups.setdefault(system_names[pair.original], {})[system_names[pair.variant]] = None
    if len(groups) < 2:
        return []
    summary = "; ".join(
        f"{base_name} had its own" if list(names) == [base_name] else f"{format_list(names)} had those of {base_name}"
        for base_name, names in groups.items()
    )
    return [
        f"The systems did not get the same stories and keywords in the antonym test: {summary}. A difference in their "
        "control rates includes the difference between those keywords. For one test, generate the systems with "
        "`--antonyms-of NAME`."
    ]
