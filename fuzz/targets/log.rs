//! A table's log: an entry's data if the first byte is even, and otherwise a snapshot of the state.
//! The input gets the right checksum, or nothing behind that would be reached.

#![no_main]

use std::sync::Arc;

use libfuzzer_sys::fuzz_target;
use pando_fuzz::{TABLES, accepted, plant};
use pando_replication::fold::*;
use pando_replication::sealed::{seal, unseal};
use pando_replication::{AttemptId, Id, PartId, PartName};
use pando_storage::{Column, Command, Mutation, TableSchema};

const MAGIC: &[u8; 8] = b"PandoFuz";
/// The magic, the version and the checksum.
const SEAL_BYTES: usize = 13;

fuzz_target!(init: plant("log", seeds()), |input: &[u8]| match input {
    [kind, data @ ..] if kind % 2 == 0 => entry(&String::from_utf8_lossy(data)),
    [_, plain @ ..] => snapshot(plain),
    [] => {}
});

fn entry(data: &str) {
    accepted(Entry::parse(data));
    let text = format!("format version: 1\nchecksum: {:08x}\ndata: {data}", crc32fast::hash(data.as_bytes()));
    let Some(entry) = accepted(Entry::parse(&text)) else { return };
    let text = entry.to_text().unwrap();
    assert_eq!(Entry::parse(&text).unwrap().to_text().unwrap(), text);
}

fn sealed(plain: &[u8]) -> Vec<u8> {
    let body = lz4_flex::block::compress_prepend_size(plain);
    [MAGIC.as_slice(), &[1], &pando_storage::checksum(1, &body).to_le_bytes(), &body].concat()
}

fn snapshot(plain: &[u8]) {
    accepted(unseal::<State>(MAGIC, plain));
    let Some(state) = accepted(unseal::<State>(MAGIC, &sealed(plain))) else { return };
    let bytes = seal(MAGIC, &state).unwrap();
    assert_eq!(seal(MAGIC, &unseal::<State>(MAGIC, &bytes).unwrap()).unwrap(), bytes);
}

/// A short history, with the state after each entry.
fn seeds() -> Vec<Vec<u8>> {
    let mut schema = TableSchema { sorting_key: vec!["n".into()], ..TableSchema::default() };
    for field in &TABLES[0].0 {
        let id = schema.take_id();
        schema.columns.push(Column::new(id, &field.name, field.ty.clone()));
    }
    let (name, id) = (|block| PartName::of_block("all", block), |serial| PartId { writer: Id(2), serial });
    let key = InsertKey { digest: 7, attempt: AttemptId { initiator: Id(3), serial: 1 } };
    let blocks = vec![Block { partition: "all".into(), number: 0 }];
    let stored = Stored { blocks, query: Some(1), delivery: None, named: true, initiator: None, torn: false };
    let mutation = Mutation::new(schema.clone(), 1, vec![Command::Delete { condition: "n = 1".into() }]);
    let merged = PartName { last: 1, level: 1, ..name(0) };
    let changes = [
        Change::Join { disk: Id(1), address: "a:9009".into() },
        Change::Add { name: name(0), id: id(0), holders: [Id(1)].into() },
        Change::Add { name: name(1), id: id(1), holders: [Id(1)].into() },
        Change::Insert { key, stored },
        Change::Answered { initiator: Id(3), serials: [1, 2, 5].into_iter().collect() },
        Change::Merge { sources: vec![name(0), name(1)], into: merged.clone(), id: id(2), kind: MergeKind::default() },
        Change::Holds { parts: vec![id(2)] },
        Change::Schema(Arc::new(schema.clone())),
        Change::Mutation(MutationRecord {
            number: 0,
            id: "0000000000".into(),
            replica: "a".into(),
            created: 1,
            commands: "DELETE WHERE n = 1".into(),
            steps: vec![Step { partition: None, mutation: Arc::new(mutation) }],
            blocks: [("all".into(), 2)].into(),
            alters_schema: false,
            killed: false,
        }),
        Change::Detach { parts: vec![merged] },
    ];
    let (mut state, mut seeds) = (State::new(Id(9), schema, Blocks::Shared(0)), Vec::new());
    for change in changes {
        let (replica, progress) = ("a".into(), Progress::default());
        let entry = Entry { incarnation: Id(9), replica, progress, time: 1, ddl: None, changes: vec![change] };
        state.apply(&entry);
        let (text, bytes) = (entry.to_text().unwrap(), seal(MAGIC, &state).unwrap());
        let plain = lz4_flex::block::decompress_size_prepended(&bytes[SEAL_BYTES..]).unwrap();
        assert_eq!(sealed(&plain), bytes, "this target seals values as the server does");
        seeds.extend([[b"\0", text.rsplit_once("data: ").unwrap().1.as_bytes()].concat(), [vec![1], plain].concat()]);
    }
    seeds
}
