"""How the libraries that several runtimes share are kept to an instruction set."""

from collections.abc import Mapping

from opparity.harness.backend import Cap, Modes

ONEDNN = {"avx2": {"ONEDNN_MAX_CPU_ISA": "AVX2"}, "sse4": {"ONEDNN_MAX_CPU_ISA": "SSE41"}}
BLAS = {
    "avx2": {"OPENBLAS_CORETYPE": "Haswell", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
    "sse4": {"OPENBLAS_CORETYPE": "Nehalem", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2"},
}
# OpenCV takes the features to leave out. One that it does not know costs only a warning.
BEYOND_AVX2 = "AVX512F,AVX512-COMMON,AVX512-SKX,AVX512-CLX,AVX512VNNI,AVX_VNNI"
OPENCV = {
    "avx2": {"OPENCV_CPU_DISABLE": BEYOND_AVX2, "OPENCV_IPP": "avx2"},
    "sse4": {"OPENCV_CPU_DISABLE": f"{BEYOND_AVX2},AVX2,FMA3,FP16,AVX", "OPENCV_IPP": "sse42"},
}
LLVM_PROCESSORS = {"avx2": "core-avx2", "sse4": "nehalem"}

ASKS_THE_PROCESSOR = "it picks its kernels by asking the processor, and no setting overrides that"

RELAY_MODES = Modes(
    isa={isa: Cap(target=f"llvm -mcpu={name}") for isa, name in LLVM_PROCESSORS.items()},
    dynamic="the graph executor takes fixed shapes only",
    threads=True,
)


def by_variables(*libraries: Mapping[str, Mapping[str, str]]) -> dict[str, Cap]:
    return {
        isa: Cap({name: value for library in libraries for name, value in library[isa].items()})
        for isa in ONEDNN
    }
