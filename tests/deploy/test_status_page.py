"""The status page, in headless Chromium."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from browser import Browser
from data_folder import DataFolder, flip_bit
from programs import add_node, leased, named
from refusals import refused
from tensors import KIB, MIB
from waiting import wait_for

X = np.arange(256, dtype=np.float32)
MARKUP = [
    "<script>window.ran = 1</script>",
    "<img src=//elsewhere.invalid/x onerror=window.ran=1>",
    "</td></table><iframe srcdoc=x></iframe>&amp;<!--",
]


@pytest.fixture(scope="module")
def chromium():
    browser = Browser()
    yield browser
    browser.driver.quit()


@pytest.fixture
def page(chromium):
    chromium.reset()
    return chromium


@pytest.fixture
def server(start_server):
    return start_server(devices="cpu:4", device_memory="64MiB")


@pytest.fixture
def client(server):
    with server.connect() as client:
        yield client


class Replay(ThreadingHTTPServer):
    """Serves a server's page under a prefix, with no policy, and a status that a test may edit."""

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.page = server.http_get("/").body
        self.status = json.loads(server.http_get("/v1/status").body)
        self.code = 200
        self.url = f"http://127.0.0.1:{self.server_port}/behind/a/proxy/"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            replay = self.server
            code, kind, body = {
                "/behind/a/proxy/": (200, "text/html", replay.page),
                "/behind/a/proxy/v1/status": (
                    replay.code,
                    "application/json",
                    json.dumps(replay.status).encode(),
                ),
            }.get(self.path, (404, "text/plain", b""))
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)


@pytest.fixture
def replay(server, client):
    client.put("x", X)
    with Replay(server) as replay:
        thread = threading.Thread(target=replay.serve_forever, args=[0.01])
        thread.start()
        yield replay
        replay.shutdown()
        thread.join()


def url_of(server):
    return f"http://{server.http_address}/"


def fail_a_job(client):
    with refused("INDEX_OUT_OF_RANGE"):
        client.execute([X, np.array([X.size])], [{"operands": [0, 1], "take": {"axis": 0}}])


def assert_no_markup_ran(page):
    assert page.evaluate("window.ran") is None
    assert page.each("script, img, iframe", "node.tagName") == ["SCRIPT"]
    assert page.complaints() == []


def test_it_shows_devices_links_tenants_and_jobs(page, server, client):
    held = client.resident(np.ones(MIB, np.uint8), device=2)
    client.execute([held, 1], [add_node(0, 1)], [(2, leased(client.open_lease(), 1))], device=1)
    fail_a_job(client)
    page.open(url_of(server))
    assert client.call("GetStatus").instance in page.text("#identity")
    assert page.texts(".device h2") == [f"Device {index} CPU" for index in range(4)]
    assert page.texts(".device:nth-child(3) figcaption b")[1] == "1 MiB of 64 MiB"
    assert "Temperature" not in page.facts(".device")
    assert page.facts("#totals")["Leased tensors"] == "2"
    assert page.facts("#limits")["max_message_bytes"] == "16 MiB"
    assert page.rows("#links")[2] == ["from 2", "0 B", "1 MiB", "–", "0 B"]
    assert [(row[0], row[6]) for row in page.rows("#tenants")] == [("default", "1 MiB")]
    failed, added = page.rows("#jobs")
    assert failed[1:4] + failed[6:9] == ["default", "INDEX_OUT_OF_RANGE", "", "", "", ""]
    assert added[0].startswith("add -> uint8")
    assert added[1:4] == ["default", "succeeded", "1"]
    assert all(re.fullmatch(r"0|[\d.]+ [mµ]?s", time) for time in added[5:9]), added
    assert page.text("#notices") == ""


def test_it_follows_the_server_and_asks_nobody_else(page, server, client):
    page.open(url_of(server))
    assert page.text("#jobs p") == "None yet."
    page.click("#limits summary")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.device h2'))")
    client.execute([np.ones(512 * KIB, np.uint8)], outputs=[(0, named("x"))], device=0)
    wait_for(lambda: page.facts("#totals")["Named tensors"], "1")
    wait_for(lambda: page.texts(".device figcaption b")[1], "512 KiB of 64 MiB")
    wait_for(lambda: page.each(".plot", "node.childElementCount > 0"), [True] * 8)
    assert len(page.rows("#jobs")) == 1
    assert page.each("#limits", "node.open") == [True]
    assert page.evaluate("getSelection().toString()") == "Device 0 CPU"
    asked = {url for url in page.requests() if not url.startswith("data:")}
    assert asked == {url_of(server), url_of(server) + "v1/status"}
    assert page.complaints() == []
    assert "default-src 'none'" in server.http_get("/").getheader("Content-Security-Policy")


def test_names_of_tensors_stay_text(page, server, client):
    page.open(url_of(server))
    for name in MARKUP:
        client.put(name, X)
    wait_for(lambda: len(page.rows("#jobs")), len(MARKUP))
    for row, name in zip(page.rows("#jobs"), reversed(MARKUP), strict=True):
        assert row[0].endswith(f'as "{name}"')
    assert_no_markup_ran(page)


def test_every_string_stays_text_without_the_policy(page, replay):
    text, status = "".join(MARKUP), replay.status
    status |= {"version": text, "instance": text, "note": text, "damaged_files": [text]}
    status["limits"][text] = 1
    status["devices"][0]["name"] = status["tenants"][0]["name"] = text
    status["links"][0] |= {"direct": False, "note": text}
    status["recent_jobs"][0] |= {"state": "failed"} | dict.fromkeys(
        ["summary", "tenant", "error_reason"], text
    )
    page.open(replay.url)
    places = {"#identity": 2, "#notices": 2, "#limits": 1, "#tenants": 1, "#links": 1, "#jobs": 3}
    assert {place: page.text(place).count(text) for place in places} == places
    assert text in page.text(".device")
    assert_no_markup_ran(page)


