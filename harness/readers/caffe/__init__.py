"""Caffe nets, and notebooks that test Caffe layers one at a time."""

from opparity.harness.readers.caffe import net, notebook
from opparity.harness.readers.document import Format

PROTOTXT = Format("Caffe prototxt", net.recognises, net.read, 15, "prototxt", "caffemodel")
# A notebook's logs hold nets too, so it is asked first.
FORMATS = [Format("Caffe notebook", notebook.recognises, notebook.read, 10, "prototxt"), PROTOTXT]
