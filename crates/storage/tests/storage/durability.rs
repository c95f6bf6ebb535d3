//! Parts survive crashes once synced, travel whole, and never give damaged bytes as rows.

use std::sync::Arc;

use itertools::Itertools;
use pando_storage::*;
use pando_types::{ErrorCode, ErrorKind};

use crate::fixture::*;

/// The same rows as one file, and as a file per column.
fn tables() -> [Table; 2] {
    [1 << 40, 0].map(|wide_from| {
        let mut table =
            Table::new(with_setting(schema("k UInt32, s String", &["k"]), "min_bytes_for_wide_part", wide_from));
        table.insert(&(0..50u32).map(|k| vec![k.into(), format!("row {k}").into()]).collect_vec());
        table
    })
}

fn rows_of(table: &mut Table, part: Part) -> pando_types::Result<Vec<Row>> {
    let original = std::mem::replace(&mut table.parts[0].part, Arc::new(part));
    let rows = table.scan(&Predicate::ANYTHING, false);
    table.parts[0].part = original;
    rows
}

#[test]
fn only_a_synced_part_survives_a_crash() {
    for mut table in tables() {
        let (part, rows) = (table.parts[0].part.clone(), table.rows());
        let after_crash =
            |table: &Table| Part::open(Place { disk: Arc::new(table.disk.after_crash()), path: part.path() });
        assert!(after_crash(&table).is_err());
        part.sync_contents().unwrap();
        part.rename("/final").unwrap();
        let survivor = after_crash(&table).unwrap();
        assert_eq!(rows_of(&mut table, survivor).unwrap(), rows);
    }
}

#[test]
fn every_flipped_bit_is_caught() {
    for mut table in tables() {
        let part = table.parts[0].part.clone();
        for (name, size) in part.files() {
            let file = if name.is_empty() { part.path() } else { part.path().join(name) };
            for offset in 0..size as usize {
                table.disk.corrupt(&file, offset).unwrap();
                let reopened = Part::open(Place { disk: table.disk.clone(), path: part.path() });
                let error = reopened.and_then(|part| rows_of(&mut table, part)).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
                assert!(part.verify().is_err() && part.is_damaged());
                table.disk.corrupt(&file, offset).unwrap();
            }
        }
        part.verify().unwrap();
    }
}

#[test]
fn a_missing_file_marks_the_part_as_damaged() {
    let [_, table] = tables();
    let part = &table.parts[0].part;
    table.disk.remove(&part.path().join("1.blocks")).unwrap();
    assert_eq!(table.scan(&Predicate::ANYTHING, false).unwrap_err().kind(), ErrorKind::Damaged);
    assert!(part.is_damaged());
}

#[test]
fn a_check_that_cannot_reach_the_bytes_does_not_mark_them_as_damaged() {
    let ([table, _], folder) = (tables(), tempfile::tempdir().unwrap());
    let path = folder.path().join("part");
    let part = table.parts[0].part.copy(Place { disk: Arc::new(LocalDisk), path: path.clone() }).unwrap();
    part.remove().unwrap();
    std::os::unix::fs::symlink(&path, &path).unwrap();
    assert!(part.verify().is_err() && !part.is_damaged());
    std::fs::remove_file(&path).unwrap();
    assert!(part.verify().is_err() && part.is_damaged());
}

#[test]
fn a_real_disk_reports_a_failed_sync_wherever_it_is_among_many() {
    let folder = tempfile::tempdir().unwrap();
    let paths = (0..20).map(|number| folder.path().join(number.to_string())).collect_vec();
    paths.iter().for_each(|path| std::fs::write(path, "bytes").unwrap());
    LocalDisk.sync_all(&paths).unwrap();
    for path in &paths {
        std::fs::remove_file(path).unwrap();
        assert!(LocalDisk.sync_all(&paths).is_err());
        std::fs::write(path, "bytes").unwrap();
    }
}

#[test]
fn a_part_travels_to_a_real_disk_and_outlives_the_one_it_is_linked_to() {
    for (mut table, chunk) in tables().into_iter().zip([1, 100]) {
        let folder = tempfile::tempdir().unwrap();
        let stream = table.parts[0].part.export().map(Result::unwrap).collect_vec().concat();
        let mut import = PartImport::new(Place { disk: Arc::new(LocalDisk), path: folder.path().join("received") });
        stream.chunks(chunk).for_each(|bytes| import.write(bytes).unwrap());
        let received = import.finish().unwrap();
        let linked = received.link(folder.path().join("linked")).unwrap();
        linked.sync().unwrap();
        received.remove().unwrap();
        assert_eq!(LocalDisk.list(folder.path()).unwrap(), ["linked"]);
        assert_eq!(rows_of(&mut table, linked).unwrap(), table.rows());
    }
}

#[test]
fn a_stream_that_is_damaged_or_cut_short_leaves_nothing() {
    for table in tables() {
        let stream = table.parts[0].part.export().map(Result::unwrap).collect_vec().concat();
        let before = table.disk.list("/".as_ref()).unwrap();
        for at in 0..stream.len() {
            let mut flipped = stream.clone();
            flipped[at] ^= 0x40;
            for bytes in [&stream[..at], &flipped] {
                let mut import = PartImport::new(table.place());
                assert!(import.write(bytes).and_then(|()| import.finish()).is_err(), "at {at}");
            }
        }
        assert_eq!(table.disk.list("/".as_ref()).unwrap(), before);
    }
}

#[test]
fn a_description_that_contradicts_itself_is_refused_even_with_the_right_checksum() {
    let [mut table, _] = tables();
    let clean = table.disk.read(&table.parts[0].part.path()).unwrap().to_vec();
    let footer = clean.len() - 24;
    let description = footer - usize::from_le_bytes(*clean[footer..].first_chunk().unwrap())..footer;
    let by_key = Predicate::Test(Subject::Column("k".into()), Test::In([7u8.into()].into()));
    let mut refused = 0;
    for (at, byte) in description.clone().cartesian_product(0..4) {
        let (mut bytes, place) = (clean.clone(), table.place());
        bytes[at] = byte;
        let checksum = checksum(1, &bytes[description.clone()]);
        bytes[footer + 8..footer + 12].copy_from_slice(&checksum.to_le_bytes());
        table.disk.write_atomically(&place.path, &bytes).unwrap();
        match Part::open(place) {
            Ok(part) => {
                table.parts[0].part = Arc::new(part);
                for morsel in table.snapshot().plan(&by_key, false).into_iter().flatten() {
                    assert!(morsel.estimated_rows() as u64 <= table.snapshot().estimated_rows());
                }
            }
            Err(error) => refused += usize::from(error.code == ErrorCode::CORRUPTED_DATA),
        }
    }
    assert!((50..description.len() * 3).contains(&refused), "{refused} were refused");
}
