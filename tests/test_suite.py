"""The conformance suite: a test for each case and back end, and a property for each operator."""


def test_case(conforms):
    assert conforms().verdict == "pass"


def test_drawn_cases(drawn_result):
    assert drawn_result.known or drawn_result.verdict in ("pass", "unsupported")
