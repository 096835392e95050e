"""Stands in for topup and eddy: refuses what their manuals rule out, and follows their conventions.

It estimates nothing. The field is read from $STAND_IN/truth.nii, and the last volume is said to
have moved by MOVEMENT. Inputs are copied to $STAND_IN/<program>-inputs.
"""

import os
import shutil
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

MOVEMENT = [1.0, 0.0, 0.0, 0.0, 0.0, 0.02]
OPTIONS = {
    "topup": "imain datain config out fout",
    "eddy": "imain mask acqp index bvals bvecs field out niter fwhm slm repol initrand "
    "data_is_shelled dont_mask_output nthr",
}


def read_rows(path):
    rows = np.loadtxt(path, ndmin=2)
    assert rows.shape[1] == 4 and not rows[:, 2].any(), "phase encoding must lie in the slice"
    assert (np.sort(abs(rows[:, :2])) == [0, 1]).all(), "not a unit vector along one axis"
    assert ((rows[:, 3] >= 0.01) & (rows[:, 3] <= 0.2)).all(), "implausible readout time"
    return rows


def topup(given, img, home):
    rows = read_rows(given["datain"])
    assert len(rows) == img.shape[3] and len(np.unique(rows[:, :3], axis=0)) > 1
    assert given["config"] in ("b02b0.cnf", "b02b0_1.cnf")
    assert given["config"] == "b02b0_1.cnf" or not any(n % 2 for n in img.shape[:3]), "odd size"
    truth = nib.load(home / "truth.nii")
    to_truth = np.linalg.solve(truth.affine, img.affine)
    hz = ndimage.affine_transform(truth.get_fdata(), to_truth, output_shape=img.shape[:3], order=1)
    nib.Nifti1Image(hz, img.affine).to_filename(given["fout"] + ".nii")


def eddy(given, img, home):
    rows, index = read_rows(given["acqp"]), np.loadtxt(given["index"], int)
    bvals, bvecs, data = np.loadtxt(given["bvals"]), np.loadtxt(given["bvecs"]), img.get_fdata()
    count = img.shape[3]
    assert index.shape == bvals.shape == (count,) and bvecs.shape == (3, count)
    assert index.min() >= 1 and index.max() <= len(rows) and bvals[0] == 0
    assert np.allclose(np.linalg.norm(bvecs[:, bvals > 0], axis=0), 1, atol=1e-4)
    mask = nib.load(given["mask"])
    assert mask.shape == img.shape[:3] and set(np.unique(mask.dataobj)) == {0, 1}
    hz = nib.load(given["field"] + ".nii").get_fdata() if "field" in given else 0 * data[..., 0]
    for volume, (*vector, readout_s) in enumerate(rows[index - 1]):
        axis = np.flatnonzero(vector)[0]
        shift, voxels = vector[axis] * readout_s * hz, np.indices(hz.shape, float)
        voxels[axis] += shift
        moved = ndimage.map_coordinates(data[..., volume], voxels, order=1)
        data[..., volume] = moved * (1 + np.gradient(shift, axis=axis))

    parameters, outliers = np.zeros((count, 16)), np.zeros((count, img.shape[2]), int)
    parameters[-1, :6], outliers[-1, 5:7] = MOVEMENT, 1
    cos, sin = np.cos(MOVEMENT[5]), np.sin(MOVEMENT[5])
    bvecs[:, -1] = np.linalg.solve([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], bvecs[:, -1])
    bvecs[:, bvals == 0] = np.nan
    out = given["out"]
    nib.Nifti1Image(data.astype(np.float32), img.affine).to_filename(f"{out}.nii")
    np.savetxt(f"{out}.eddy_parameters", parameters)
    np.savetxt(f"{out}.eddy_rotated_bvecs", bvecs)
    np.savetxt(f"{out}.eddy_outlier_map", outliers, "%d", header="One row per scan", comments="")


if __name__ == "__main__":
    name, home = sys.argv[1], Path(os.environ["STAND_IN"])
    given = dict(word.removeprefix("--").partition("=")[::2] for word in sys.argv[2:])
    assert set(given) <= set(OPTIONS[name].split()), f"unknown option among {given}"
    assert os.environ["FSLOUTPUTTYPE"] == "NIFTI"
    shutil.copytree(".", home / f"{name}-inputs", dirs_exist_ok=True)
    (home / f"{name}-inputs" / "arguments").write_text(" ".join(sys.argv[2:]))
    img = nib.load(given["imain"])
    assert np.linalg.det(img.affine) < 0, "on a right-handed grid, FSL's x is not the array's"
    {"topup": topup, "eddy": eddy}[name](given, img, home)
