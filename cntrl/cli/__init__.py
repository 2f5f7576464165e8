"""The `cntrl` command. Each command imports the API when it runs, so that `--help` is fast."""

from cntrl.cli import generation, memory, training
from cntrl.common.cli import create_app, run_app

app = create_app("Write stories that follow keywords, and train the models that write them.")
app.command()(generation.generate)
app.command()(generation.steer)
app.command()(training.prepare)
app.command()(training.train)
app.command()(memory.memory)


def main() -> None:
    run_app(app)
