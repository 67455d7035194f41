"""Training of the liver networks. It needs the extra ``train``."""

import numpy as np
import pytest

from tumorseg import write_volume
from tumorseg.analysis.liver import get_networks
from tumorseg.cli.main import main
from tumorseg.files.models import read_model
from tumorseg.liver.model import LiverNetworks
from tumorseg.synthetic.samples import create_liver_sample

torch = pytest.importorskip("torch", reason="PyTorch, the extra 'train', is not installed")

from tumorseg.study.liver.network.modules import TrainableUNet  # noqa: E402


def test_exported_weights_reproduce_pytorch_with_batch_normalisation():
    torch.manual_seed(0)
    module, inputs = TrainableUNet(2, (4, 6, 8), 5), torch.randn(2, 16, 8, 24, 2)
    module(3 * inputs + 1)  # moves the running statistics
    expected = module.eval()(inputs)[0].detach().numpy()
    assert np.abs(module.export_weights().compute_logits(inputs[0].numpy()) - expected).max() < 5e-3


def test_fine_tuning_changes_only_the_chosen_network(tmp_path, monkeypatch):
    monkeypatch.setattr("tumorseg.study.liver.calibration.CALIBRATION_BOX_COUNT", 5)
    sample = create_liver_sample()
    for name, volume in {"ct": sample.image, "lesions": sample.reference, "liver": sample.liver_mask}.items():
        write_volume(volume, tmp_path / f"{name}.nrrd")
    (tmp_path / "cases.csv").write_text("case,images,reference,liver_mask\na,ct.nrrd,lesions.nrrd,liver.nrrd")
    options = ["-o", str(tmp_path / "networks.npz"), "--network", "lesion", "--effort", "0.02"]
    assert main(["train", "networks", str(tmp_path / "cases.csv"), *options]) == 0
    tuned, shipped = read_model(LiverNetworks, tmp_path / "networks.npz"), get_networks()
    assert np.array_equal(tuned.organ.kernels[1], shipped.organ.kernels[1])
    assert 0 < np.abs(tuned.lesion.kernels[1] - shipped.lesion.kernels[1]).max() < 0.05