def test_narrow_screens_do_not_scroll_sideways(page, server, client):
    client.put("W" * 200, X)
    fail_a_job(client)
    page.open(url_of(server))
    page.click("#limits summary")
    for width in (320, 390, 768, 1024):
        page.resize(width)
        assert page.evaluate("innerWidth") == width
        boxes = "html, #jobs .scroll, #tenants .scroll, #links .scroll"
        assert page.each(boxes, "node.scrollWidth - node.clientWidth") == [0] * 4, width


def luminance(colour):
    """As WCAG defines it, from "rgb(r, g, b)"."""
    channels = np.array(re.findall(r"\d+", colour), float) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


def test_text_is_legible_in_light_and_dark(page, server, client):
    client.put("x", X)
    fail_a_job(client)
    page.open(url_of(server))
    for scheme in ("light", "dark"):
        page.prefer(scheme)
        papers = set(page.each("body, .card", "getComputedStyle(node).backgroundColor"))
        inks = set(page.each("h1, dt, dd, td, .good, .bad", "getComputedStyle(node).color"))
        assert len(inks) == 4
        for paper in map(luminance, papers):
            assert (paper > 0.5) == (scheme == "light")
            for ink in map(luminance, inks):
                assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5


def test_a_token_in_the_address_shows_its_tenant_alone(page, start_server, tokens):
    secrets = {name: tokens.add(name) for name in ("ours", "theirs")}
    server = start_server(devices="cpu", tokens=tokens.path)
    for name, secret in secrets.items():
        with server.connect(token=secret) as client:
            client.put(name, X)
    assert server.http_get("/").status == 401
    page.open(f"http://anyone:{secrets['ours']}@{server.http_address}/")
    assert [row[0] for row in page.rows("#tenants")] == ["ours"]
    assert [row[1] for row in page.rows("#jobs")] == ["ours"]
    assert page.texts("#links") == []
    assert secrets["ours"] not in page.driver.page_source


def test_an_outage_and_a_new_instance(page, start_server, tmp_path):
    folder = DataFolder(tmp_path)
    server = start_server(devices="cpu", data_dir=folder.path)
    with server.connect() as client:
        client.put("kept", X, durable=True)
    page.open(url_of(server))
    server.kill()
    page.wait_for_state("Unreachable")
    assert "The figures are from" in page.text("#notices")
    assert len(page.rows("#jobs")) == 1
    flip_bit(folder.file_of("kept"), 7)
    server.restart()
    page.wait_for_state("Ready")
    replaced, damaged = page.texts("#notices p")
    assert "A new instance" in replaced
    assert damaged.startswith("1 damaged file")
    assert folder.file_of("kept").name in damaged
    assert page.rows("#jobs") == []


def test_readings_of_a_gpu_and_of_a_server_in_trouble(page, replay):
    readings = {"temperature_celsius": 61, "power_watts": 312.4, "ecc_uncorrected_errors": 2}
    replay.status["devices"][0] |= readings
    replay.status |= {"ready": False, "note": "stopping", "restarts": 2}
    page.open(replay.url, "Not ready")
    assert page.texts("#notices p") == ["stopping", "2 restarts after a device fault."]
    shown = page.facts(".device:first-child")
    assert (shown["Temperature"], shown["Power"], shown["ECC unfixed"]) == ("61 °C", "312 W", "2")


def test_rates_come_from_two_readings_of_one_instance(page, replay):
    def advance(busy_seconds, **fields):
        status = json.loads(json.dumps(replay.status)) | fields
        status["uptime_seconds"] += 2
        status["devices"][0]["busy_seconds"] += busy_seconds
        status["tenants"][0]["downloaded_bytes"] += 6 * MIB
        status["uploads"] += 1
        replay.status = status
        wait_for(lambda: page.facts("#totals")["Uploads"], str(status["uploads"]))
        return page.texts(".device figcaption b")[0], page.facts("#totals")["Sending"]

    page.open(replay.url)
    assert advance(0.5) == ("25%", "3 MiB/s")
    assert advance(3) == ("100%", "3 MiB/s")
    assert advance(0.5, instance="another") == ("–", "–")


def test_errors_of_http(page, replay):
    replay.code = 502
    page.open(replay.url, "Unreachable")
    assert "HTTP 502" in page.text("#notices")
    replay.code = 401
    page.wait_for_state("Signed out")
    replay.code = 200
    assert page.text("#pause") == "Sign in"
    page.click("#pause")
    page.wait_for_state("Ready")
    assert page.text("#notices") == ""


def test_no_polling_while_hidden_or_paused(page, replay):
    def requests_of_a_poll():
        return page.evaluate("(before => (poll(), window.fetches - before))(window.fetches)")

    def hide(hidden):
        page.evaluate(f"window.concealed = {json.dumps(hidden)}")
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    page.open(replay.url)
    page.driver.execute_script("""
        const original = fetch;
        window.fetches = 0;
        window.fetch = (...given) => (window.fetches++, original(...given));
        Object.defineProperty(document, "hidden", {get: () => window.concealed});""")
    for switch in (hide, lambda _: page.click("#pause")):
        switch(True)
        wait_for(lambda: page.evaluate("asking"), False)
        assert requests_of_a_poll() == 0
        before = page.evaluate("fetches")
        switch(False)
        assert page.evaluate("fetches") > before
