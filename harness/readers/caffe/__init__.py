"""Caffe nets, and notebooks that test Caffe layers one at a time."""

from opparity.harness.readers.caffe import net, notebook
from opparity.harness.readers.document import Reader

READERS = [
    # A notebook's logs hold nets too, so it is asked first.
    Reader("Caffe notebook", notebook.recognises, notebook.read, order=10),
    Reader("Caffe prototxt", net.recognises, net.read, order=15),
]
