"""A scripted rater."""

import html
import re
from urllib.parse import parse_qsl, urlsplit

import httpx

from evalkit.collection.browser import BrowserPage
from evalkit.collection.policy import build_quiz
from evalkit.domains import get_domain

CORRECT_ANSWERS = {build_quiz(task).options[0] for task in get_domain().tasks.values()}


class ScriptedRater:
    def __init__(self, server, link):
        self.server = server
        self.http = httpx.Client(base_url=server.url, follow_redirects=True, trust_env=False, verify=False)
        self.received_pages = []
        """The text of every page that the rater received."""
        self.open_page(link)
        self.session_path = self.response.url.path

    def open_page(self, url, form=None, **options):
        url = urlsplit(url)._replace(scheme="", netloc="").geturl()
        self.response = self.http.request("POST" if form else "GET", url, data=form, **options)
        self.page = BrowserPage(self.response.status_code, self.response.text)
        self.received_pages.append(self.page.text)
        return self

    def reload_page(self):
        return self.open_page(self.session_path)

    def post_action(self, action, **fields):
        return self.open_page(self.session_path, {"action": action, **fields})

    def answer_quiz(self, correct=True):
        is_correct = {
            value: label in CORRECT_ANSWERS or label.endswith("?") for value, label in self.page.options.items()
        }
        option = next(
            value
            for value, label in self.page.options.items()
            if is_correct[value] == correct and not _is_distractor(label)
        )
        return self.post_action(
            "quiz", option=option, **{"try": re.search(r'name="try" value="(\d)', self.page.text)[1]}
        )

    def start_session(self):
        self.post_action("agree")
        return self.answer_quiz() if self.page.options else self

    @property
    def frame_query(self):
        return dict(parse_qsl(urlsplit(self.page.frame_url).query))

    @property
    def question_page(self):
        self.received_pages.append(self.http.get(self.page.frame_url).text)
        return BrowserPage(200, self.received_pages[-1])

    @property
    def completion_code(self):
        return re.search(r'id="code">(\w+)', self.page.text)[1]

    def submit_form(self, **fields):
        return self.open_page("/mturk/externalSubmit", {"assignmentId": self.frame_query["assignmentId"], **fields})

    def answer_hit(self, fail_checks=False):
        """Select the first option, or the one that an attention check requests."""
        question = self.question_page
        instruction = re.search("choose the answer “(.*?)”", html.unescape(question.text))
        options = question.options.items()
        choice = next(value for value, label in options if not instruction or (label == instruction[1]) != fail_checks)
        self.server.advance_clock(20)
        return self.submit_form(choice=choice)

    def finish_session(self, fail_checks=False):
        while self.page.frame_url:
            assert self.answer_hit(fail_checks).page.status_code == 200
        return self


def _is_distractor(label):
    return label.startswith(("How many words", "Who wrote", "What title"))
