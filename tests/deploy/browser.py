"""Headless Chromium, and what the tests of the status page ask of it."""

import json
import os
import shutil

from locations import clean_environment
from selenium import webdriver
from selenium.webdriver.common.by import By
from waiting import wait_for


def _program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on the PATH; `./run test deploy` installs it"
    return path


class Browser:
    """One browser, which can resolve no name."""

    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = _program("chromium")
        for flag in ("headless", "disable-gpu", "disable-dev-shm-usage", "no-proxy-server"):
            options.add_argument(f"--{flag}")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        if os.geteuid() == 0:  # Chromium's sandbox does not start as root.
            options.add_argument("--no-sandbox")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        service = webdriver.ChromeService(_program("chromedriver"), env=clean_environment())
        self.driver = webdriver.Chrome(options, service)

    def reset(self):
        self.driver.get("about:blank")
        self.resize(1280)
        self.prefer("light")
        self.requests()
        self.complaints()

    def open(self, url, state="Ready"):
        self.driver.get(url)
        self.wait_for_state(state)

    def wait_for_state(self, state):
        wait_for(lambda: self.text("#state"), state)

    def resize(self, width, height=900):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def prefer(self, scheme):
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [feature]})

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def each(self, selector, expression):
        """An expression of `node`, for all that match, at one moment."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.map(node => {expression})")

    def texts(self, selector):
        return self.each(selector, "node.textContent")

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def facts(self, selector):
        pairs = self.each(f"{selector} dt", "[node.textContent, node.nextSibling.textContent]")
        return dict(pairs)

    def rows(self, selector):
        return self.each(f"{selector} tbody tr", "[...node.cells].map(cell => cell.textContent)")

    def click(self, selector):
        self.driver.find_element(By.CSS_SELECTOR, selector).click()

    def requests(self):
        """The URLs asked for since the last call."""
        log = self.driver.get_log("performance")
        events = [json.loads(entry["message"])["message"] for entry in log]
        sent = [event for event in events if event["method"] == "Network.requestWillBeSent"]
        return [event["params"]["request"]["url"] for event in sent]

    def complaints(self):
        """Script errors, failed requests and breaches of the page's policy since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]
