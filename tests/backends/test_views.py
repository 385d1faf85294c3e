"""A PyTorch program has the views of the model that it stands for, and no others."""

from pathlib import Path

import pytest
from commands import opparity, results
from param_files import param_text

from opparity.harness.dialects.dialect import Trial
from opparity.harness.dialects.torch import DIALECT
from opparity.harness.readers.derive import derive
from opparity.ops.oracle.expected import make_data

ATTENTION = Path(__file__).parent / "view_faults" / "attention-view.pnnx.param"


@pytest.mark.parametrize("copy", ["Tensor.contiguous", "nn.Identity"])
def test_a_view_is_copied_only_where_the_model_does(copy, tmp_path):
    (path := tmp_path / "net.param").write_text(
        param_text(
            "pnnx.Input in 0 1 x #x=(2,3)f32",
            "torch.transpose turn 1 1 x t dim0=0 dim1=1",
            f"{copy} copy 1 1 t c",
            "F.relu relu 1 1 c y",
        )
    )
    (chain,) = (case for case in derive([path], with_chains=True).cases if case.chains)
    spelling = str(DIALECT.spelling_of_chain(chain, chain.chains[0]))
    program = DIALECT.lower(Trial(chain, spelling, make_data(chain, "normal", 0), False))
    assert ("contiguous" in program.source) == (copy == "Tensor.contiguous")


@pytest.mark.runtime("torch-compile")
def test_the_compiler_takes_any_softmax_after_a_view_for_attention(tmp_path):
    words = ["--backend", "torch-compile", "-n", 1, "--report", tmp_path]
    assert opparity("check", ATTENTION, *words).returncode == 1
    causes = {f["known"]["id"] for result in results(tmp_path) for f in result["findings"]}
    assert causes == {"attention-ignores-the-softmax-axis"}
