"""Write a tiny model from the command line."""

import argparse
from pathlib import Path

from . import write_random_folder, write_random_gguf, write_scripted_folder, write_scripted_gguf

GGUF_WRITERS = {"scripted": write_scripted_gguf, "random": write_random_gguf}
FOLDER_WRITERS = {"scripted": write_scripted_folder, "random": write_random_folder}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m harness.tiny_model", description="Write a tiny gpt-oss model.")
    parser.add_argument("kind", choices=list(GGUF_WRITERS))
    parser.add_argument("path", type=Path, help="a GGUF file if it ends in .gguf, otherwise a Hugging Face folder")
    arguments = parser.parse_args()
    writers = GGUF_WRITERS if arguments.path.suffix == ".gguf" else FOLDER_WRITERS
    writers[arguments.kind](arguments.path)


if __name__ == "__main__":
    main()
