"""What `--grad` adds to the CPU time of a run."""

from chain_cost import cpu_seconds

RUN = ("run", "--backend=caffe", "--backend=torch", "--sample=2")


def figures():
    both, forward = cpu_seconds(*RUN, "--grad"), cpu_seconds(*RUN)
    what = "CPU time of `run --grad` over that of `run`"
    yield what, f"{both / forward:.2f} ({both:.1f} s / {forward:.1f} s)"
