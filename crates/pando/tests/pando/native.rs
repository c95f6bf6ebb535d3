//! The native protocol, through Pando's own client and packet by packet.

use futures::TryStreamExt;
use pando_formats::protocol::{Block, Client, ClientPacket, Link, Login, Packet, Query, ServerPacket};
use pando_types::{DataType, ErrorCode, Field, Result, Settings, Value, arrow_schema, batch_of};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::process::{Http, PATIENCE, Server, eventually};

async fn connect(server: &Server, password: &str, compression: bool) -> Result<Client> {
    let login = Login { user: "alice".into(), password: password.into(), database: String::new() };
    Client::connect(TcpStream::connect(("127.0.0.1", server.tcp_port)).await?, login, compression).await
}

async fn select(client: Client, sql: &str) -> Result<Vec<Value>> {
    let (_, batches) = client.query(sql, &Settings::default()).await?;
    batches.map_ok(|batch| Value::all_of(batch.column(0))).try_concat().await
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_go_in_and_come_out_with_and_without_compression() {
    let server = Server::start();
    server.http.query("CREATE TABLE t (s LowCardinality(String)) ENGINE = MergeTree ORDER BY s");
    let (fields, values) = ([Field::new("s", DataType::String)], ["a".into(), "b".into()]);
    let batch = batch_of(arrow_schema(&fields), vec![Value::to_array(&DataType::String, &values).unwrap()], 2).unwrap();
    for compression in [false, true] {
        let mut client = connect(&server, "secret", compression).await.unwrap();
        client.begin_insert("INSERT INTO t VALUES", &Settings::default()).await.unwrap();
        for _ in 0..50 {
            client.send_rows(&fields, &batch).await.unwrap();
        }
        client.end_insert().await.unwrap();
        let client = connect(&server, "secret", compression).await.unwrap();
        assert_eq!(select(client, "SELECT DISTINCT s FROM t ORDER BY s").await.unwrap(), values);
    }
    let mut leaving = connect(&server, "secret", true).await.unwrap();
    leaving.begin_insert("INSERT INTO t VALUES", &Settings::default()).await.unwrap();
    leaving.send_rows(&fields, &batch).await.unwrap();
    drop(leaving);
    eventually(|| server.http.query("SELECT count() FROM system.processes") == "1");
    assert_eq!(server.http.query("SELECT count() FROM t"), "200");
}

#[tokio::test]
async fn errors_keep_their_codes() {
    let server = Server::start();
    assert_eq!(connect(&server, "wrong", true).await.err().unwrap().code, ErrorCode::AUTHENTICATION_FAILED);
    let client = connect(&server, "secret", true).await.unwrap();
    assert_eq!(select(client, "SELECT * FROM missing").await.unwrap_err().code, ErrorCode::UNKNOWN_TABLE);
    assert!(
        Http(server.tcp_port).send("GET /", &[], "").text().contains(&format!("use port {} for HTTP", server.http.0))
    );
}

#[tokio::test]
async fn an_old_client_can_cancel_a_query_and_go_on() {
    let server = Server::start();
    let (input, mut output) = TcpStream::connect(("127.0.0.1", server.tcp_port)).await.unwrap().into_split();
    let mut link = Link::default();
    link.revision = 54412;
    let mut send = async |packets: &[ClientPacket]| {
        let mut bytes = Vec::new();
        packets.iter().for_each(|packet| packet.write(&link, &mut bytes).unwrap());
        output.write_all(&bytes).await.unwrap();
    };
    let mut replies = ServerPacket::stream(input, link);
    let mut wait_for = async |wanted: fn(&ServerPacket) -> bool| loop {
        let packet = timeout(PATIENCE, replies.try_next()).await.unwrap().unwrap().unwrap();
        assert!(!matches!(packet, ServerPacket::Exception(_)), "{packet:?}");
        if wanted(&packet) {
            break;
        }
    };
    let endless =
        Query { text: b"SELECT sum(cityHash64(number)) FROM numbers(1000000000000)".into(), ..Query::default() };
    send(&[ClientPacket::Hello { login: Login::default(), revision: link.revision }]).await;
    send(&[ClientPacket::Query(endless), ClientPacket::Data(String::new(), Block::default())]).await;
    wait_for(|packet| matches!(packet, ServerPacket::Progress(_))).await;
    send(&[ClientPacket::Cancel]).await;
    wait_for(|packet| matches!(packet, ServerPacket::EndOfStream)).await;
    send(&[ClientPacket::Ping]).await;
    wait_for(|packet| matches!(packet, ServerPacket::Pong)).await;
}
