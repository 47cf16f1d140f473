use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proptest::prelude::*;

use super::disk::{Disk, Round};
use super::sled::Sled;
use super::{Batch, Storage, tail};
use crate::watermark::{self, Watermark};
use crate::{Append, Error, Journal, Payload, Remains, layout};

/// Dropping a `Disk` leaves its files as a kill would.
fn open(folder: &Path) -> Disk {
    if !folder.join(watermark::FILE).exists() {
        fs::write(folder.join(watermark::FILE), Watermark::bytes(0)).unwrap();
    }
    Disk::open(folder, Watermark::open(folder).unwrap()).unwrap()
}

fn set(disk: &Disk, key: &str, value: &str) {
    disk.commit(Batch::from([(key.into(), Some(value.into()))]), 0).unwrap();
}

fn entries(disk: &Disk, from: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    disk.scan(from).map(Result::unwrap).take_while(|(key, _)| key[0] == b'k').collect()
}

fn values(disk: &Disk) -> Vec<String> {
    entries(disk, b"k").into_iter().map(|(_, value)| String::from_utf8(value).unwrap()).collect()
}

fn flip_in_tail(folder: &Path, text: &str) {
    let mut bytes = fs::read(folder.join(tail::FILE)).unwrap();
    let start = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    bytes[start] ^= 1;
    fs::write(folder.join(tail::FILE), bytes).unwrap();
}

#[test]
fn what_follows_a_torn_entry_never_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    let disk = open(folder.path());
    let put = |disk: &Disk, key: &[u8], value: &[u8]| {
        let mut batch = Batch::new();
        layout::put(&mut batch, key, value);
        disk.commit(batch, 0).unwrap();
    };
    put(&disk, b"k1", b"whole");
    put(&disk, b"k2", b"torn");
    put(&disk, b"k3", b"later");
    drop(disk);
    flip_in_tail(folder.path(), "torn");
    put(&open(folder.path()), b"k2", b"anew");
    let disk = open(folder.path());
    let values = layout::scan(&disk, b"k".into(), b"k").map(|entry| entry.unwrap().1);
    assert_eq!(values.collect::<Vec<_>>(), [&b"whole"[..], b"anew"]);
}

#[test]
fn a_tail_that_sled_has_half_taken_still_counts_and_is_missed_if_gone() {
    let folder = tempfile::tempdir().unwrap();
    let disk = open(folder.path());
    [("k1", "old"), ("k2", "other"), ("k1", "new")].iter().for_each(|(key, value)| set(&disk, key, value));
    drop(disk);
    let mut half = Round { number: 0, is_half_taken: true }.as_batch().unwrap();
    half.insert("k1".into(), Some("new".into()));
    Sled::open(&folder.path().join("sled")).unwrap().write(half.iter()).unwrap();
    assert_eq!(values(&open(folder.path())), ["new", "other"]);
    fs::remove_file(folder.path().join(tail::FILE)).unwrap();
    assert!(matches!(
        Disk::open(folder.path(), Watermark::open(folder.path()).unwrap()),
        Err(Error::Damaged(_))
    ));
}

#[test]
fn a_folder_that_was_swapped_while_in_use_is_not_opened_in_its_place() {
    let home = tempfile::tempdir().unwrap();
    let journal = Journal::open(home.path().join("journal")).unwrap();
    fs::rename(home.path().join("journal"), home.path().join("aside")).unwrap();
    drop(Journal::open(home.path().join("journal")).unwrap());
    assert!(matches!(journal.reopen(), Err(Error::Storage(why)) if why.contains("moved or removed")));
}

#[test]
fn a_scan_misses_nothing_that_sled_takes_meanwhile() {
    let folder = tempfile::tempdir().unwrap();
    let disk = open(folder.path());
    set(&disk, "k9", "old");
    disk.finish().unwrap();
    ["k1", "k2"].iter().for_each(|key| set(&disk, key, "recent"));
    let mut keys = disk.scan(b"k").map(|entry| entry.unwrap().0);
    assert_eq!(keys.next().unwrap(), b"k1");
    disk.finish().unwrap();
    assert_eq!(keys.take(2).collect::<Vec<_>>(), [b"k2", b"k9"]);
}

