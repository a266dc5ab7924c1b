import json
import os
import shutil

import pandas as pd
import pytest
from selenium import webdriver
from sklearn.metrics import classification_report

from featurizers import load
from tests.support.commands import read_results


@pytest.fixture
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
    ]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_is_whole_offline_and_markup_stays_text(everything, browser, width):
    page = (everything.run / "report.html").as_uri()
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    )
    # Without the page's own policy, which would hide an escaping error.
    browser.execute_cdp_cmd("Page.setBypassCSP", {"enabled": True})
    browser.get(page)
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requested = {
        x["params"]["request"]["url"]
        for x in events
        if x["method"] == "Network.requestWillBeSent" and x["params"]["documentURL"] == page
    }
    assert {url for url in requested if not url.startswith("data:")} == {page}
    assert browser.title.startswith("embedpool")
    assert not browser.find_elements("tag name", "script")
    assert not browser.find_element("css selector", "#mistakes blockquote").is_displayed()
    browser.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert everything.markup in browser.find_element("id", "suspects").text
    assert everything.markup in browser.find_element("id", "mistakes").text
    assert "<script>document.title='run'</script>" in browser.find_element("id", "words").text
    assert browser.find_elements("css selector", "blockquote mark")
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    sections = [section.get_attribute("id") for section in browser.find_elements("tag name", "section")]
    expected = "verdict ranking charts grid cost automation learning classes confusion words suspects mistakes facts"
    assert sections == expected.split()


def test_the_table_by_class_agrees_with_the_test_predictions(everything, browser):
    browser.get((everything.run / "report.html").as_uri())
    browser.find_element("css selector", "#classes summary").click()
    rows = browser.find_elements("css selector", "#classes tr")[1:]
    table = {label: cells for label, *cells in ([x.text for x in row.find_elements("xpath", "*")] for row in rows)}
    method = read_results(everything.run)["recommendation"]["method"]
    frame = pd.read_parquet(everything.run / f"predictions/{method}.parquet")
    expected = classification_report(frame["label"], frame["predicted"], output_dict=True)
    assert list(table) == sorted(set(frame["label"]), key=lambda label: expected[label]["f1-score"])
    target = float(browser.find_element("css selector", "#classes th:nth-child(5)").text.split()[-1])
    texts = pd.read_csv(everything.folder / "test.csv")["text"][frame["row"]]
    is_accepted = load(everything.run).accept(texts, target).accepted
    for label, (row_count, precision, recall, accepted, taken_for) in table.items():
        assert int(row_count) == expected[label]["support"]
        assert [precision, recall] == [f"{100 * expected[label][key]:.1f}" for key in ("precision", "recall")]
        assert accepted == f"{100 * is_accepted[frame['label'] == label].mean():.1f}"
        errors = frame["predicted"][(frame["label"] == label) & (frame["predicted"] != label)].value_counts()
        assert taken_for in [f"{name} ({count})" for name, count in errors.items() if count == errors.max()]
