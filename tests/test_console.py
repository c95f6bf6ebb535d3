"""The web console in Chromium. With SCREENSHOTS set to a folder, each test leaves its last view there."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.cluster import HOST, eventually

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, cluster, request):
    origin, mishaps = f"http://{HOST}:{cluster.nodes[0].http_port}/", []
    page = browser.new_page(base_url=origin, viewport={"width": 1280, "height": 720})
    page.on("pageerror", mishaps.append)
    page.on("dialog", mishaps.append)
    page.on("request", lambda sent: sent.url.startswith(origin) or mishaps.append(sent.url))
    yield page
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{request.node.name}.png")
    assert page.locator("img[src=x]").count() == 0 and not mishaps
    page.close()


def run(page, sql):
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_enabled()
    page.get_by_role("textbox", name="SQL").fill(sql)
    page.keyboard.press("Control+Enter")


def test_values_and_names_are_shown_exactly_and_as_text(page):
    page.goto("play")
    run(page, f"SELECT 18446744073709551615 AS `{MARKUP}`, '{MARKUP}\\\\', NULL, ['it\\'s'], 'NULL'")
    expect(page.locator("td")).to_have_text(["18446744073709551615", f"{MARKUP}\\", "NULL", "['it\\'s']", "NULL"])
    expect(page.locator("td i")).to_have_count(1)
    expect(page.locator("th").first).to_have_text(f"{MARKUP}UInt64")
    run(page, f"SELECT `{MARKUP}`")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    run(page, "SELECT 1 AS one FORMAT JSONEachRow")
    expect(page.locator("pre")).to_have_text('{"one":1}')


def test_the_statement_under_the_cursor_runs_and_the_session_lasts(page):
    page.goto("play")
    run(page, "SELECT 'not; this';\nUSE system")
    expect(page.locator("output")).to_contain_text("Done")
    run(page, "SELECT ';';\nSELECT currentDatabase() /* ; */ AS `a\\`;`; -- the end\n")
    expect(page.locator("td")).to_have_text(["system"])


def test_the_schema_browser_follows_ddl_and_quotes_names(page, cluster):
    name = f"a`b\\'{MARKUP}"
    quoted = "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
    page.goto("play")
    run(page, f"CREATE TABLE {quoted} ENGINE = Memory AS SELECT 42 AS `{MARKUP}`")
    schema = page.get_by_role("complementary")
    schema.get_by_text(name, exact=True).click()
    expect(schema.get_by_role("button", name=f"{MARKUP} UInt8")).to_be_visible()
    schema.get_by_role("button", name="Show rows").click()
    expect(page.locator("td")).to_have_text(["42"])
    cluster.nodes[0].query(f"DROP TABLE {quoted}")


def test_a_long_query_shows_progress_and_is_cancelled(page, cluster):
    page.goto("play")
    run(page, "SELECT sum(cityHash64(number)) FROM system.numbers")
    expect(page.locator("output")).to_contain_text("rows")
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("cancelled")
    eventually(lambda: cluster.nodes[0].query("SELECT count() FROM system.processes"), "1")


def test_an_endless_result_is_cut_and_a_late_error_is_shown(page, cluster):
    page.goto("play")
    run(page, "SELECT number FROM system.numbers")
    expect(page.locator("output")).to_contain_text("The first 10,000 rows")
    eventually(lambda: cluster.nodes[0].query("SELECT count() FROM system.processes"), "1")
    run(page, "SELECT repeat('x', 1000), intDiv(1, 9000 - number) FROM numbers(9500)")
    expect(page.get_by_role("alert")).to_contain_text("Division by zero")


@pytest.mark.parametrize(
    "axis", ["toDate('2025-01-01') + number", "concat('page ', toString(number))"], ids=["line", "bar"]
)
def test_a_result_is_drawn_as_a_chart(page, axis):
    page.goto("play")
    run(page, f"SELECT {axis} AS x, number * number AS views, 30 * number AS users FROM numbers(30)")
    page.get_by_label("Chart").check()
    # The first series is blue, and the axes and their labels are grey.
    page.locator("canvas").wait_for()
    count_blue = """canvas => canvas.getContext('2d').getImageData(0, 60, canvas.width, canvas.height - 60).data
        .filter((blue, at, all) => at % 4 == 2 && blue > all[at - 2] + 100).length"""
    eventually(lambda: page.locator("canvas").evaluate(count_blue) > 500, True)


def test_the_login_is_the_servers(page, cluster):
    page.goto("play")
    page.get_by_role("button", name="Log out").click()
    page.get_by_label("User").fill("viewer")
    page.get_by_label("Password").fill("wrong")
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_role("alert")).to_contain_text("Authentication failed")
    page.get_by_label("Password").fill("viewer-password")
    page.get_by_role("button", name="Log in").click()
    run(page, "CREATE TABLE refused (n UInt8) ENGINE = Memory")
    expect(page.get_by_role("alert")).to_contain_text("readonly")
    run(page, "SELECT currentUser()")
    expect(page.locator("td")).to_have_text(["viewer"])


def test_the_cluster_page_follows_the_death_and_return_of_a_node(page, cluster):
    first, victim = cluster.nodes[0], cluster.nodes[3]
    first.query(
        f"CREATE TABLE `{MARKUP}` ON CLUSTER main (n UInt64) "
        "ENGINE = ReplicatedMergeTree('/tables/{shard}/console', '{replica}') ORDER BY n"
    )
    first.query(f"INSERT INTO `{MARKUP}` SELECT number FROM numbers(1234)")
    page.goto("play#cluster")
    page.get_by_label("Cluster").select_option("main")
    expect(page.locator(".cluster output")).to_have_text("Everything is healthy")
    expect(page.locator(".shard > p").first).to_contain_text("1,234 rows")
    expect(page.get_by_text("leads 1 of 1 table")).to_have_count(2)

    victim.kill()
    first.query(f"SYSTEM STOP MERGES `{MARKUP}`")
    first.query(f"ALTER TABLE `{MARKUP}` DELETE WHERE toString(n) = '{MARKUP}' OR n = 1")
    card = page.get_by_role("article", name=f"{HOST}:{victim.tcp_port}")
    expect(card).to_contain_text("It does not answer")
    expect(card).to_contain_text("What to do")
    expect(page.locator(".cluster output")).to_have_text("1 node needs attention")
    expect(page.locator(".work").first).to_contain_text(MARKUP)
    victim.start()
    expect(page.locator(".cluster output")).to_have_text("Everything is healthy")
