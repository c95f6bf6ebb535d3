//! The small stored formats.

use std::collections::BTreeSet;

use pando_replication::fold::{Blocks, Change, Entry, State};
use pando_replication::sealed::{seal, unseal};
use pando_replication::{Id, PartId, PartName, Ranges};
use pando_types::ErrorCode;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

#[test]
fn ranges_agree_with_a_set() {
    let (mut random, mut ranges, mut set) = (SmallRng::seed_from_u64(1), Ranges::default(), BTreeSet::new());
    for _ in 0..2000 {
        let number = random.random_range(0..40);
        if random.random_bool(0.6) {
            ranges.add_all(&Ranges::from_iter([number, number + 1]));
            set.extend([number, number + 1]);
        } else {
            ranges.remove(number);
            set.remove(&number);
        }
        assert!((0..42).all(|number| ranges.contains(number) == set.contains(&number)));
        assert_eq!(ranges, set.iter().copied().collect());
    }
}

#[test]
fn a_sealed_value_notices_any_changed_byte() {
    let sealed = seal(b"PandoTst", &"a value").unwrap();
    assert_eq!(unseal::<String>(b"PandoTst", &sealed).unwrap(), "a value");
    for index in 0..sealed.len() {
        let mut damaged = sealed.clone();
        damaged[index] ^= 1;
        assert!(
            unseal::<String>(b"PandoTst", &damaged).is_err()
                && unseal::<String>(b"PandoTst", &sealed[..index]).is_err()
        );
    }
}

#[test]
fn an_entry_keeps_a_users_text_as_text_and_refuses_other_versions() {
    let replica = "a\nchecksum: 0\ndata: {}".to_owned();
    let changes = vec![Change::Leave { replica: replica.clone() }];
    let entry = Entry {
        incarnation: Default::default(),
        replica: replica.clone(),
        progress: Default::default(),
        time: 1,
        ddl: None,
        changes,
    };
    let text = entry.to_text().unwrap();
    assert_eq!((text.lines().count(), Entry::parse(&text).unwrap().replica), (5, replica));

    let refusal = |text: String| Entry::parse(&text).unwrap_err().code;
    assert_eq!(refusal(text.replace("version: 1", "version: 2")), ErrorCode::UNKNOWN_FORMAT_VERSION);
    assert_eq!(refusal(text.replace("\"time\":1", "\"time\":2")), ErrorCode::CHECKSUM_DOESNT_MATCH);
}

#[test]
fn random_entries_and_the_states_that_they_make_read_back() {
    let mut random = SmallRng::seed_from_u64(2);
    let mut state = State::new(Id(1), Default::default(), Blocks::Shared(0));
    for _ in 0..200 {
        let text: String = (0..random.random_range(0..9)).map(|_| char::from(random.random::<u8>())).collect();
        let name = PartName::of_block("all", random.random::<u64>() >> 1);
        let (disk, id) = (Id(random.random()), PartId { writer: Id(random.random()), serial: random.random() });
        let changes = vec![match random.random_range(0..5) {
            0 => Change::Join { disk, address: text.clone() },
            1 => Change::Add { name, id, holders: [disk].into() },
            2 => Change::Answered { initiator: disk, serials: (0..9).map(|_| random.random_range(0..20)).collect() },
            3 => Change::Holds { parts: vec![id] },
            _ => Change::Drop { parts: vec![name], forget_inserts: random.random() },
        }];
        let (time, ddl) = (random.random(), Some(text.clone()));
        let entry = Entry { incarnation: disk, replica: text, progress: Default::default(), time, ddl, changes };
        assert_eq!(format!("{:?}", Entry::parse(&entry.to_text().unwrap()).unwrap()), format!("{entry:?}"));
        state.apply(&entry);
        let unsealed: State = unseal(b"PandoTst", &seal(b"PandoTst", &state).unwrap()).unwrap();
        assert_eq!(format!("{unsealed:?}"), format!("{state:?}"));
    }
}
