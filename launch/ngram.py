"""Compare what a character n-gram model in bounded memory should keep, as it reads several texts.

cl-ngram                                     a small default that needs no download
cl-ngram --preset=books --seeds=5            Darwin, Shakespeare and the King James Bible
cl-ngram --texts=a.txt,b.txt --strategy=flat,dual --sweep=memory_bytes=1e6,1e7
"""

from absl import flags as absl_flags

from . import command, flags
from .encoding_flag import ENCODING

TEXTS = absl_flags.DEFINE_list("texts", None, "Your own text files, in the order to learn them.")
STUDIES = absl_flags.DEFINE_list(
    "studies",
    None,
    "Further runs for the report: ablation, capacity, both or none (--studies=). "
    "By default those of the preset, unless --strategy or --sweep is given.",
)
VALIDATION = absl_flags.DEFINE_bool(
    "validation", False, "Score a part of the training text instead, to choose settings by."
)


def main() -> None:
    from . import ngram_experiment

    with ngram_experiment.as_user_errors():
        preset = ngram_experiment.choose_preset(flags.PRESET.value, TEXTS.value, ENCODING.value)
        if flags.LIST.value:
            print(ngram_experiment.listing(preset))
        else:
            ngram_experiment.conduct(preset, STUDIES.value, VALIDATION.value)


def run() -> None:
    command.run(main)


if __name__ == "__main__":
    run()
