import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine

from bids_app.errors import DataError
from bids_app.formats.images import Volume
from bids_app.inputs.atlases import DK, NODES288, read_atlas, read_deep
from bids_app.runtime.resources import DOWNLOADS


@pytest.fixture(scope="module")
def resources(real_data):
    return {name: real_data / "resources" / source.file for name, source in DOWNLOADS.items()}


def centres(atlas):
    voxels = np.argwhere(atlas.labels.data)
    world = pd.DataFrame(apply_affine(atlas.labels.affine, voxels), columns=list("xyz"))
    return world.groupby(atlas.labels.data[tuple(voxels.T)]).mean().set_axis(atlas.names)


def test_desikan_killiany_has_68_regions_on_their_own_sides(resources):
    found = centres(read_atlas(DK, resources))
    assert len(found) == 68 and found.index[0] == "lh_bankssts"
    assert ((found.x < 0) == found.index.str.startswith("lh_")).all()
    deep = read_deep(resources | {"cerebellum": resources["suit-atlas"]})
    nuclei, brainstem, cerebellum = (deep.like(deep.data == part).centre for part in (1, 2, 3))
    assert nuclei[2] > brainstem[2] + 20 and cerebellum[1] < brainstem[1] - 20


def test_the_288_nodes_keep_their_published_order_and_sides(resources, real_data):
    found = centres(read_atlas(NODES288, resources))
    expected = pd.read_csv(real_data / "resources/derived/nodes288.tsv", sep="\t")
    assert found.index.tolist() == expected["name"].tolist()
    assert (found.x[found.index.str.contains("_LH_|-lh$|^Left")] < 0).all()
    assert (found.x[found.index.str.contains("_RH_|-rh$|^Right")] > 0).all()


@pytest.fixture
def own(tmp_path):
    path = tmp_path / "mine_v3.1.nii.gz"
    Volume(np.array([0, 7, 1002, 7.0]).reshape(2, 2, 1).repeat(2, 2), np.eye(4)).save(path)
    return {"Mine/atlas": path}


def test_a_users_labels_are_renumbered_and_named_from_their_table(own):
    atlas = read_atlas("Mine", own)
    assert atlas.names == ["region7", "region1002"]
    assert atlas.labels.data[..., 0].tolist() == [[0, 1], [2, 1]]
    table = own["Mine/atlas"].with_name("mine_v3.1.csv")
    table.write_text("My atlas\n\nIndex;Name\n1002;NA\n0;background\n7;b\n")
    assert read_atlas("Mine", own).names == ["b", "NA"]
    table.write_text("index,name\n7,b\n")
    with pytest.raises(DataError, match="no name for the label 1002"):
        read_atlas("Mine", own)


def test_probabilities_are_no_atlas(own, rng):
    Volume(rng.random((4, 4, 4)), np.eye(4)).save(own["Mine/atlas"])
    with pytest.raises(DataError, match="not an image of labels"):
        read_atlas("Mine", own)
