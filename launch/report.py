"""Rebuild a report, or merge several experiments into one, and export CSV, LaTeX and PDF."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from . import command


def main(folders: Sequence[Path], out: Path | None) -> None:
    from cl_jax.errors import UserError
    from cl_jax.report.results import Results
    from cl_jax.storage import write_atomically

    from .output import LOCK, locked

    if out is None and len(folders) > 1:
        raise UserError("Merging needs --out=DIR, a new folder for the merged results.")
    results = Results.merge([Results.load(folder) for folder in folders])
    out = out or (folders[0] if folders[0].is_dir() else folders[0].parent)
    with locked(out):
        if (out / "results.json").exists():
            if Results.load(out).to_json_bytes() != results.to_json_bytes():
                raise UserError(f"{out} holds other results. Choose another --out.")
            write_atomically(out / "report.html", results.to_html().encode())
        elif any(path.name != LOCK for path in out.iterdir()):
            raise UserError(f"{out} holds other files. Choose a new or empty folder for --out.")
        else:
            results.save(out)
        results.export(out)
    print(f"{results}\n\nReport: {out / 'report.html'}, with CSV, LaTeX and PDF files beside it.")


def run(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="cl-report", description=__doc__)
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="a folder with a results.json"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="a new folder; by default, the one DIR itself"
    )
    options = parser.parse_intermixed_args(arguments)
    command.with_plain_errors(lambda: main(options.folders, options.out))


if __name__ == "__main__":
    run()
