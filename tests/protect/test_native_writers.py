"""Libraries that open files from native code of their own."""

import subprocess

import pytest

from support import python_in

pytestmark = pytest.mark.full

JOB = """
import sys
import cv2, h5py, lmdb, numpy, optuna, pyarrow, pyarrow.parquet as parquet

value = int(sys.argv[1]) + 1
study = optuna.create_study(storage="sqlite:///out/study.db", study_name="a", load_if_exists=True)
study.optimize(lambda trial: value, n_trials=1)
with lmdb.open("out/lmdb") as store, store.begin(write=True) as changes:
    changes.put(bytes([value]), b"")
    assert changes.stat()["entries"] == len(study.trials) == value
parquet.write_table(pyarrow.table({"a": [value]}), "out/data.parquet")
assert parquet.read_table("out/data.parquet")["a"].to_pylist() == [value]
cv2.imwrite("out/sample.png", numpy.full((2, 2), value, "uint8"))
assert cv2.imread("out/sample.png").max() == value
with h5py.File("out/data.h5", "a") as file:
    file[str(value)] = value
    assert len(file) == value
"""


def test_databases_tables_and_pictures_are_unchanged(project):
    python = python_in("writers")
    subprocess.run([python, project.job(JOB), "0"], cwd=project.folder, check=True)
    before = project.tree()
    for without in ("", "listener,landlock"):
        project.trial(JOB, python=python, env={"_MEMFIT_WITHOUT": without})
        assert project.tree() == before
