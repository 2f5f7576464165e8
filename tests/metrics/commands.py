import json


def run_metrics(command, *arguments):
    """Return the systems in the output of `evalkit metrics --json`."""
    return json.loads(command("evalkit", "metrics", *arguments, "--json").stdout)["systems"]
