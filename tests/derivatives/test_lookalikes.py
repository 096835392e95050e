"""Files beside a tool's results that must not change whose results they are."""

import nibabel as nib
import numpy as np
import pytest

from bids_app.errors import DataError
from bids_app.inputs.derivatives.cat12 import find_visits
from bids_app.inputs.derivatives.tbss_order import establish_order


def test_a_list_of_plain_ids_is_checked_against_images_with_longer_names(tmp_path, rng):
    maps, people = rng.uniform(0.2, 0.8, (3, 6, 6, 6)).astype("f4"), ["s1", "s10", "s2"]
    (tmp_path / "FA").mkdir()
    for person, values in zip(people, maps, strict=True):
        path = tmp_path / f"FA/{person}_dti_FA_FA_to_target.nii"
        nib.Nifti1Image(values, np.eye(4)).to_filename(path)

    def order(listed):
        (tmp_path / "subjects.txt").write_text("\n".join(listed))
        series = tmp_path / "stats/all_FA_skeletonised.nii"
        return establish_order(series, "FA", maps.reshape(3, -1), maps[0] > 0)[0]

    assert order(people) == people
    with pytest.raises(DataError, match="makes it"):
        order(people[::-1])
    with pytest.raises(DataError, match="cannot be checked"):
        order(["a", "b", "c"])


def test_cat12s_copy_of_a_failed_report_is_no_visit(tmp_path):
    for name in ("mri/mwp1a.nii", "report/cat_a.xml", "report/cat_b.xml", "err/line9/cat_b.xml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert set(find_visits(tmp_path)) == {"a", "b"}
