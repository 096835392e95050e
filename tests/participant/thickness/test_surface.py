import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_app.formats.surface import SURFACE_RESOURCES, Fsaverage4, fsaverage5
from bids_app.formats.thickness import vertex_geometry
from bids_app.runtime.resources import DOWNLOADS


@pytest.fixture(scope="module")
def surface(real_data):
    return Fsaverage4.load(
        {n: real_data / "resources" / DOWNLOADS[n].file for n in SURFACE_RESOURCES}
    )


def test_vertices_are_matched_by_place_and_not_by_number(surface, real_data):
    derived = real_data / "resources/derived"
    expected = pd.read_csv(derived / "fsaverage4_to_fsaverage5.tsv", sep="\t")["fsaverage5_vertex"]
    assert (surface.in_fsaverage5 == expected.to_numpy()).all()
    labels, _, names = nib.freesurfer.read_annot(derived / "fsa4_rh_aparc.annot")
    cortex = surface.cortex[1]
    assert surface.regions[1, cortex].tolist() == [
        f"rh_{names[i].decode()}" for i in labels[cortex]
    ]
    assert len(vertex_geometry(surface).names) == 4611 + 14


def test_smoothing_keeps_a_constant_and_the_medial_wall_and_has_its_width(surface):
    flat = np.where(surface.cortex, 2.5, np.nan)
    np.testing.assert_allclose(surface.smooth(flat, 15), flat)

    # Over many places, a peak falls to half at half the width, measured along the mesh's edges.
    white, faces = (
        surface.coarse(np.array([p for p, _ in fsaverage5("white")]))[0],
        surface.faces[0],
    )
    halves = []
    for face in faces[surface.cortex[0][faces].all(axis=1)][::400]:
        peak = 0 * flat
        peak[0, face[0]] = 1
        smoothed = surface.smooth(peak, 15)[0]
        step = np.linalg.norm(white[face[1]] - white[face[0]])
        halves.append(step * np.sqrt(np.log(0.5) / np.log(smoothed[face[1]] / smoothed[face[0]])))
    assert 2 * np.median(halves) == pytest.approx(15, rel=0.2)
