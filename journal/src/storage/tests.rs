//! These drive a [`Disk`] by hand. Dropping one leaves its files as a kill would.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use proptest::prelude::*;

use super::disk::Disk;
use super::{Source, Storage, recovery};
use crate::batch::Batch;
use crate::files::{checksummed, read_checksummed};
use crate::layout::{RECORDS, named_key, record_key};
use crate::tests::{
    FIRST_SEGMENT, append, assert_damaged, contents_of, folder_with, new_journal, noise, noise_text, store,
    texts,
};
use crate::{Append, Error, Journal, Payload};

const SECTOR_BYTES: usize = 512;

fn open(folder: &Path) -> Disk {
    if !folder.join("format").exists() {
        drop(Journal::open(folder).unwrap());
    }
    recovery::open_for_writing(folder).unwrap()
}

fn set(disk: &Disk, key: &str, value: &[u8]) {
    disk.commit(Batch::from([(key.into(), Some(value.into()))]), 0).unwrap();
}

fn keys(disk: &Disk) -> Vec<String> {
    disk.scan(b"x", b"x").map(|entry| String::from_utf8(entry.unwrap().0).unwrap()).collect()
}

fn was_rebuilt(disk: &Disk) -> bool {
    disk.check().unwrap().rebuilt_because.is_some()
}

/// A power cut leaves any of the last write's sectors, and the watermark as it was before.
#[test]
fn a_commit_with_any_sectors_missing_is_dropped_whole_and_never_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    let disk = open(folder.path());
    set(&disk, "x1", b"acknowledged");
    let before = contents_of(folder.path());
    set(&disk, "x2", &noise(0, 4200));
    drop(disk);
    let old = &before[Path::new(FIRST_SEGMENT)];
    let new = fs::read(folder.path().join(FIRST_SEGMENT)).unwrap();
    let sectors = new.iter().rposition(|&byte| byte != 0).unwrap() / SECTOR_BYTES + 1;
    let one_missing = (0..sectors).map(|sector| !(1_u32 << sector));
    for kept in one_missing.chain((0..sectors).map(|sector| 1 << sector)).chain([u32::MAX]) {
        let mut torn = old.clone();
        for sector in (0..sectors).filter(|sector| kept >> sector & 1 == 1) {
            let range = sector * SECTOR_BYTES..(sector + 1) * SECTOR_BYTES;
            torn[range.clone()].copy_from_slice(&new[range]);
        }
        fs::write(folder.path().join(FIRST_SEGMENT), torn).unwrap();
        fs::write(folder.path().join("log/watermark"), &before[Path::new("log/watermark")]).unwrap();
        set(&open(folder.path()), "x3", b"later");
        let expected: &[&str] = if kept == u32::MAX { &["x1", "x2", "x3"] } else { &["x1", "x3"] };
        assert_eq!(keys(&open(folder.path())), expected, "sectors {kept:b}");
    }
}

#[test]
fn a_bad_entry_with_a_good_one_after_it_is_damage_whatever_the_watermark_says() {
    let folder = tempfile::tempdir().unwrap();
    let disk = open(folder.path());
    let watermark = fs::read(folder.path().join("log/watermark")).unwrap();
    set(&disk, "x1", b"victim");
    let end = disk.overlay.read().last.end as usize;
    set(&disk, "x2", b"later");
    drop(disk);
    let whole = fs::read(folder.path().join(FIRST_SEGMENT)).unwrap();
    fs::write(folder.path().join("log/watermark"), watermark).unwrap();
    for place in (0..end).step_by(3) {
        let mut bytes = whole.clone();
        bytes[place] ^= 1;
        fs::write(folder.path().join(FIRST_SEGMENT), &bytes).unwrap();
        assert_damaged(recovery::open_for_writing(folder.path()), "bytes 0 to");
        assert!(fs::read(folder.path().join(FIRST_SEGMENT)).unwrap() == bytes);
    }
}

#[test]
fn a_log_that_is_stored_as_content_of_a_torn_commit_is_not_taken_for_entries() {
    let folder = tempfile::tempdir().unwrap();
    let disk = open(folder.path());
    set(&disk, "x1", b"first");
    let before = contents_of(folder.path());
    let end = disk.overlay.read().last.end as usize;
    set(&disk, "x2", &before[Path::new(FIRST_SEGMENT)][..end]);
    drop(disk);
    let mut bytes = fs::read(folder.path().join(FIRST_SEGMENT)).unwrap();
    bytes[end] = 0;
    fs::write(folder.path().join(FIRST_SEGMENT), bytes).unwrap();
    fs::write(folder.path().join("log/watermark"), &before[Path::new("log/watermark")]).unwrap();
    assert_eq!(keys(&open(folder.path())), ["x1"]);
}

