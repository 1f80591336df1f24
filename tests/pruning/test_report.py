"""The report, in headless Chromium: the system's, or else Playwright's own."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from jax_pruner.jobs import report
from tests import helpers
from tests.pruning.texts import chat, noise, signal

HOSTILE = "</script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'><!-- $data"
FIRST = f"{noise(20)}{signal(4)}{noise(10)}Error: {HOSTILE}\n{noise(10)}"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which(playwright.chromium.executable_path)
        if not program:
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def prune(tmp_path, tiny_head):
    hostile = [*chat(), *helpers.turn(FIRST, HOSTILE), {"role": "assistant", "content": "Found."}]
    hostile[1]["tool_calls"][0]["function"]["name"] = HOSTILE
    rows = [{"id": HOSTILE, "messages": hostile}, helpers.labelled_trajectory(1)]
    source = helpers.write_jsonl(tmp_path / "in.jsonl", rows)

    def figures(*options):
        files = [source, "-o", tmp_path / "out.jsonl", "--head", tiny_head]
        result = helpers.run("prune", *files, "--json", *options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return figures


@pytest.fixture
def open_report(browser, prune, tmp_path):
    """Whatever a test does on the page, it may fetch nothing and log no error."""
    page, path, requests, errors = browser.new_page(), tmp_path / "report.html", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def opened(*options):
        figures = prune("--report", path, *options)
        page.goto(path.as_uri())
        return page, figures

    yield opened
    page.close()
    assert (requests, errors) == ([path.as_uri()], [])


def expect_totals(page, figures):
    for kind in ("tool_tokens", "tokens"):
        change = f"{figures[f'{kind}_before']:,} → {figures[f'{kind}_after']:,}"
        expect(page.locator("#totals")).to_contain_text(change)


def test_trajectory_text_stays_text(open_report):
    page, _ = open_report()
    expect(page.locator(".line span")).to_have_text(FIRST.splitlines())
    for place in ("#name", "#trajectories", "#tools", "summary code"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


def test_savings_and_dropped_lines_are_those_of_the_output(open_report):
    page, figures = open_report()
    expect_totals(page, figures)
    kept = page.locator(".line:not(.dropped)")
    expect(kept.locator("span")).to_have_text([*signal(4).splitlines(), f"Error: {HOSTILE}"])
    expect(kept.last).to_contain_text("◆")
    shades = [
        line.evaluate("line => getComputedStyle(line).getPropertyValue('--score')")
        for line in (page.locator(".dropped").first, kept.first)
    ]
    assert float(shades[0]) < 0.5 <= float(shades[1])


def test_the_slider_previews_another_threshold(open_report, prune):
    page, figures = open_report()
    page.get_by_label("Threshold").fill("0")
    expect(page.locator(".dropped")).to_have_count(0)
    expect_totals(page, prune("--threshold", 0))
    page.get_by_label("Threshold").fill("20")
    named = [line for line in FIRST.splitlines() if "needle" in line]  # The task's own word.
    expect(page.locator(".line:not(.dropped) span")).to_have_text([*named, f"Error: {HOSTILE}"])
    page.get_by_role("button", name="Back to as written").click()
    expect_totals(page, figures)


def test_each_trajectory_has_its_outputs_and_its_turns(open_report):
    page, _ = open_report()
    page.get_by_role("button", name="task-1").click()
    expect(page.locator("summary code")).to_have_text(
        [f"bash command: cat part{n}" for n in range(3)]
    )
    original, pruned = (
        [float(point.split(",")[1]) for point in curve.get_attribute("points").split()]
        for curve in page.locator("#cumulative polyline").all()
    )
    # Heights count down from the top. A turn reads the newest output whole, so two turns agree.
    assert original[:2] == pruned[:2] and original[2] < pruned[2] < pruned[1]


def test_a_large_job_keeps_its_totals_and_says_what_is_left_out(open_report, monkeypatch):
    monkeypatch.setattr(report, "MAX_TRAJECTORIES", 1)
    monkeypatch.setattr(report, "MAX_TEXT_CHARS", 10)
    page, figures = open_report("--budget", 900)
    expect_totals(page, figures)
    expect(page.locator("#omitted")).to_have_text("The first 1 of 2.")
    expect(page.locator("#place")).to_contain_text("Its text is left out")
