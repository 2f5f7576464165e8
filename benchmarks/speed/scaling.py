"""The time and memory of each command at a typical input size and at ten times that size."""

import json

from benchmarks.speed.measurement import measure_process, print_row
from cntrl.text.stories import read_stories


def benchmark_scaling(args, work_directory):
    stories = [record.sentences for record in read_stories(args.data / "data/rocstories/train.csv.gz")]

    def write_stories(count, reverse=False):
        """Write `count` stories to a file. With `reverse`, the sentences after the first are in reverse order."""
        path = work_directory / f"{'reversed' if reverse else 'stories'}{count}.json"
        path.write_text(json.dumps([story[:1] + story[:0:-1] if reverse else story for story in stories[:count]]))
        return path

    def build_study_command(command, count, *arguments):
        return ["evalkit", command, *arguments, "--study", work_directory / f"study{count}"]

    def build_prepare_command(count):
        return ["cntrl", "prepare", write_stories(count), "--out", work_directory / f"data{count}"]

    def build_train_command(step_count):
        directories = ["--data", work_directory / "data200", "--out", work_directory / f"model{step_count}"]
        return ["cntrl", "train", *directories, "--steps", step_count, "--part", "ranker"]

    def build_pairs_command(count):
        systems = ["--system", "one=references", "--system", f"other={write_stories(2 * count, reverse=True)}"]
        options = ["--n", count, "--prompts", write_stories(2 * count), *systems]
        return build_study_command("generate-pairs", count, *options)

    def build_rehearsal_command(count):
        with (work_directory / f"study{count}/study.toml").open("a") as settings:
            settings.write(f"\n[crowd]\nitems = {count}\n")
        return build_study_command("publish-hits", count, "--sandbox", "--rehearse")

    def build_export_command(count):
        return build_study_command("export-votes", count, work_directory / f"{count}.csv")

    def build_import_command(count):
        return ["evalkit", "import", work_directory / f"{count}.csv", "--study", work_directory / f"imported{count}"]

    commands = [
        ("cntrl generate", 3, "prompts", lambda count: ["cntrl", "generate", "--prompts", write_stories(count)]),
        ("cntrl prepare", 200, "stories", build_prepare_command),
        ("cntrl train", 10, "steps", build_train_command),
        ("evalkit metrics", 4_909, "stories", lambda count: ["evalkit", "metrics", write_stories(count)]),
        ("evalkit generate-pairs", 200, "prompts of files", build_pairs_command),
        ("evalkit publish-hits --rehearse", 200, "prompts", build_rehearsal_command),
        ("evalkit status", 200, "prompts", lambda count: build_study_command("status", count)),
        ("evalkit collect", 200, "prompts", lambda count: build_study_command("collect", count)),
        ("evalkit report", 200, "prompts", lambda count: build_study_command("report", count)),
        ("evalkit correlate", 200, "prompts", lambda count: build_study_command("correlate", count)),
        ("evalkit export-votes", 200, "prompts", build_export_command),
        ("evalkit import", 200, "prompts", build_import_command),
    ]
    for name, size, unit, build_command in commands:
        typical, tenfold = (measure_process("-m", *build_command(count)) for count in (size, 10 * size))
        ratio = f"{tenfold.seconds / typical.seconds:.1f} times as long"
        print_row(
            f"`{name}`, {size:,} {unit}", typical.format_cell(), f"ten times that: {tenfold.format_cell()}", ratio
        )
