"""The report in a real browser: by mouse and keyboard, on a desktop, on a phone and on paper."""

import io
import shutil
import unicodedata

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import evaluate
from tests.support import reports
from tests.support.datasets import generate_predictions
from tests.support.reports import MARKUP_MODEL_NAME, MARKUP_SEGMENT_VALUE

pytestmark = pytest.mark.system
CHARTS = "roc precision_recall lift gains precision_gains ks calibration distribution segments trend"
# Returns the text of each visible element that overflows the page, or the chart that it belongs to.
FIND_CLIPPED_SCRIPT = """() =>
    [...document.querySelectorAll("main :not(svg, svg *, #drilldown .stacked thead *), .chart svg text")]
    .filter(element => {
        const box = element.getBoundingClientRect();
        const frame = (element.closest(".chart") ?? document.querySelector("main")).getBoundingClientRect();
        return element.checkVisibility() && box.width > 1 && (box.right > frame.right + 2 || box.left < frame.left - 2);
    })
    .map(element => element.textContent.slice(0, 60))"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.fail("these tests need Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def open_page(browser, tmp_path):
    """Yield a function that opens a result's report, and fail on any page error, dialog or network request."""
    problems = []

    def record_network_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            problems.append(request.url)

    def open_report(result, width=1280):
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog))
        page.on("request", record_network_request)
        page.goto(f"file://{result.report(tmp_path / 'report.html')}")
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_report
    for context in browser.contexts:
        context.close()
    assert problems == []


def get_column_texts(page, table_selector, header):
    return page.locator(f'{table_selector} td[data-header="{header}"]').all_text_contents()


def parse_numbers(texts):
    return [float(text.replace(",", "")) for text in texts]


def assert_controls_agree(page, result, model):
    expected = result.at_threshold(float(page.inner_text("#threshold"))).set_index("model").loc[model].iloc[0]
    assert (page.inner_text("#model-name"), page.input_value("#model")) == (model, model)
    count_names = ["tp", "fp", "fn", "tn"]
    assert parse_numbers(page.inner_text(f"#{name}") for name in count_names) == list(expected[count_names])
    assert page.evaluate("document.getElementById('chart-roc').data.at(-1).x[0]") == expected.fpr
    assert page.get_attribute("#slider", "aria-valuetext") == page.inner_text("#threshold")


def test_page_markup_in_names_is_escaped_and_controls_match_metrics(open_page, tmp_path):
    page = open_page(result := reports.make_markup_result())
    for chart in CHARTS.split():
        assert page.locator(f"#chart-{chart} .scatterlayer .trace path").count() >= 2, chart
    assert MARKUP_MODEL_NAME in page.locator("#chart-roc .legendtext").all_text_contents()
    segment_labels = page.locator("#chart-segments .annotation-text").all_text_contents()
    assert any(label.startswith('country="</script>') for label in segment_labels)
    assert MARKUP_SEGMENT_VALUE in page.inner_text("#table-segments")
    for index, model in enumerate(["s", MARKUP_MODEL_NAME]):
        page.select_option("#model", index=index)
        for position in (1, 40, 200):
            page.locator("#slider").fill(str(position))
            assert_controls_agree(page, result, model)
    page.click("nav a:text-is('Gains')")
    url, threshold = page.url, page.inner_text("#threshold")
    (tmp_path / "other.html").write_text("<p>Another page")
    for leave_and_return in (
        lambda: (page.goto(f"file://{tmp_path}/other.html"), page.go_back()),
        page.reload,
        lambda: (page.goto("about:blank"), page.goto(url)),
    ):
        leave_and_return()
        page.wait_for_selector("body[data-ready]")
        assert_controls_agree(page, result, MARKUP_MODEL_NAME)
        assert (page.inner_text("#threshold"), page.input_value("#slider")) == (threshold, "200")


def test_drilldown_by_keyboard_shows_selected_segment(open_page):
    page = open_page(result := reports.make_many_segment_result())
    assert len(page.content()) < 10_000_000
    assert "The charts of the others are left out" in page.inner_text("main")
    assert (aucs := parse_numbers(get_column_texts(page, "#table-segments", "AUC"))) == sorted(aucs)
    lowest = result.metrics.nsmallest(1, "auc").iloc[0]
    page.focus("[data-table=segments] input")
    page.keyboard.type(f"{lowest.segment} {lowest.model}")
    assert get_column_texts(page, "#table-segments", "Segment")[0] == lowest.segment
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == lowest.segment:
            break
    page.keyboard.press("Enter")
    page.wait_for_selector("#drilldown:focus")
    assert page.inner_text("#drilldown-title") == f"{lowest.model} · {lowest.segment}"
    segment_query = "model == @lowest.model and segment == @lowest.segment"
    expected_tprs = list(result.curve(40).query(segment_query).tpr)
    plotted_tprs = page.evaluate("document.getElementById('drilldown-roc').data.at(-1).y")
    assert plotted_tprs == pytest.approx(expected_tprs, abs=1e-4)
    for role, query in (("segment", segment_query), ("total", "model == @lowest.model and segment == 'all'")):
        expected_positives = list(result.gains().query(query).positives.round())
        assert parse_numbers(get_column_texts(page, f"#drilldown-{role}", "Positives")) == expected_positives
    assert page.locator("#drilldown-gains .trace, #drilldown-calibration .trace").count() == 6
    page.go_back()
    page.wait_for_selector("#drilldown", state="hidden")
    page.fill("[data-table=segments] input", "")
    for _ in range(2):
        page.locator("#table-segments th button:text-is('Positives')").press("Enter")
    page.locator("[data-table=segments] .next").press("Enter")
    expected = result.metrics.query("segment != 'all'").positives.nlargest(40)[20:]
    assert parse_numbers(get_column_texts(page, "#table-segments", "Positives")) == list(expected)


