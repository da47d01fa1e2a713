"""A report, read back without a browser."""

import json
from html.parser import HTMLParser
from pathlib import Path


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.figures, self.marked, self.text = [], [], [], ""
        self._inside = None
        self.feed(html.read_text(encoding="utf-8") if isinstance(html, Path) else html)

    def handle_starttag(self, tag, attributes):
        self._inside, attributes = tag, dict(attributes)
        self.tags.append((tag, attributes))
        if "data-figure" in attributes:
            self.figures.append(json.loads(attributes["data-figure"]))

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside not in ("script", "style"):
            self.text += data
        if self._inside == "mark":
            self.marked.append(data)

    def lines(self, chart):
        return {trace["name"]: trace for trace in self.figures[chart]["traces"] if "name" in trace}
