"""Write labels and probabilities for new inputs, from a folder of cl-learn or cl-train.

cl-predict fruit --data=new.csv --out=answers.csv
cl-predict runs/digits --run=replay --data=photos/
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import command, learners

if TYPE_CHECKING:
    from cl_jax.data.files import Inputs
    from cl_jax.learner import Learner

HEADERS = (b"input,label,probability", b"input,prediction")


def main(options: argparse.Namespace, reading: dict[str, Any]) -> None:
    from cl_jax.errors import UserError
    from cl_jax.storage import write_atomically

    out = options.out
    if out is not None:
        out = out if out.suffix.lower() == ".csv" else out / "predictions.csv"
        if out.exists() and not out.read_bytes().startswith(HEADERS):
            raise UserError(f"{out} holds something other than predictions. Choose another --out.")
    command.start_jax()
    learner = learners.load(options.folder, options.run, options.model, options.strategy)
    inputs = learner.inputs(options.data, **reading)
    content = as_csv(learner, inputs, options.task).encode()
    if out is None:
        sys.stdout.buffer.write(content)
    else:
        write_atomically(out, content)
        print(f"Wrote {len(inputs.names):,} predictions to {out}.")


def as_csv(learner: "Learner", inputs: "Inputs", task: str | None) -> str:
    import pandas as pd

    from cl_jax.report.export import to_csv

    if learner.labels is None:
        frame = pd.DataFrame(learner.outputs(inputs.x, task))
        numbered = [f"prediction_{column + 1}" for column in frame]
        frame.columns = numbered if len(numbered) > 1 else ["prediction"]
    else:
        chances = learner.probabilities(inputs.x, task)
        frame = pd.DataFrame(chances.round(6), columns=[f"p({name})" for name in learner.labels])
        frame.insert(0, "probability", frame.max(axis=1))
        frame.insert(
            0, "label", pd.Series(learner.labels, dtype=object).to_numpy()[chances.argmax(1)]
        )
    frame.insert(0, "input", inputs.names)
    return to_csv(frame)


def run(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "cl-predict", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="The --out of cl-learn or cl-train.")
    add("--data", required=True, help="A table, an .npz or .npy, an image, or a folder of images.")
    add("--out", type=Path, help="A .csv file, or a folder. By default, standard output.")
    add("--run", help="Which of cl-train's runs, if there are several. Its first seed answers.")
    add("--task", help="The inputs' task, in the task scenario.")
    add("--model", help="Your own model again, as module:name.")
    add("--strategy", help="Your own strategy again, as module:name.")
    reading = learners.add_reading_flags(parser, ("encoding", "decimal"))
    options = parser.parse_args(arguments)
    command.with_plain_errors(lambda: main(options, learners.given(options, reading)))


if __name__ == "__main__":
    run()
