"""Opens a page in a headless browser."""

import html
import re
import subprocess


def title_in_browser(path, width):
    """Returns the page's title once its scripts have run in a window of this many pixels."""
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *options, f"--user-data-dir={path.parent}", f"--window-size={width},900", path]
    document = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return html.unescape(re.search("<title>(.*?)</title>", document)[1])
