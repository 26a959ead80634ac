import shutil

from laymap.formats import nntrainer
from laymap.formats.nntrainer import model
from tests.conformance.test_conformance import SAMPLES


def test_a_link_swapped_while_opening_gives_one_version(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    ini = SAMPLES["NNTrainer checkpoint"].build(tmp_path / "old", "<")
    weights = nntrainer.open_model(ini).path
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    (link := tmp_path / "current").symlink_to("old")

    def open_then_swap(*arguments, **options):
        graph = nntrainer.open_graph(*arguments, **options)
        link.unlink(), link.symlink_to("new")
        return graph

    monkeypatch.setattr(model, "open_graph", open_then_swap)
    through_link = weights.replace(str(tmp_path / "old"), str(link))
    assert nntrainer.open_model(link / ini.name, through_link).path == weights
