"""Caffe nets, and notebooks that test Caffe layers one at a time."""

from opparity.harness.readers.caffe import net, notebook, scanning
from opparity.harness.readers.document import Format, marked_by

PROTOTXT = Format(
    "Caffe prototxt", marked_by(scanning.MARK), net.blob_shapes, 15, "prototxt", "caffemodel"
)
# A notebook's logs hold nets too, so it is asked first.
NOTEBOOK = Format("Caffe notebook", marked_by(notebook.MARK), notebook.read, 10, "prototxt")
FORMATS = [NOTEBOOK, PROTOTXT]
