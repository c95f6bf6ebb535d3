//! The HTTP interface.

use std::io::{Read, Write};

use itertools::Itertools;
use pando_formats::protocol::{FrameReader, Method, write_frames};

use crate::process::{Server, eventually};

const TABLE: &str = "CREATE TABLE t (n UInt32, s String DEFAULT 'none') ENGINE = MergeTree ORDER BY n";

#[test]
fn a_statement_comes_from_the_url_the_body_or_both() {
    let server = Server::start();
    let http = server.http;
    assert_eq!(["GET /", "GET /ping"].map(|target| http.send(target, &[], "").text()), ["Ok.\n", "Ok.\n"]);
    assert_eq!(http.send("GET /?&query=SELECT 1", &[], "").text(), "1\n");
    assert_eq!(http.send("POST /?query=SELECT", &[], "{x:String} FORMAT CSV").outcome(), (500, Some(456)));
    assert_eq!(http.send("POST /?query=SELECT&param_x=a%5Ctb", &[], "{x:String} FORMAT CSV").text(), "\"a\tb\"\n");

    let reply = http.send(
        "POST /?default_format=CSV&query_id=mine",
        &["X-ClickHouse-Format: JSONEachRow"],
        "SELECT count() AS n FROM numbers(5)",
    );
    assert_eq!(reply.text(), "{\"n\":5}\n");
    assert_eq!(
        ["Query-Id", "Format", "Timezone"].map(|name| reply.header(&format!("X-ClickHouse-{name}"))),
        [Some("mine"), Some("JSONEachRow"), Some("UTC")]
    );

    http.query(TABLE);
    http.query("INSERT INTO t VALUES (1, 'a'), (1 + 1, DEFAULT)");
    http.query("INSERT INTO t FORMAT TSV\n3\tc\n");
    let reply = http.send("POST /?query=INSERT INTO t FORMAT CSVWithNames", &[], "n\n4\n5\n");
    assert!(reply.header("X-ClickHouse-Summary").unwrap().contains(r#""written_rows":"2""#));
    assert_eq!(
        http.query("SELECT * FROM t ORDER BY n FORMAT Values"),
        "(1,'a'),(2,'none'),(3,'c'),(4,'none'),(5,'none')"
    );
}

#[test]
fn errors_have_clickhouses_status_code_and_wording() {
    let server = Server::start();
    let reply = server.http.send("POST /", &[], "SELECT * FROM missing");
    assert_eq!(reply.outcome(), (404, Some(60)));
    assert!(
        reply.text().starts_with("Code: 60. DB::Exception: ")
            && reply.text().contains(&format!("(UNKNOWN_TABLE) (version {} (", pando_node::VERSION)),
        "{reply:?}"
    );
    assert_eq!(server.http.send("POST /", &[], "SELECT (").outcome(), (400, Some(62)));
    assert_eq!(server.http.send("POST /?no_such_setting=1", &[], "SELECT 1").outcome(), (404, Some(115)));
    assert_eq!(server.http.send("POST /", &[], "SELECT 1 FORMAT Nonsense").outcome(), (404, Some(73)));
    assert_eq!(server.http.send(&format!("GET /?query={TABLE}"), &[], "").outcome(), (500, Some(164)));
    let long = format!("SELECT 1{}+ 1", " ".repeat(3 << 20));
    assert_eq!(server.http.send("POST /", &[], &long).outcome(), (400, Some(62)));
    assert_eq!(server.http.send("POST /?max_query_size=4000000", &[], &long).text(), "2\n");
}

#[test]
fn passwords_are_checked_in_each_form() {
    let server = Server::start();
    let ask = |parameters: &str, headers: &[&str]| {
        server.http.send(&format!("POST /?{parameters}"), headers, "SELECT currentUser()")
    };
    assert_eq!(ask("user=alice&password=secret", &[]).text(), "alice\n");
    assert_eq!(ask("", &["X-ClickHouse-User: alice", "X-ClickHouse-Key: secret"]).text(), "alice\n");
    assert_eq!(ask("", &["Authorization: Basic YWxpY2U6c2VjcmV0"]).text(), "alice\n");
    for (parameters, headers) in
        [("user=alice", &[][..]), ("user=nobody", &[]), ("user=default", &["X-ClickHouse-User: default"])]
    {
        assert_eq!(ask(parameters, headers).outcome(), (403, Some(516)));
    }
}

#[test]
fn pages_from_other_origins_are_refused() {
    let server = Server::start();
    let status = |header| server.http.send("POST /", &[header], "SELECT 1").status;
    assert_eq!(
        ["Origin: https://example.com", "Origin: null", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site"]
            .map(status),
        [403; 4]
    );
    assert_eq!(
        ["Origin: http://localhost", "Sec-Fetch-Site: same-origin", "Sec-Fetch-Site: none"].map(status),
        [200; 3]
    );
}

#[test]
fn a_session_keeps_its_settings() {
    let server = Server::start();
    let ask = |parameters: &str, sql: &str| server.http.send(&format!("POST /?{parameters}"), &[], sql);
    assert_eq!(ask("session_id=a&session_check=1", "SELECT 1").outcome(), (500, Some(372)));
    ask("session_id=a", "SET format_csv_delimiter = ';'");
    assert_eq!(
        ["session_id=a", "session_id=b"].map(|session| ask(session, "SELECT 1, 2 FORMAT CSV").text()),
        ["1;2\n", "1,2\n"]
    );
}

#[test]
fn a_bad_row_or_a_body_cut_short_stores_nothing() {
    let server = Server::start();
    server.http.query(TABLE);
    let rows = "1,a\n".repeat(2_000_000);
    for (body, line) in [(format!("x,y\n{rows}"), 1), (format!("{rows}x,y\n"), 2_000_001)] {
        let reply = server.http.send("POST /?query=INSERT INTO t FORMAT CSV", &[], body);
        assert!(
            reply.status == 400 && reply.text().contains(&format!("Line {line}, column 1 (n)")),
            "{}",
            reply.text()
        );
    }
    let running = || server.http.query("SELECT count() FROM system.processes WHERE query_id = 'cut'");
    let mut socket = server.http.open("POST /?query=INSERT INTO t FORMAT CSV&query_id=cut", &[], rows.len() + 4);
    socket.write_all(rows.as_bytes()).unwrap();
    eventually(|| running() == "1");
    drop(socket);
    eventually(|| running() == "0");
    assert_eq!(server.http.query("SELECT count() FROM t"), "0");
}

#[test]
fn a_client_that_leaves_cancels_its_query() {
    let server = Server::start();
    let running = || server.http.query("SELECT count() FROM system.processes WHERE query_id = 'endless'");
    for select in ["sum(cityHash64(number))", "number"] {
        let socket = server.http.open(
            &format!("GET /?query_id=endless&query=SELECT {select} FROM numbers(1000000000000)"),
            &[],
            0,
        );
        eventually(|| running() == "1");
        drop(socket);
        eventually(|| running() == "0");
    }
}

#[test]
fn a_long_result_streams_and_a_late_error_is_marked() {
    let server = Server::start();
    let whole = server.http.send("POST /", &[], "SELECT number FROM numbers(500000)");
    assert!(whole.is_whole && whole.header("Transfer-Encoding").is_some());
    assert_eq!(whole.text().lines().map(|line| line.parse::<u64>().unwrap()).sum::<u64>(), 499_999 * 250_000);

    let failing = "SELECT number, intDiv(1, 2000000 - number) FROM numbers(3000000) SETTINGS max_threads = 1";
    let late = server.http.send("POST /", &[], failing);
    let (tag, text) = (late.header("X-ClickHouse-Exception-Tag").unwrap(), late.text());
    assert!(late.status == 200 && !late.is_whole);
    assert!(
        text.contains(&format!("\r\n__exception__\r\n{tag}\r\nCode: 153."))
            && text.ends_with(&format!(" {tag}\r\n__exception__\r\n"))
    );
    assert_eq!(server.http.send("POST /?wait_end_of_query=1", &[], failing).outcome(), (500, Some(153)));
}

#[test]
fn bodies_are_compressed_both_ways() {
    let server = Server::start();
    server.http.query(TABLE);
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
    };
    let lz4 = |text: &str| {
        let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    for (encoding, encode) in [("gzip", gzip as fn(&str) -> Vec<u8>), ("lz4", lz4), ("zstd", zstd)] {
        let (body, header) = (
            [encode("INSERT INTO t FORMAT CSV\n1,a\n"), encode("2,b\n")].concat(),
            format!("Content-Encoding: {encoding}"),
        );
        assert_eq!(server.http.send("POST /", &[&header], &body).status, 200, "{encoding}");
        assert_ne!(
            server.http.send("POST /", &[&header], &body[..body.len() - 6]).status,
            200,
            "{encoding}, cut short"
        );
    }
    let mut framed = Vec::new();
    write_frames(b"SELECT count(), sum(n) FROM t", Method::Lz4, &mut framed).unwrap();
    let reply = server.http.send("POST /?compress=1&decompress=1", &[], framed);
    assert_eq!(
        std::io::read_to_string(FrameReader::new(reply.body.as_slice(), &Default::default())).unwrap(),
        "6\t9\n"
    );

    let reply = server.http.send(
        "POST /?enable_http_compression=1",
        &["Accept-Encoding: br, gzip"],
        "SELECT number FROM numbers(400000)",
    );
    let mut text = String::new();
    flate2::read::GzDecoder::new(reply.body.as_slice()).read_to_string(&mut text).unwrap();
    assert_eq!((reply.header("Content-Encoding"), text.lines().count()), (Some("gzip"), 400_000));
}

#[test]
fn a_form_carries_the_query_and_external_tables() {
    let server = Server::start();
    let parts = [
        ("name=\"query\"", "SELECT sum(n) + {k:UInt8} FROM ids"),
        ("name=\"param_k\"", "10"),
        ("name=\"ids\"; filename=\"ids\"", "1\n2\n"),
    ];
    let form = parts
        .iter()
        .map(|(names, content)| format!("--edge\r\nContent-Disposition: form-data; {names}\r\n\r\n{content}\r\n"))
        .join("");
    let reply = server.http.send(
        "POST /?ids_structure=n UInt8",
        &["Content-Type: multipart/form-data; boundary=edge"],
        form + "--edge--\r\n",
    );
    assert_eq!(reply.text(), "13\n");
}

#[test]
fn a_result_that_is_held_back_whole_may_outgrow_memory() {
    let server = Server::start();
    let send = |filter: &str| {
        let sql = format!("SELECT repeat(toString(number % 10), 999) FROM numbers(40000) WHERE {filter}");
        server.http.send("POST /?wait_end_of_query=1", &[], &sql)
    };
    let reply = send("1");
    assert!(reply.is_whole && reply.header("X-ClickHouse-Summary").unwrap().contains(r#""result_rows":"40000""#));
    assert_eq!(reply.body.len(), 40_000_000);
    assert!(reply.body.chunks(1000).zip((b'0'..=b'9').cycle()).all(|(line, digit)| line[0] == digit));
    assert_eq!(send("NOT throwIf(number = 39999)").outcome(), (500, Some(395)));
}
