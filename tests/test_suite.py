"""The conformance suite: one test for each case and back end."""


def test_case(conforms):
    assert conforms().verdict == "pass"
