"""Writes test/fixtures/arrays: one array in each form that NumPy saves it. Value n, in C order, is (n - 5) / 4."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent.parent / "test" / "fixtures" / "arrays"

x = (np.arange(24).reshape(2, 3, 4) - 5) / 4
FORMS = {
    "float32": (x.astype("<f4"), 1),
    "float64": (x.astype("<f8"), 1),
    "float16": (x.astype("<f2"), 1),
    "big-float32": (x.astype(">f4"), 1),
    "big-float64": (x.astype(">f8"), 1),
    "big-float16": (x.astype(">f2"), 1),
    "fortran": (np.asfortranarray(x, "<f4"), 1),
    "version-2": (x.astype("<f4"), 2),
    "version-3": (np.asfortranarray(x, ">f8"), 3),
}

FOLDER.mkdir(exist_ok=True)
for name, (array, version) in FORMS.items():
    with open(FOLDER / f"{name}.npy", "wb") as file:
        np.lib.format.write_array(file, array, (version, 0))
