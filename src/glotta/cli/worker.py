"""One of the processes that `glotta train` starts for several devices."""

import signal
import sys

from glotta.cli import running_command

if __name__ == "__main__":
    try:
        with running_command():
            from glotta.objectives import register
            from glotta.parallel import launched_work
            from glotta.training import train_run

            request, objective = launched_work()
            register(objective)
            train_run(request)
    except KeyboardInterrupt:  # while PyTorch was still loading
        sys.exit(128 + signal.SIGINT)
