//! Packets read back as they were written, at the revisions that clients use.

use std::io::Read;

use pando_formats::protocol::*;
use pando_types::{ErrorCode, error};
use rand::prelude::*;

use crate::round_trips::{awkward_rows, damage};
use crate::*;

const EMPTY_BLOCK: &str = "010002ffffffff000000";
const EMPTY_BLOCK_IN_LZ4: &str = "a783ac6cd55c7a7cb5ac46bddb86e21482140000000a000000a0010002ffffffff000000";

fn unframed(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    FrameReader::new(bytes, &Default::default()).read_to_end(&mut plain)?;
    Ok(plain)
}

#[test]
fn frames_are_clickhouses_and_any_change_is_caught() {
    let (plain, mut framed) = (hex::decode(EMPTY_BLOCK).unwrap(), Vec::new());
    write_frames(&plain, Method::Lz4, &mut framed).unwrap();
    assert_eq!(hex::encode(&framed), EMPTY_BLOCK_IN_LZ4);
    assert_eq!(unframed(&framed), Ok(plain));
    for at in 0..framed.len() {
        let mut changed = framed.clone();
        changed[at] ^= 1;
        assert!(unframed(&changed).is_err(), "at {at}");
    }
}

#[test]
fn data_spans_frames_of_any_method() {
    let plain: Vec<u8> = (0..1_500_000u32).map(|n| (n / 7) as u8).collect();
    let mut framed = Vec::new();
    [Method::None, Method::Lz4, Method::Zstd]
        .into_iter()
        .for_each(|method| write_frames(&plain, method, &mut framed).unwrap());
    assert!(unframed(&framed).unwrap() == plain.repeat(3));
}

fn assert_reads_back<P: Packet + std::fmt::Debug>(packets: &[P], link: Link) {
    let mut bytes = Vec::new();
    packets.iter().for_each(|packet| packet.write(&link, &mut bytes).unwrap());
    let (mut input, mut link) = (bytes.as_slice(), link);
    for packet in packets {
        assert_eq!(format!("{:?}", P::read(&mut input, &mut link).unwrap()), format!("{packet:?}"), "{link:?}");
    }
    assert!(input.is_empty());
}

#[test]
fn packets_read_back_at_old_and_new_revisions() {
    let fields = fields("n Nullable(UInt8), s LowCardinality(String)");
    let block = Block::of(&fields, &batch(&fields, &rows(&fields, "(1, 'a'), (NULL, 'b')")));
    for (revision, compressed) in [(54412, true), (54429, false), (54449, true), (REVISION, false), (REVISION, true)] {
        let mut link = Link::default();
        (link.revision, link.compression) = (revision, compressed.then_some(Method::Lz4));
        let mut query = Query { id: "id".into(), text: b"SELECT {x:UInt8}".into(), compressed, ..Query::default() };
        query.settings.extend((revision >= since::SETTINGS_AS_STRINGS).then(|| QuerySetting {
            name: "a".into(),
            value: "1".into(),
            important: true,
        }));
        query.parameters.extend((revision >= since::PARAMETERS).then(|| ("x".into(), b"'1'".into())));
        assert_reads_back(
            &[
                ClientPacket::Ping,
                ClientPacket::Query(query),
                ClientPacket::Data("t".into(), block.clone()),
                ClientPacket::Cancel,
            ],
            link,
        );
        let from_server = [
            ServerPacket::Hello {
                name: "Pando".into(),
                version: [25, 8, 1],
                revision,
                zone: "UTC".into(),
                display_name: "a".into(),
            },
            ServerPacket::Data(block.clone()),
            ServerPacket::Log(block.clone()),
            ServerPacket::Progress(Progress { read_rows: 300, ..Progress::default() }),
            ServerPacket::ProfileInfo { rows: 2, blocks: 1, bytes: 9, rows_before_limit: Some(5) },
            ServerPacket::Exception(error!(UNKNOWN_TABLE, "No such table")),
            ServerPacket::EndOfStream,
        ];
        assert_reads_back(&from_server, link);
    }
}

#[test]
fn random_packets_read_back_and_damaged_ones_never_panic() {
    let mut refused = 0;
    for seed in 0..100 {
        let (mut random, mut link) = (StdRng::seed_from_u64(seed), Link::default());
        link.revision = random.random_range(since::SETTINGS_AS_STRINGS..=REVISION);
        link.compression = *[None, Some(Method::Lz4), Some(Method::Zstd)].choose(&mut random).unwrap();
        let (fields, rows) = awkward_rows(random.random_range(1..9), &mut random);
        let (block, word) = (Block::of(&fields, &batch(&fields, &rows)), rows[0][1].as_str().unwrap().to_owned());
        let query = Query {
            id: word.clone(),
            text: (0..random.random_range(0..300)).map(|_| random.random()).collect(),
            settings: vec![QuerySetting { name: "a".into(), value: word.clone(), important: random.random() }],
            compressed: link.compression.is_some(),
            ..Query::default()
        };
        let progress = Progress { read_rows: random.random(), written_bytes: random.random(), ..Progress::default() };
        let from_client = [ClientPacket::Query(query), ClientPacket::Data(word.clone(), block.clone())];
        let failure = ServerPacket::Exception(error!(UNKNOWN_TABLE, "No table {word}!"));
        let from_server = [ServerPacket::Data(block), ServerPacket::Progress(progress), failure];
        refused += refusals(&from_client, link, &mut random) + refusals(&from_server, link, &mut random);
    }
    assert!(refused > 500, "only {refused} were refused");
}

/// Checks that the packets read back, and counts the errors among ten damaged copies.
fn refusals<P: Packet>(packets: &[P], link: Link, random: &mut StdRng) -> usize {
    let written = |packets: &[P]| {
        let mut bytes = Vec::new();
        packets.iter().for_each(|packet| packet.write(&link, &mut bytes).unwrap());
        bytes
    };
    let read = |mut bytes: &[u8], mut link| packets.iter().map(|_| P::read(&mut bytes, &mut link)).collect();
    let clean = written(packets);
    let again: Result<Vec<P>> = read(&clean, link);
    assert_eq!(written(&again.unwrap()), clean, "{link:?}");
    let errors = (0..10).filter_map(|_| read(&damage(&clean, random), link).err());
    errors.inspect(|error| assert_ne!(error.code, ErrorCode::LOGICAL_ERROR, "{error}")).count()
}

#[tokio::test]
async fn a_client_of_something_that_is_not_a_server_gets_an_error() {
    let (ours, mut theirs) = tokio::io::duplex(1024);
    tokio::io::AsyncWriteExt::write_all(&mut theirs, b"HTTP/1.1 400 Bad Request\r\n").await.unwrap();
    let error = Client::connect(ours, Login::default(), true).await.err().unwrap();
    assert_eq!(error.code, ErrorCode::UNKNOWN_PACKET_FROM_SERVER);
}
