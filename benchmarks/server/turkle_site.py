"""A Turkle site for load.py, which runs it in Turkle's own environment. Run as a module, it populates the database.

The configuration favors Turkle: SQLite in WAL mode on a persistent connection, cached sessions, and no CSRF check.
"""

import json
import sys

from django.conf import settings
from django.core.wsgi import get_wsgi_application

settings.configure(
    SECRET_KEY="dummy-secret-for-a-benchmark",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    STATIC_URL="/static/",
    USE_TZ=True,
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "turkle.sqlite", "CONN_MAX_AGE": None}},
    INSTALLED_APPS=[
        "turkle",
        "guardian",
        *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages", "staticfiles")),
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    SESSION_ENGINE="django.contrib.sessions.backends.cached_db",
    MESSAGE_STORAGE="django.contrib.messages.storage.session.SessionStorage",
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    TURKLE_AUTO_ACCEPT_DEFAULT=True,
)
application = get_wsgi_application()

# Django's models can be imported only once it is set up.
from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.db import connection  # noqa: E402
from django.test import Client  # noqa: E402
from django.urls import include, path  # noqa: E402
from turkle.models import Batch, Project, Task  # noqa: E402

urlpatterns = [path("", include("turkle.urls")), path("", include("django.contrib.auth.urls"))]

if __name__ == "__main__":
    job = json.load(sys.stdin)
    connection.cursor().execute("PRAGMA journal_mode = WAL")
    call_command("migrate", verbosity=0, skip_checks=True)
    project = Project.objects.create(name="stories", html_template=job["page"], html_template_has_submit_button=True)
    batch = Batch.objects.create(name="stories", project=project, assignments_per_task=job["raters_per_item"])
    Task.objects.bulk_create(Task(batch=batch, input_csv_fields=row) for row in job["rows"])
    for number in range(job["raters"]):
        client = Client()
        client.force_login(User.objects.create(username=f"rater{number}"))
        print(client.cookies["sessionid"].value)
