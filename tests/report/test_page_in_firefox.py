"""The page's main paths in a second browser. Playwright cannot drive a Firefox that users have."""

import shutil

import pytest
from reports import CAUSE
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

DRIVER = shutil.which("geckodriver")


@pytest.fixture
def firefox():
    # Left to find a driver, Selenium would download one and send statistics.
    if not DRIVER:
        pytest.skip("needs Firefox and geckodriver")
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(DRIVER)) as browser:
        yield browser


@pytest.mark.browser
def test_filter_open_go_back_and_see_every_view(firefox, folder):
    def shown(selector):
        found = firefox.find_elements(By.CSS_SELECTOR, selector)
        return [element for element in found if element.is_displayed()]

    def until(condition):
        return WebDriverWait(firefox, 60).until(lambda _: condition())

    firefox.get((folder / "index.html").as_uri())
    shown('[aria-label^="conv on relay"]')[0].click()
    until(lambda: len(shown("#rows tr")) == 3)
    firefox.find_element(By.LINK_TEXT, "conv-2").click()
    until(lambda: any(CAUSE.cause in dialog.text for dialog in shown("dialog")))
    firefox.back()
    until(lambda: not shown("dialog") and len(shown("#rows tr")) == 3)

    firefox.set_window_size(500, 720)  # its narrowest window
    for tab in shown("nav a"):
        tab.click()
        (view,) = until(lambda tab=tab: shown(f"section#{tab.get_attribute('data-view')}"))
        assert view.text
        assert firefox.execute_script("return document.documentElement.scrollWidth <= innerWidth")
