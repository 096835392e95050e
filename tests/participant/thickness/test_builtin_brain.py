"""Nuclei of known shape, and the whole measurement on the atlases' own template."""

import numpy as np
import pytest
from nibabel.affines import from_matvec

from bids_app.formats.images import Volume
from bids_app.formats.morphometry import SUBCORTICAL
from bids_app.formats.surface import SURFACE_RESOURCES, Fsaverage4, fsaverage5
from bids_app.participant.anatomy.registration import Warp, load_ants
from bids_app.participant.thickness.builtin import RESOURCES, measure
from bids_app.participant.thickness.builtin.atlas import read_structures
from bids_app.participant.thickness.builtin.nuclei import segment_nuclei
from bids_app.participant.thickness.builtin.sampling import SampledWarp, centres
from bids_app.participant.tissues import Tissues
from bids_app.runtime.resources import DOWNLOADS

GRID = Volume(np.empty((64, 48, 48)), from_matvec(np.eye(3), [-32, -24, -24]))


def shift(path, mm):
    ants = load_ants()
    ants.write_transform(ants.create_ants_transform(translation=[0, 0, mm]), str(path))
    return Warp(path)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def two_nuclei(left_radius):
    """In white matter, with a ventricle between them and cortex above."""
    points = centres(GRID)
    labels = np.zeros(GRID.data.shape, np.uint8)
    for number, x, radius in ((1, -13, left_radius), (8, 13, 8)):
        labels[np.linalg.norm(points - [x, 0, 0], axis=-1) < radius] = number
    image = np.select([labels > 0, abs(points[..., 0]) < 2, points[..., 2] > 5], [75, 25, 68], 100)
    image[(labels == 0) & (abs(points[..., 0]) >= 2) & (abs(points[..., 2] - 8) < 4)] = 100
    return GRID.like(image).smooth(1.2), GRID.like(labels)


@pytest.mark.parametrize(("radius", "noise"), [(8, 8), (7, 2), (9, 2)])
def test_nuclei_follow_the_image_when_the_warp_is_wrong(tmp_path, rng, radius, noise):
    (template, atlas), (image, truth) = two_nuclei(8), two_nuclei(radius)
    image = image.like(3 * (image.data + rng.normal(0, noise, image.data.shape)))
    warp = SampledWarp(shift(tmp_path / "off.mat", 2.5), GRID)
    found = segment_nuclei(image, template, atlas, warp, sloppy=False).data
    assert set(np.unique(found)) == {0, 1, 8}
    for number in (1, 8):
        assert dice(warp.carry(atlas).data == number, truth.data == number) < 0.8
        assert dice(found == number, truth.data == number) > 0.92
        assert (found == number).sum() == pytest.approx((truth.data == number).sum(), rel=0.1)


def test_a_displaced_template_has_the_usual_cortex_and_its_atlas(real_data, tmp_path):
    paths = {n: real_data / "resources" / DOWNLOADS[n].file for n in RESOURCES + SURFACE_RESOURCES}
    files = {name: next(path.parent.glob(f"{path.name}*")) for name, path in paths.items()}
    surface, template = Fsaverage4.load(files), Volume.load(files["atlas-template"]).trim(6)
    t1w = Volume(template.data, from_matvec(np.eye(3), [0, 0, 20]) @ template.affine)
    shares = (np.interp(t1w.data, [2500, 5400, 7300], row) for row in np.eye(3)[[1, 2, 0]])
    tissues = Tissues(*(t1w.like(np.float32(share * (t1w.data > 0))) for share in shares))
    warps = shift(tmp_path / "to.mat", -20), shift(tmp_path / "from.mat", 20)
    found = measure(t1w, tissues, *warps, surface, files, sloppy=True, seed=0)

    regions, thick = found.morphometry.regions, np.array(fsaverage5("thick"))
    usual = [thick[surface.regions5 == name].mean() for name in regions]
    assert len(regions) == 68 and np.corrcoef(usual, list(regions.values()))[0, 1] > 0.6
    vertices = found.morphometry.vertices
    assert (np.isfinite(vertices) == surface.cortex).all()
    by_vertex = [vertices[surface.regions == name].mean() for name in regions]
    assert np.corrcoef(by_vertex, list(regions.values()))[0, 1] > 0.9
    painted = found.ribbon.data[found.ribbon.data > 0]
    assert found.ribbon.same_grid(t1w) and painted.mean() == pytest.approx(np.mean(by_vertex), 0.15)

    atlas = read_structures(files).onto(template, order=0).data
    for number, name in enumerate(SUBCORTICAL, start=1):
        own = found.subcortical.like(found.subcortical.data == number)
        assert dice(own.data, atlas == number) > 0.8
        assert (own.centre[0] < 0) == name.startswith("lh")
        assert found.morphometry.volumes[name] == pytest.approx(own.data.sum())
