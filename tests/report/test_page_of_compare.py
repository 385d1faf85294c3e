import deep_models as deep
import mistakes
import onnx
import planted
import pytest
from playwright.sync_api import expect

from opparity import compare

pytestmark = pytest.mark.browser


def test_a_dot_opens_the_pair_with_its_histograms(visit, tmp_path):
    faulty, name = mistakes.planted(source := deep.residual_net(2), "transposed weights")
    onnx.save(source, tmp_path / "a.onnx")
    onnx.save(planted.in_float16(faulty), tmp_path / "b.onnx")
    compare(tmp_path / "a.onnx", tmp_path / "b.onnx", report=tmp_path)
    page = visit(tmp_path)
    expect(page.locator("#ranking tbody tr").first).to_contain_text("dB")
    page.locator(".course circle.bad").click()
    expect(page.locator(".pair b")).to_have_text([name, name])
    expect(page.locator(".histogram")).to_have_count(2)
    expect(page.locator(".pair")).to_contain_text("The range is withheld")
