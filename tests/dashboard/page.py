"""A dashboard's page, drawn in this process."""

import html
import json
import re
from urllib.parse import parse_qsl, urlsplit

from ratchet.dashboard import actions, places
from ratchet.dashboard.url import PageAddress


def text_of(markup):
    spaced = re.sub(r"</(td|th|div|p|dt|dd|option|label|h\d)>", " ", markup)
    return " ".join(html.unescape(re.sub("<[^>]*>", "", spaced)).split())


class Page:
    """One browser tab."""

    def __init__(self, site):
        self.site, self.tab = site, {}

    def visit(self, address):
        parts, drawn = urlsplit(address), []
        places.draw(
            self.site, PageAddress(parts.path[1:], dict(parse_qsl(parts.query))), self.tab, drawn.append
        )
        self.address = html.unescape(re.search(r'data-drawn="(.*?)"', drawn[-1])[1])
        self.html = re.search("<main>(.*)</main>", drawn[-1])[1]
        assert "could not draw" not in self.html
        return self

    @property
    def text(self):
        return text_of(self.html)

    @property
    def buttons(self):
        """The action of each one that is enabled, by its label."""
        found = re.findall(r'<button[^>]* data-act="(.*?)"([^>]*)>(.*?)</button>', self.html)
        return {
            text_of(label): json.loads(html.unescape(act))
            for act, rest, label in found
            if "disabled" not in rest
        }

    def click(self, label, **typed):
        request = {"action": self.buttons[label], "typed": {"author": "ana"} | typed}
        said = actions.perform(self.site, json.dumps(request).encode())["said"]
        self.visit(self.address).html += said
        return self
