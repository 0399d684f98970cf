"""The HTML report, in a real browser."""

import dataclasses
import shutil

import pytest

import gpurt
from gpurt.backends.tracing import LaunchInfo
from gpurt.profiling.report import as_html
from gpurt.profiling.results import Slice
from tests.small_models import network, small_profile

HOSTILE = """"'></title></td><img src=x onerror="ran=1"><script>ran=1</script>$title"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def opened(browser, tmp_path, html):
    """The page, with the lists of what it requests and what it complains of."""
    (tmp_path / "report.html").write_text(html, "utf-8")
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.goto((tmp_path / "report.html").as_uri())
    return page, requests, complaints


def column(page, table, position):
    return page.locator(f"#{table} tbody td:nth-child({position})").all_text_contents()


def test_it_stands_alone_draws_and_sorts(browser, tmp_path):
    validation = gpurt.validate(network(), backends=["cpu"])
    page, requests, complaints = opened(browser, tmp_path, as_html(small_profile(), validation))

    bars = page.locator("#timeline rect").evaluate_all("all => all.map(r => r.getBBox().width)")
    assert [width / bars[0] for width in bars] == pytest.approx([1, 20, 100], rel=0.01)
    plot = page.locator("#roofline").bounding_box()
    dots = [dot.bounding_box() for dot in page.locator("#roofline circle").all()]
    assert plot["y"] < dots[0]["y"] < dots[1]["y"] < dots[2]["y"] < plot["y"] + plot["height"]
    assert page.locator("#verdict").text_content().startswith("PASS")
    assert column(page, "validation", 2) == [step.name for step in validation.steps]

    median = page.locator("#steps").get_by_role("button", name="median us")
    median.click()
    assert column(page, "steps", 7) == ["1,000.0", "200.0", "10.0"]
    median.click()
    assert column(page, "steps", 7) == ["10.0", "200.0", "1,000.0"]
    page.locator("#steps").get_by_role("button", name="step").click()
    assert column(page, "steps", 2) == ["first", "last", "pool"]
    assert (requests, complaints) == ([page.url], [])


def test_it_says_why_and_draws_the_run(browser, tmp_path):
    first, pool, last = small_profile().steps
    split = [LaunchInfo("a", 96, 128, 40, 0, 512, 0.75), LaunchInfo("b", 1, 32, 16, 0, 0, 0.5)]
    spilling = [LaunchInfo("c", 132, 384, 168, 24, 200_000, 0.1875)]
    profile = dataclasses.replace(
        small_profile(),
        steps=[
            dataclasses.replace(first, bound="launch", launches=split),
            dataclasses.replace(pool, bound="memory", launches=[LaunchInfo("d", 7, 64)]),
            dataclasses.replace(last, bound="compute", launches=spilling),
        ],
        host={"launch": 25.0, "waiting": 75.0},
        timeline=[
            Slice("host", "launch", None, 0, 25),
            Slice("host", "waiting", None, 25, 75),
            Slice("cuda stream 0", "first", 0, 25, 50),
            Slice("cuda stream 1", "pool", 1, 50, 25),
        ],
    )
    page, requests, complaints = opened(browser, tmp_path, as_html(profile, None))
    header = page.locator("#steps th").all_text_contents()
    assert {name: column(page, "steps", 1 + header.index(name)) for name in header[12:-1]} == {
        "bound": ["launch", "memory", "compute"],
        "grid": ["96 / 1", "7", "132"],
        "workgroup": ["128 / 32", "64", "384"],
        "registers": ["40 / 16", "-", "168"],
        "spills": ["0 / 0", "-", "24"],
        "shared": ["512 / 0", "-", "200000"],
        "occupancy": ["75% / 50%", "-", "19%"],
    }
    page.locator("#steps").get_by_role("button", name="registers").click()
    assert column(page, "steps", 2) == ["last", "first", "pool"]
    assert [column(page, "host", n) for n in (1, 3)] == [["launch", "waiting"], ["25.0%", "75.0%"]]

    boxes = page.locator("#timeline rect").evaluate_all(
        "all => all.map(r => r.getBBox()).map(b => [b.x, b.y])"
    )
    (launch, waiting, on_first, on_second), lanes = zip(*boxes, strict=True)
    assert on_first == waiting
    assert on_second - launch == pytest.approx(2 * (waiting - launch), rel=0.01)
    assert lanes[0] == lanes[1] < lanes[2] < lanes[3]
    assert (requests, complaints) == ([page.url], [])


def test_names_stay_text(browser, tmp_path):
    model = network()
    model.graph.node[0].name = HOSTILE
    profile = dataclasses.replace(
        small_profile(HOSTILE),
        host={HOSTILE: 1.0},
        timeline=[Slice(HOSTILE, HOSTILE, None, 0, 1)],
        uncounted_ops=[HOSTILE],
    )
    html = as_html(profile, gpurt.validate(model, backends=["cpu"]))
    page, requests, complaints = opened(browser, tmp_path, html)
    assert page.title().startswith(HOSTILE)
    assert page.locator("#timeline rect title").first.text_content().startswith(HOSTILE)
    assert column(page, "steps", 2)[0].startswith(HOSTILE[:50])
    assert column(page, "validation", 2)[0].startswith(HOSTILE[:50])
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert (requests, complaints, page.evaluate("window.ran")) == ([page.url], [], None)
