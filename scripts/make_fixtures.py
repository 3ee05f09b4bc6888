"""Writes test/fixtures/checkpoints: tiny random models, and what their reference modules compute in float64."""

import shutil
from pathlib import Path

import torch
import transformers

from fixtures import dense, mixtures, originals, quantized
from fixtures.cases import Cases

FOLDER = Path(__file__).resolve().parent.parent / "test" / "fixtures" / "checkpoints"

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    cases = Cases(FOLDER)
    for group in (dense, mixtures, originals, quantized):
        group.make(cases)
    cases.write()