#[test]
fn sled_is_kept_after_a_kill_and_after_a_clean_close_and_rebuilt_in_another_page_cache() {
    let folder = tempfile::tempdir().unwrap();
    let copy = || folder_with(&contents_of(folder.path()));
    let disk = open(folder.path());
    set(&disk, "x1", b"in sled");
    disk.flush_overlay().unwrap();
    set(&disk, "x2", b"in the log alone");
    drop(disk);
    let left_open = copy();
    let disk = open(folder.path());
    assert_eq!((was_rebuilt(&disk), keys(&disk).len()), (false, 2));
    Box::new(disk).close().unwrap();
    for (moved, is_rebuilt) in [(left_open, true), (copy(), false)] {
        let disk = open(moved.path());
        assert_eq!((was_rebuilt(&disk), keys(&disk).len()), (is_rebuilt, 2));
    }
}

#[test]
fn a_sled_of_another_layout_is_rebuilt() {
    let folder = tempfile::tempdir().unwrap();
    let disk = open(folder.path());
    set(&disk, "x1", b"kept");
    Box::new(disk).close().unwrap();
    let path = folder.path().join("sled/state");
    let [layout, page_cache, segments] = read_checksummed(&path).unwrap().unwrap();
    fs::write(path, checksummed(&[layout + 1, page_cache, segments])).unwrap();
    let disk = open(folder.path());
    assert_eq!((was_rebuilt(&disk), keys(&disk).len()), (true, 1));
}

#[test]
fn a_scan_misses_nothing_that_sled_takes_meanwhile() {
    let folder = tempfile::tempdir().unwrap();
    let disk = open(folder.path());
    set(&disk, "x99", b"old");
    disk.flush_overlay().unwrap();
    for number in 10..30 {
        set(&disk, &format!("x{number}"), b"recent");
    }
    let mut scan = disk.scan(b"x", b"x");
    scan.next();
    disk.flush_overlay().unwrap();
    assert_eq!((disk.overlay.read().bytes, scan.count()), (0, 20));
}

#[test]
fn a_folder_that_was_swapped_while_in_use_is_not_opened_in_its_place() {
    let home = tempfile::tempdir().unwrap();
    let journal = Journal::open(home.path().join("journal")).unwrap();
    fs::rename(home.path().join("journal"), home.path().join("aside")).unwrap();
    drop(Journal::open(home.path().join("journal")).unwrap());
    let other = contents_of(&home.path().join("journal"));
    assert!(matches!(journal.reopen(), Err(Error::Storage(reason)) if reason.contains("moved or removed")));
    assert!(contents_of(&home.path().join("journal")) == other);
}

#[tokio::test]
async fn sled_is_reopened_while_reads_and_commits_go_on() {
    let (folder, journal) = new_journal();
    let text = |seq| noise_text(seq, 900);
    let mut seq = 1;
    let mut add = async || {
        let records = (seq..seq + 50).map(|seq| Payload::encode(&text(seq)).unwrap());
        store(&journal, records.fold(Append::new("a", seq, 0), Append::record)).await;
        seq += 50;
        for seq in [1, seq / 2, seq - 1] {
            assert_eq!(journal.read("a", seq - 1, 1).unwrap()[0].decode(), Ok(text(seq)));
        }
    };
    let inode = || fs::metadata(folder.path().join("sled")).map(|sled| sled.ino()).ok();
    let first = inode();
    while inode().is_none_or(|now| Some(now) == first) {
        add().await;
    }
    add().await;
    let journal = journal.reopen().unwrap();
    assert_eq!(journal.check_files().unwrap().rebuilt_because, None);
    assert_eq!(journal.read("a", seq - 2, 9).unwrap().len(), 1);
}

#[tokio::test]
async fn large_content_is_stored_once_and_outside_sled_even_if_it_comes_in_two_forms() {
    let (folder, journal) = new_journal();
    let forms = |seq| {
        let plain = noise(seq, [20_000, 900_000][seq as usize % 2]);
        let escaped = plain.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\\n"[..]);
        [plain, escaped]
    };
    for seq in (1..=48).step_by(2) {
        let payloads = forms(seq / 2).map(|bytes| Payload::from_bytes(&bytes));
        store(&journal, payloads.into_iter().fold(Append::new("a", seq, 0), Append::record)).await;
    }
    let journal = journal.reopen().unwrap();
    for seq in 0..48 {
        assert!(journal.read("a", seq, 1).unwrap()[0].payload == forms(seq / 2)[seq as usize % 2]);
    }
    let on_disk: usize = contents_of(folder.path()).values().map(Vec::len).sum();
    assert!((11_040_000..13_000_000).contains(&on_disk), "{on_disk}");
}

#[tokio::test]
async fn content_that_is_corrupt_is_stored_anew_when_it_comes_again() {
    let (folder, journal) = new_journal();
    let large = "x".repeat(2000);
    store(&journal, append("a", 1, &[&large])).await;
    let mut bytes = fs::read(folder.path().join(FIRST_SEGMENT)).unwrap();
    bytes[45] ^= 1;
    fs::write(folder.path().join(FIRST_SEGMENT), bytes).unwrap();
    assert_damaged(texts(&journal, "a"), "record 1 of a");
    store(&journal, append("b", 1, &[&large])).await;
    assert_eq!([texts(&journal, "a").unwrap(), texts(&journal, "b").unwrap()], [[large.clone()], [large]]);
}