def test_download_buttons_give_png_and_escaped_csv(open_page):
    page = open_page(result := reports.make_markup_result())

    def download_file(button_selector):
        with page.expect_download() as download:
            page.locator(button_selector).press("Enter")
        return download.value.path().read_bytes()

    image = download_file("figure:has(#chart-roc) .save")
    assert (image[:4], len(image) > 20_000) == (b"\x89PNG", True)
    segments = pd.read_csv(io.BytesIO(download_file("[data-table=segments] .download")))
    assert sorted(segments.auc) == pytest.approx(sorted(result.metrics.query("segment != 'all'").auc), rel=1e-14)
    assert set(segments.model) == {"s", f"'{MARKUP_MODEL_NAME}"}
    user_csv = download_file("[data-table=_mine_1_] .download")
    assert user_csv.startswith("\ufeff'@note,year\r\n'=HYPERLINK(1),2026".encode())


@pytest.mark.parametrize("task_name", ["binary", "multiclass", "ranking"])
def test_page_on_desktop_phone_and_print_is_unclipped_and_accessible(open_page, tmp_path, task_name):
    from axe_playwright_python.sync_playwright import Axe
    from pypdf import PdfReader

    result_factories = {
        "binary": lambda: reports.make_credit_result(tmp_path / "store"),
        "multiclass": reports.make_multiclass_result,
        "ranking": reports.make_ranking_result,
    }
    page = open_page(result_factories[task_name]())
    assert page.locator("#verdict").bounding_box()["y"] < 200
    page.locator("#table-segments td button").first.click()
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.locator(".chart").count() == page.locator(".chart:has(.trace, .hm)").count()
    assert all(page.locator("figcaption .scope").all_text_contents())
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(
            "[...document.querySelectorAll('.chart')].every(chart => chart.layout.width == chart.clientWidth)"
        )
        page.evaluate("new Promise(requestAnimationFrame)")
        assert page.evaluate(FIND_CLIPPED_SCRIPT) == []
        assert [violation["id"] for violation in Axe().run(page).response["violations"]] == []
    titles = page.locator("h2, figcaption b").all_text_contents()
    for paper_format in ("A4", "Letter"):
        pdf_pages = PdfReader(io.BytesIO(page.pdf(format=paper_format))).pages
        printed_text = "".join("".join(pdf_page.extract_text().split()) for pdf_page in pdf_pages)
        printed_text = unicodedata.normalize("NFKC", printed_text)
        assert [title for title in titles if "".join(title.split()) not in printed_text] == []
    page.set_viewport_size({"width": 1280, "height": 800})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate(FIND_CLIPPED_SCRIPT) == []
    assert max(page.evaluate("[...document.querySelectorAll('figure')].map(element => element.offsetHeight)")) < 950


def test_confusion_matrix_shows_integer_counts_or_weight_heading(open_page):
    pooled = spark_eval.merge([evaluate(generate_predictions(30_000, seed), "y", "s") for seed in (0, 1)])
    page = open_page(pooled)
    for position in range(1, 30, 3):
        page.locator("#slider").fill(str(position))
        assert "." not in page.inner_text(".confusion-matrix")
    weighted_page = open_page(evaluate(generate_predictions(500), "y", "s", weight="w"))
    assert weighted_page.inner_text(".confusion-matrix").startswith("Weight")


def test_page_degenerate_results_render_charts(open_page):
    frame = generate_predictions(3000).assign(
        rare=lambda rows: rows.s > 0.8, none=0, points=lambda rows: np.where(rows.s > 0.9, -np.inf, 600 - 99 * rows.s)
    )
    results = [
        evaluate(frame, "rare", ["other", "points"], lower_is_positive=["points"], weight="w", by="device"),
        evaluate(frame.assign(blank=np.nan), "none", ["blank", "s"], by="country"),
        spark_eval.score_distribution(frame, "s", by="device"),
    ]
    for result in results:
        assert open_page(result).locator("#chart-distribution .scatterlayer .trace").count()
    assert results[0].plot.roc().layout.xaxis.type == "log"
    many_classes = spark_eval.evaluate_multiclass(
        frame.assign(guess=frame.user % 90), "user", predicted="guess", by="device"
    )
    heatmap_labels = open_page(many_classes).locator("#chart-confusion text").all_text_contents()
    assert f"{len(many_classes.classes) - 24} others" in heatmap_labels
