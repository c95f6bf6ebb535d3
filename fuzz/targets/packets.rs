//! The native protocol. An input's first three bytes pick the sender, the revision and the compression.

#![no_main]

use libfuzzer_sys::fuzz_target;
use pando_formats::protocol::*;
use pando_fuzz::{LIMITS, TABLES, accepted, pick, plant};
use pando_types::error;

const REVISIONS: [u64; 4] = [54030, 54412, 54449, REVISION];
const METHODS: [Option<Method>; 4] = [None, Some(Method::None), Some(Method::Lz4), Some(Method::Zstd)];

fuzz_target!(init: plant("packets", seeds()), |input: &[u8]| match input {
    [sender, revision, method, bytes @ ..] if sender % 2 == 0 => decode::<ClientPacket>(link(*revision, *method), bytes),
    [_, revision, method, bytes @ ..] => decode::<ServerPacket>(link(*revision, *method), bytes),
    _ => {}
});

fn link(revision: u8, method: u8) -> Link {
    let mut link = Link::default();
    (link.revision, link.compression, link.limits) = (*pick(&REVISIONS, revision), *pick(&METHODS, method), LIMITS);
    link
}

/// What is read and written again must be read whole.
fn decode<P: Packet>(mut link: Link, mut bytes: &[u8]) {
    while let Some(packet) = accepted(P::read(&mut bytes, &mut link)) {
        let (mut written, mut reader) = (Vec::new(), Link::default());
        (reader.revision, reader.compression) = (link.revision, link.compression);
        if accepted(packet.write(&link, &mut written)).is_some() {
            let mut rest = written.as_slice();
            P::read(&mut rest, &mut reader).unwrap();
            assert!(rest.is_empty());
        }
    }
}

fn seeds() -> Vec<Vec<u8>> {
    fn written<P: Packet>(head: [u8; 3], packets: &[P]) -> impl Iterator<Item = Vec<u8>> {
        packets.iter().filter_map(move |packet| {
            let mut bytes = head.to_vec();
            packet.write(&link(head[1], head[2]), &mut bytes).ok().map(|()| bytes)
        })
    }
    let blocks = || TABLES.iter().map(|(fields, batch)| Block::of(fields, batch));
    let mut seeds = Vec::new();
    for (revision, method) in [(0, 0), (1, 0), (1, 2), (2, 1), (3, 0), (3, 3)] {
        let query = Query {
            text: b"SELECT {x:UInt8}".into(),
            settings: vec![QuerySetting { name: "max_threads".into(), value: "1".into(), important: false }],
            parameters: vec![("x".into(), b"'1'".into())],
            compressed: method > 0,
            ..Query::default()
        };
        let hello = ClientPacket::Hello { login: Login::default(), revision: link(revision, method).revision };
        let mut from_client = vec![hello, ClientPacket::Query(query), ClientPacket::Ping, ClientPacket::Cancel];
        from_client.extend(blocks().map(|block| ClientPacket::Data("t".into(), block)));
        seeds.extend(written([0, revision, method], &from_client));

        let (name, zone, display_name) = ("Pando".into(), "UTC".into(), "a".into());
        let mut from_server = vec![
            ServerPacket::Hello { name, version: [26, 12, 1], revision: REVISION, zone, display_name },
            ServerPacket::Progress(Progress::default()),
            ServerPacket::Exception(error!(UNKNOWN_TABLE, "No such table")),
            ServerPacket::EndOfStream,
        ];
        from_server.extend(blocks().take(2).flat_map(|it| [ServerPacket::Data(it.clone()), ServerPacket::Log(it)]));
        seeds.extend(written([1, revision, method], &from_server));
    }
    seeds
}