#[derive(Clone, Debug)]
enum Step {
    /// The last byte of each key, and the length of its value.
    Commit(Vec<(u8, Option<usize>)>),
    Flush,
    Kill,
    LoseSled,
}

fn step() -> impl Strategy<Value = Step> {
    let change = (0..80_u8, prop::option::weighted(0.7, prop_oneof![0..4_usize, Just(4096), Just(7000)]));
    prop_oneof![
        12 => prop::collection::vec(change, 1..80).prop_map(Step::Commit),
        3 => Just(Step::Flush),
        1 => Just(Step::Kill),
        1 => Just(Step::LoseSled),
    ]
}

#[derive(Clone, Debug)]
enum RecordStep {
    /// The stream, and the length of each record.
    Append(usize, Vec<usize>),
    Flush,
    /// A kill once sled has so many of the keys that it was being given, and not its checkpoint.
    KillInFlush(usize),
}

fn record_step() -> impl Strategy<Value = RecordStep> {
    let lengths = prop::collection::vec(prop_oneof![4 => 0..600_usize, 1 => Just(4000)], 1..30);
    prop_oneof![
        6 => (0..2_usize, lengths).prop_map(|(stream, lengths)| RecordStep::Append(stream, lengths)),
        1 => Just(RecordStep::Flush),
        2 => (0..100_usize).prop_map(RecordStep::KillInFlush),
    ]
}

#[tokio::test]
async fn sled_takes_less_room_than_the_records_that_are_alike() {
    let (folder, journal) = new_journal();
    let text = |seq: u64| format!("{} {seq}", noise_text(0, 200));
    for seq in (1..=10_000).step_by(100) {
        let records = (seq..seq + 100).map(|seq| Payload::encode(&text(seq)).unwrap());
        store(&journal, records.fold(Append::new("a", seq, 0), Append::record)).await;
    }
    drop(journal);
    let bytes = fs::metadata(folder.path().join("sled/db")).unwrap().len();
    assert!(bytes < 10_000 * 200, "{bytes}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(24) })]

    #[test]
    fn the_log_sled_and_the_overlay_act_as_one_map(steps in prop::collection::vec(step(), 1..30), from in 0..80_u8) {
        let folder = tempfile::tempdir().unwrap();
        let mut disk = open(folder.path());
        let mut model = BTreeMap::new();
        for (step, number) in steps.into_iter().zip(0..) {
            match step {
                Step::Commit(changes) => {
                    let change = |(key, length): (u8, Option<usize>)| (vec![b'x', key], length.map(|length| vec![number; length]));
                    let batch: Batch = changes.into_iter().map(change).collect();
                    model.extend(batch.clone());
                    disk.commit(batch, 0).unwrap();
                }
                Step::Flush => disk.flush_overlay().unwrap(),
                Step::Kill | Step::LoseSled => {
                    drop(disk);
                    if matches!(step, Step::LoseSled) {
                        fs::remove_dir_all(folder.path().join("sled")).unwrap();
                    }
                    disk = open(folder.path());
                }
            }
            let key = vec![b'x', from];
            let expected = model.range(key.clone()..).filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
            prop_assert!(disk.scan(b"x", &key).map(Result::unwrap).eq(expected));
            prop_assert_eq!(disk.get(&key).unwrap(), model.get(&key).cloned().flatten());
        }
    }

    #[test]
    fn records_read_back_in_order_however_a_kill_has_cut_their_chunks(steps in prop::collection::vec(record_step(), 1..30)) {
        let folder = tempfile::tempdir().unwrap();
        let mut disk = open(folder.path());
        let (streams, mut heads, mut model) = (["a", "ab"], [0, 0], BTreeMap::new());
        for step in steps {
            match step {
                RecordStep::Append(stream, lengths) => {
                    let mut batch = Batch::new();
                    for length in lengths {
                        heads[stream] += 1;
                        let (key, value) = (record_key(streams[stream], heads[stream]), noise(heads[stream], length));
                        model.insert(key.clone(), value.clone());
                        batch.insert(key, Some(value));
                    }
                    disk.commit(batch, 0).unwrap();
                }
                RecordStep::Flush => disk.flush_overlay().unwrap(),
                RecordStep::KillInFlush(keys) => {
                    let checkpoint = disk.replica().checkpoint();
                    let changes = disk.overlay.read().past(checkpoint.end);
                    disk.replica().write(changes.into_iter().take(keys).collect(), checkpoint).unwrap();
                    drop(disk);
                    disk = open(folder.path());
                }
            }
        }
        disk.flush_overlay().unwrap();
        prop_assert!(disk.scan(&[RECORDS], &[RECORDS]).map(Result::unwrap).eq(model.clone()));
        for (key, value) in &model {
            prop_assert_eq!(disk.get(key).unwrap(), Some(value.clone()));
        }
        for (stream, head) in streams.into_iter().zip(heads) {
            let rest = disk.scan(&named_key(RECORDS, stream), &record_key(stream, head / 2 + 1));
            prop_assert_eq!(rest.count() as u64, head - head / 2);
            prop_assert_eq!(disk.get(&record_key(stream, head + 1)).unwrap(), None);
        }
    }
}
