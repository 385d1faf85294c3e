"""Results in; JSON, HTML, Markdown, JUnit XML and a terminal table out."""
