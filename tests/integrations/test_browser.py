"""The saved page and the monitor's page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import fourfold as ff
from fourfold.monitor import Monitor
from tests.reporting.states import AWKWARD, START, awkward, state

WIDE, NARROW = 1280, 360

# Tables may scroll inside their card. Nothing else may stick out of it.
_STICKING_OUT = """() => [...document.querySelectorAll("section, figure, .tiles > div")]
    .filter(card => card.scrollWidth > card.clientWidth).map(card => card.innerText.slice(0, 30))"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def visit(browser):
    """Opens an address, and afterwards checks that the page asked for no other and raised no error."""
    page, visited, asked, trouble = browser.new_page(), set(), set(), []
    page.on("request", lambda request: asked.add(request.url))
    page.on("console", lambda message: trouble.append(message.text))

    def go(address):
        visited.add(address)
        page.goto(address)
        return page

    yield go
    page.close()
    assert (asked, trouble) == (visited, [])


def assert_fits(page):
    for width in (WIDE, NARROW):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(_STICKING_OUT) == []


def test_the_saved_page_draws_its_matrix_and_charts(visit, tmp_path):
    ff.report(state("scores", "SW")).save(path := tmp_path / "report.html")
    page = visit(path.as_uri())
    assert_fits(page)
    expect(page.get_by_text("TP: true positives")).to_be_visible()
    assert page.locator("figure").count() == 5
    frame = page.get_by_role("img", name="ROC curve")
    curve, grid = frame.locator(".s0 path").bounding_box(), frame.bounding_box()
    assert curve == pytest.approx(grid, abs=6)  # It runs from corner to corner.


def test_labels_stay_text(visit, tmp_path):
    ff.report(awkward()).save(path := tmp_path / "report.html")
    page = visit(path.as_uri())
    assert_fits(page)
    assert page.locator("script, img").count() == 0
    for label in AWKWARD[:4]:
        expect(page.get_by_role("rowheader", name=label).first).to_be_visible()


def test_the_monitors_page_shows_an_alert_and_refreshes_itself(visit):
    def events(count, hour, found):
        event = {"truth": 1, "guess": found, "time": START + 3600 * hour, "country": AWKWARD[0]}
        return [event] * count

    fields = {"y_true": "truth", "y_pred": "guess", "time": "time", "by": "country"}
    with Monitor(ff.Confusion(), every="1h", alerts=["recall < 0.9 over 1h"], **fields) as monitor:
        monitor.update(events(500, 0, found=1))
        page = visit(f"http://127.0.0.1:{monitor.serve(0, '127.0.0.1')}/")
        expect(page.get_by_text("No alert is firing.")).to_be_visible()
        page.evaluate("document.querySelector('.gist').scrollIntoView()")
        monitor.update(events(500, 1, found=0) + events(500, 2, found=0))
        expect(page.locator("header")).to_contain_text("1,500 rows", timeout=60_000)
        # The reader keeps their place, though the alerts above it have grown.
        page.wait_for_function(
            "() => Math.abs(document.querySelector('.gist').getBoundingClientRect().y) < 2"
        )
        expect(page.locator(".alert", has_text=AWKWARD[0])).to_contain_text("recall < 0.9")
        assert_fits(page)
        page.close()
