"""The white surface and the thickness of phantoms whose geometry is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.measure import euler_number

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.formats.surface import fsaverage5
from bids_app.participant.thickness.builtin.matching import fit_sheet, nearest_vertices, on_sheet
from bids_app.participant.thickness.builtin.mesh import Mesh
from bids_app.participant.thickness.builtin.profiles import find_ribbon
from bids_app.participant.thickness.builtin.sampling import centres, respaced
from bids_app.participant.thickness.builtin.white import tissue_levels, white_surface, whiteness
from bids_app.participant.tissues import Tissues

FLUID, GREY, WHITE = 25.0, 68.0, 100.0
FINE_MM, REACH_MM = 0.4, 22
FINE = Volume(np.empty((111,) * 3), from_matvec(np.eye(3) * FINE_MM, [-REACH_MM] * 3))
X, Y, Z = np.moveaxis(centres(FINE).astype(np.float32), -1, 0)
BALL = np.sqrt(X**2 + Y**2 + Z**2) - 12


def folds(sulcus_mm):
    """The distance from three discs on an axle, with `sulcus_mm` between their faces."""
    radius, pitch = np.hypot(X, Y), 3 + sulcus_mm
    across = np.minimum(abs(Z), abs(abs(Z) - pitch))
    discs = np.hypot(np.maximum(radius - 13, 0), across) - 1.5
    return np.minimum(discs, np.hypot(radius, np.maximum(abs(Z) - pitch + 2, 0)) - 3)


def scan(depth, thickness, *, voxel_mm=(1, 1, 1), noise=2.0, grey=GREY, dura=False):
    """On an oblique grid, with a point spread a little wider than the voxel."""

    def within(mm):
        return np.clip(0.5 + (mm - depth) / FINE_MM, 0, 1)

    image = FLUID + (grey - FLUID) * within(thickness) + (WHITE - grey) * within(0)
    image += dura * (GREY - FLUID) * (within(thickness + 2.2) - within(thickness + 1))
    axes = Rotation.from_rotvec([0.2, -0.3, 0.1]).as_matrix() * voxel_mm
    shape = np.ceil(2 * REACH_MM / np.array(voxel_mm)).astype(int)
    grid = Volume(np.empty(shape), from_matvec(axes, -axes @ shape / 2))
    data = FINE.like(image - FLUID).smooth(1.2 * np.array(voxel_mm)).onto(grid).data + FLUID
    return grid.like(data + np.random.default_rng(0).normal(0, noise, shape).astype(np.float32))


def measured(image):
    """The white surface, and the thickness at each of its vertices."""
    shares = (np.interp(image.data, [FLUID, GREY, WHITE], row) for row in np.eye(3)[[1, 2, 0]])
    tissues = Tissues(*map(image.like, shares))
    levels = tissue_levels(image, tissues)
    field = respaced(whiteness(image, tissues, levels), 1.0)
    everywhere = np.ones(field.data.shape, bool)
    white = white_surface(field, everywhere, ~everywhere)
    cortex = np.ones(len(white.points), bool)
    return white, find_ribbon(image, white, cortex, levels).thickness(cortex)


def mean_thickness(depth, thickness, **options):
    return measured(scan(depth, thickness, **options))[1].mean()


@pytest.mark.parametrize("thickness", [1.5, 2.5, 4.0])
@pytest.mark.parametrize("dura", [False, True])
def test_a_shell_has_its_thickness_with_or_without_dura_around_it(thickness, dura):
    assert mean_thickness(BALL, thickness, dura=dura) == pytest.approx(thickness, abs=0.15)


@pytest.mark.parametrize("gap_mm", [0, 0.3, 2])
def test_banks_that_touch_are_told_apart(gap_mm):
    assert mean_thickness(folds(5 + gap_mm), 2.5) == pytest.approx(2.5, abs=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"voxel_mm": (0.7, 0.7, 0.7)},
        {"voxel_mm": (1, 1, 1.5)},
        {"voxel_mm": (2, 2, 2)},
        {"noise": 7},
        {"grey": 76},
    ],
    ids=str,
)
def test_thickness_hardly_depends_on_the_scan(options):
    assert mean_thickness(folds(5.5), 2.5, **options) == pytest.approx(2.5, abs=0.15)


def test_a_thinning_inside_closed_sulci_is_found_where_it_was_planted():
    changes = []
    for thickness in (2.5, np.where(X > 0, 2.2, 2.5)):
        white, found = measured(scan(folds(5), thickness))
        changes.append([found[side * white.points[:, 0] > 4].mean() for side in (1, -1)])
    assert np.diff(changes, axis=0)[0] == pytest.approx([-0.3, 0], abs=0.07)


@pytest.mark.parametrize(("thickness", "share"), [(0, 0), (1.5, 1)])
def test_bare_white_matter_is_not_cortex(thickness, share):
    white, _ = measured(scan(BALL, 2.5))
    everywhere, levels = np.ones(len(white.points), bool), np.array([FLUID, GREY, WHITE])
    assert find_ribbon(scan(BALL, thickness), white, everywhere, levels).has_grey.mean() == share


def surface_of(field, affine=FINE.affine):
    everywhere = np.ones(field.shape, bool)
    return white_surface(Volume(field.astype(np.float32), affine), everywhere, ~everywhere)


@pytest.mark.parametrize("handles", [0, 1, 3])
def test_each_handle_takes_two_from_the_euler_number(handles):
    field = -BALL
    for x in (0, -6, 6)[:handles]:
        field = np.minimum(field, np.hypot(X - x, Y) - 1.5)
    assert surface_of(field).euler_number == 2 - 2 * handles == 2 * euler_number(field > 0)


@given(st.integers(0, 1000), st.sampled_from([-1.0, 1.0]))
def test_any_surface_is_closed_and_faces_outwards(seed, handedness):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(12, 12, 12)), 1)
    white = surface_of(field - np.median(field), np.diag([handedness, 1, 1, 1]))
    areas = white.vector_areas()
    assert areas.sum(axis=0) == pytest.approx(0, abs=0.01)
    assert (areas * white.points).sum() > 0
    assert white.smooth(np.ones(len(areas)), 2) == pytest.approx(1)


def test_a_hemisphere_without_white_matter_is_refused():
    with pytest.raises(DataError, match="no white matter"):
        surface_of(-np.ones((4, 4, 4)))


@pytest.fixture(scope="module")
def sheet():
    return Mesh.of(*fsaverage5("white")[0])


def test_fitting_brings_the_vertices_of_a_bent_cortex_back_to_their_own(sheet):
    bent = sheet.at(sheet.points + 3 * np.sin(sheet.points[:, [1, 2, 0]] / 20))
    own = bent.points, bent.normals()
    before, after = (
        np.mean(nearest_vertices(candidate, *own) == np.arange(len(bent.points)))
        for candidate in (sheet, fit_sheet(sheet, *own))
    )
    assert before < 0.3 and after > 0.7


def test_a_cortex_without_its_top_is_refused(sheet):
    kept = sheet.points[:, 2] < sheet.points[:, 2].max() - 30
    with pytest.raises(DataError, match="whole brain"):
        fit_sheet(sheet, sheet.points[kept], sheet.normals()[kept])


def test_vertices_that_nothing_matched_take_the_values_near_them(sheet):
    vertices = np.arange(642)
    values = sheet.points[:, 1]
    filled = on_sheet(sheet, vertices, values[vertices], np.ones(642))
    assert abs(filled - values).mean() < 3
