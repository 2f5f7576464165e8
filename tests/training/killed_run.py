"""Runs `cntrl`, and sends SIGKILL to this process as soon as the keyword predictor's first checkpoint is saved."""

import os
import signal

from cntrl.cli import main
from cntrl.training import loop


def save_checkpoint_and_kill(path, *args, save_checkpoint=loop._save_checkpoint):
    duration = save_checkpoint(path, *args)
    if path.stem == "keywords":
        os.kill(os.getpid(), signal.SIGKILL)
    return duration


if __name__ == "__main__":
    loop._save_checkpoint = save_checkpoint_and_kill
    main()
