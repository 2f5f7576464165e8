"""Builds the Prolific study for a study's settings, and creates or updates its draft."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

from cntrl.common.errors import InputError
from cntrl.common.formatting import format_list
from evalkit.collection.prolific import JsonObject, ProlificClient
from evalkit.collection.retry import call_with_retry
from evalkit.collection.study_client import Activity, StudyClient
from evalkit.design.pricing import compute_reward_cents
from evalkit.protocol.raters import RaterStage
from evalkit.study.settings import CrowdSettings

_URL_PLACEHOLDERS = "PROLIFIC_PID={{%PROLIFIC_PID%}}&STUDY_ID={{%STUDY_ID%}}&SESSION_ID={{%SESSION_ID%}}"


@dataclass(frozen=True)
class DraftBuilder:
    prolific: ProlificClient
    server: StudyClient
    settings: CrowdSettings
    title: str
    study_path: Path
    """For error messages."""

    def save_draft(
        self, prolific_id: str | None, activity: Activity, session_minutes: int, slot_count: int
    ) -> JsonObject:
        """Create the draft if `prolific_id` is None, update it if it is still unpublished, and return it."""
        body = self._build_body(activity, session_minutes, slot_count)

        def create_draft() -> JsonObject:
            # The request has no idempotency key, so each attempt first searches for the previous attempt's result.
            for prolific_study in self.prolific.iterate_results("studies/"):
                if prolific_study.get("internal_name") == body["internal_name"]:
                    return prolific_study
            return self.prolific.send_request("POST", "studies/", body)

        prolific_study = self.prolific.fetch_study(prolific_id or call_with_retry(create_draft)["id"])
        if prolific_study["status"] == "UNPUBLISHED":
            prolific_study = self.prolific.send_with_retry("PATCH", f"studies/{prolific_study['id']}/", body)
        self.check_entry_url(prolific_study, activity)
        return prolific_study

    def check_entry_url(self, prolific_study: JsonObject, activity: Activity) -> None:
        """Raise `InputError` if `prolific_study` uses another rating server, as the original's does for a copy."""
        if activity.prolific_entry not in prolific_study["external_study_url"]:
            raise InputError(
                f"Prolific study {prolific_study['id']} has this study's `id` and sends raters to another server. "
                f"If {self.study_path} is a copy, set a new `id` in its study.toml; otherwise use that server."
            )

    def _build_body(self, activity: Activity, session_minutes: int, slot_count: int) -> JsonObject:
        def build_code(stage: RaterStage, code_type: str, action: str, **action_fields: str) -> JsonObject:
            actions = [{"action": action, **action_fields}]
            return {"code": activity.codes[stage], "code_type": code_type, "actions": actions}

        return {
            "name": self.title,
            "internal_name": f"evalkit {self.server.study_digest}",
            "description": "".join(f"<p>{escape(paragraph)}</p>" for paragraph in self.settings.consent.split("\n\n")),
            "external_study_url": f"{self.server.url}{activity.prolific_entry}?{_URL_PLACEHOLDERS}",
            "prolific_id_option": "url_parameters",
            "total_available_places": slot_count,
            "estimated_completion_time": session_minutes,
            "reward": compute_reward_cents(session_minutes, self.settings),
            "completion_codes": [
                build_code(RaterStage.COMPLETED, "COMPLETED", "MANUALLY_REVIEW"),
                build_code(
                    RaterStage.NO_CONSENT, "NO_CONSENT", "REQUEST_RETURN", return_reason="You chose not to take part."
                ),
                build_code(
                    RaterStage.SCREENED_OUT, "OTHER", "REQUEST_RETURN", return_reason="Comprehension check not passed."
                ),
            ],
            "filters": self._build_filters(),
            "study_labels": ["annotation"],
        } | ({"project": self.settings.prolific_project} if self.settings.prolific_project else {})

    def _build_filters(self) -> list[JsonObject]:
        definitions = {definition["filter_id"]: definition for definition in self.prolific.iterate_results("filters/")}

        def get_definition(filter_id: str, setting_name: str) -> JsonObject:
            if filter_id not in definitions:
                raise InputError(
                    f"Prolific no longer offers the filter {filter_id}. Turn `crowd.{setting_name}` off to go on."
                )
            return definitions[filter_id]

        filters = []
        for filter_id, setting_name in (("approval_rate", "approval_rate_over"), ("approval_numbers", "approved_over")):
            if threshold := getattr(self.settings, setting_name):
                definition = get_definition(filter_id, setting_name)
                filters.append({"filter_id": definition["filter_id"], "selected_range": {"lower": threshold + 1}})
        if countries := self.settings.countries:
            definition = get_definition("current-country-of-residence", "countries")
            choice_ids = {label.casefold(): choice_id for choice_id, label in definition["choices"].items()}
            if unknown_countries := [country for country in countries if country.casefold() not in choice_ids]:
                raise InputError(
                    f"{self.study_path / 'study.toml'}: `crowd.countries`: Prolific does not list "
                    f'{unknown_countries[0]!r}. Use its full name there, such as "United Kingdom".'
                )
            selected_ids = [choice_ids[country.casefold()] for country in countries]
            filters.append({"filter_id": definition["filter_id"], "selected_values": selected_ids})
        return filters


def list_requirements(settings: CrowdSettings) -> list[str]:
    """Describe the qualifications that `settings` enables. The defaults are from MEGATRON-CNTRL, section 3.5.2."""
    requirements = [
        (settings.approval_rate_over, f"an approval rate over {settings.approval_rate_over}%"),
        (settings.approved_over, f"over {settings.approved_over:,} earlier submissions"),
        (settings.countries, f"residence in {format_list(settings.countries, 'or')}"),
    ]
    return [description for is_enabled, description in requirements if is_enabled]
