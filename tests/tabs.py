"""The viewer's page in headless Chromium, which is kept from every host but this one."""

import io
import time

import numpy as np
from PIL import Image

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]
SIZE = 720, 480  # a narrower page would fold its controls away
_PATIENCE = 120  # seconds; only a failure waits for it


class Tab:
    """`requests` are the addresses that it has asked for. It draws `sharpness` pixels for each of the window's."""

    def __init__(self, browser, url, size=SIZE, sharpness=0.5):
        self.page, self.requests = browser.new_page(viewport={"width": size[0], "height": size[1]}), []
        self.page.set_default_timeout(1000 * _PATIENCE)
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.add_init_script(
            "blocked = []; addEventListener('securitypolicyviolation', e => blocked.push(e.blockedURI))"
        )
        self.url = url
        self.page.goto(f"{url}?fixedDpr={sharpness}")
        self.page.add_style_tag(content=".mantine-Notifications-root {display: none}")  # of software rendering

    def box(self):
        """Where the scene is drawn."""
        return self.page.locator("canvas").first.bounding_box()

    def picture(self):
        """(H, W, 3), without the controls."""
        return np.array(Image.open(io.BytesIO(self.page.screenshot(clip=self.box()))).convert("RGB"), int)

    def shows(self, check):
        """The first picture that passes `check`, a function that asserts."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                check(picture := self.picture())
                return picture
            except AssertionError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.15)

    def reads(self, text):
        self.page.get_by_text(text).first.wait_for()

    def choose(self, label, option):
        self.page.get_by_label(label, exact=True).first.click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def tick(self, label):
        self.page.get_by_label(label, exact=True).click()

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()

    def number(self, label):
        """The box beside a slider."""
        return self.page.locator(
            f"xpath=//label[text()='{label}']/ancestor::*[.//input[@inputmode]][1]//input[@inputmode]"
        )

    def close(self):
        self.page.close()