async fn store(journal: &Journal, stream: &str, seq: u64, bytes: &[u8]) {
    let append = Append::new(stream, seq, 0).record(Payload::from_bytes(bytes));
    journal.sync(journal.append(append).await.unwrap()).await.unwrap();
}

#[tokio::test]
async fn damage_in_the_tail_is_reported_and_the_rest_of_it_salvaged() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    for stream in ["first", "victim", "last"] {
        store(&journal, stream, 1, format!("of {stream}").as_bytes()).await;
    }
    flip_in_tail(folder.path(), "of victim");
    let gone = Error::Damaged("positions 2 to 3 were committed and are gone".into());
    assert_eq!(Journal::open_copy(folder.path()).err(), Some(gone));
    let remains = Remains::search(folder.path()).unwrap();
    assert_eq!(remains.records().map(|record| record.unwrap().stream).collect::<Vec<_>>(), ["first", "last"]);
}

#[tokio::test]
async fn after_closing_sled_has_everything() {
    let folder = tempfile::tempdir().unwrap();
    store(&Journal::open(folder.path()).unwrap(), "a", 1, b"kept").await;
    fs::remove_file(folder.path().join(tail::FILE)).unwrap();
    assert_eq!(Journal::open(folder.path()).unwrap().read("a", 0, 9).unwrap()[0].payload, b"kept");
}

#[tokio::test]
async fn a_long_run_moves_the_snapshot_on_while_a_reader_reads() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    let snapshot = || {
        let names = fs::read_dir(folder.path().join("sled")).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.as_encoded_bytes().starts_with(b"snap.")).max()
    };
    let (before, mut noise) = (snapshot(), blake3::Hasher::new().finalize_xof());
    let reader = std::thread::spawn({
        let journal = journal.clone();
        move || while journal.read("a", 39, 1).unwrap().is_empty() {}
    });
    for seq in 1..=40 {
        let mut bytes = vec![0; 250_000];
        noise.fill(&mut bytes);
        store(&journal, "a", seq, &bytes).await;
    }
    reader.join().unwrap();
    assert!(snapshot() > before);
}

#[test]
fn the_bytes_of_the_tail_do_not_change() {
    let folder = tempfile::tempdir().unwrap();
    let disk = open(folder.path());
    set(&disk, "k", "v");
    disk.commit(Batch::from([("k".into(), None)]), 0).unwrap();
    let bytes = fs::read(folder.path().join(tail::FILE)).unwrap();
    let hex: String = bytes[..35].iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, "6874e7f867df389606000000010001006b76ed4fe06a0ddf5ebb050000000100ffff6b");
}

#[derive(Clone, Debug)]
enum Step {
    /// The last byte of each key, and the length of its value.
    Commit(Vec<(u8, Option<usize>)>),
    Finish,
    Kill,
}

fn step() -> impl Strategy<Value = Step> {
    let change = (0..80_u8, prop::option::weighted(0.7, prop_oneof![0..4_usize, Just(7000)]));
    prop_oneof![
        12 => prop::collection::vec(change, 0..80).prop_map(Step::Commit),
        1 => Just(Step::Finish),
        1 => Just(Step::Kill),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn sled_and_the_tail_together_act_as_one_map(steps in prop::collection::vec(step(), 1..30), from in 0..80_u8) {
        let folder = tempfile::tempdir().unwrap();
        let (mut disk, mut model) = (open(folder.path()), BTreeMap::new());
        for (step, number) in steps.into_iter().zip(0..) {
            match step {
                Step::Commit(changes) => {
                    let change = |(key, length): (u8, Option<usize>)| (vec![b'k', key], length.map(|length| vec![number; length]));
                    let batch: Batch = changes.into_iter().map(change).collect();
                    model.extend(batch.clone());
                    disk.commit(batch, 0).unwrap();
                }
                Step::Finish => disk.finish().unwrap(),
                Step::Kill => {
                    drop(disk);
                    disk = open(folder.path());
                }
            }
            let key = vec![b'k', from];
            let expected = model.range(key.clone()..).filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
            prop_assert!(entries(&disk, &key) == expected.collect::<Vec<_>>());
            prop_assert_eq!(disk.get(&key).unwrap(), model.get(&key).cloned().flatten());
        }
    }
}
