use std::fs;
use std::path::Path;

use futures::{StreamExt, TryStreamExt};

use crate::{Append, BlobId, Error, Journal, MemoryDisk, Payload, Remains, Replacement, layout};

fn append(stream: &str, seq: u64, texts: &[&str]) -> Append {
    let start = Append::new(stream, seq, 1000 + seq);
    texts.iter().fold(start, |append, text| append.record(Payload::encode(text).unwrap()))
}

async fn store(journal: &Journal, append: Append) {
    journal.sync(journal.append(append).await.unwrap()).await.unwrap();
}

fn texts(journal: &Journal, stream: &str) -> Result<Vec<String>, Error> {
    journal.read(stream, 0, usize::MAX)?.iter().map(|record| record.decode()).collect()
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

async fn on_every_storage(check: impl AsyncFn(Journal)) {
    check(Journal::in_memory(&MemoryDisk::default()).unwrap()).await;
    let folder = tempfile::tempdir().unwrap();
    check(Journal::open(folder.path()).unwrap()).await;
}

#[tokio::test]
async fn streams_are_numbered_apart_and_positioned_together() {
    on_every_storage(async |journal| {
        journal.append(append("a", 1, &["a1", "a2"])).await.unwrap();
        journal.append(append("ab", 1, &["b1"])).await.unwrap();
        store(&journal, append("a", 3, &["a3"])).await;
        let journal = journal.reopen().unwrap();

        assert_eq!(texts(&journal, "a").unwrap(), ["a1", "a2", "a3"]);
        assert_eq!(journal.streams("", 10).unwrap(), ["a", "ab"]);
        assert_eq!(journal.streams("a", 10).unwrap(), ["ab"]);
        let all = journal.read_all(1, 10).unwrap();
        let all: Vec<_> = all.iter().map(|r| (r.position, r.stream.as_str(), r.seq, r.time_ms)).collect();
        assert_eq!(all, [(2, "a", 2, 1001), (3, "ab", 1, 1001), (4, "a", 3, 1003)]);
        assert_eq!(journal.read("a", 1, 1).unwrap()[0].seq, 2);
        assert_eq!(journal.read("a", u64::MAX, 1).unwrap(), []);
    })
    .await;
}

#[tokio::test]
async fn an_append_must_continue_its_stream() {
    on_every_storage(async |journal| {
        let conflict = Err(Error::Conflict { stream: "a".into(), expected: 2, given: 1 });
        journal.append(append("a", 1, &["queued"])).await.unwrap();
        assert_eq!(journal.append(append("a", 1, &["again"])).await, conflict);
        journal.sync_all().await.unwrap();
        assert_eq!(journal.append(append("a", 1, &["again"])).await, conflict);
        assert!(matches!(journal.append(append("a\0b", 1, &["x"])).await, Err(Error::Invalid(_))));
    })
    .await;
}

#[tokio::test]
async fn values_of_any_size_come_back_whole() {
    on_every_storage(async |journal| {
        // The sizes straddle the blob threshold and, with the five bytes of the seal, a chunk's end.
        for (len, seq) in [0, 1023, 1024, 15_354, 15_355, 15_356, 30_715, 3_000_000].into_iter().zip(1..) {
            let bytes = noise(seq, len);
            store(&journal, Append::new("a", seq, 0).record(Payload::from_bytes(&bytes))).await;
            assert!(journal.read("a", seq - 1, 1).unwrap()[0].payload == bytes, "{len} bytes");
        }
    })
    .await;
}

#[tokio::test]
async fn index_entries_are_replaced_removed_and_paged() {
    on_every_storage(async |journal| {
        let set = |key: &str, value| Append::new("a", 1, 0).index(key, value);
        journal.append(set("k/1", Some(noise(1, 50_000)))).await.unwrap();
        assert_eq!(journal.index_entry("k/1").await.unwrap(), Some(noise(1, 50_000)));
        journal
            .append(set("k/1", Some(vec![1])).index("k/2", Some(vec![2])).index("l", Some(vec![])))
            .await
            .unwrap();
        let both = [("k/1".to_owned(), vec![1]), ("k/2".to_owned(), vec![2])];
        assert_eq!(journal.index_entries("k/", "", 10).await.unwrap(), both);
        assert_eq!(journal.index_entries("k/", "k/1", 10).await.unwrap(), both[1..]);
        journal.append(set("k/1", None)).await.unwrap();
        assert_eq!(journal.index_entries("k/", "", 10).await.unwrap(), both[1..]);
    })
    .await;
}

#[tokio::test]
async fn a_follower_gets_the_past_and_then_the_future() {
    on_every_storage(async |journal| {
        store(&journal, append("a", 1, &["skipped", "past"])).await;
        let follower =
            tokio::spawn(journal.follow(1).take(2).map_ok(|r| r.decode::<String>().unwrap()).try_collect());
        journal.append(append("b", 1, &["future"])).await.unwrap();
        assert_eq!(follower.await.unwrap(), Ok(vec!["past".to_owned(), "future".to_owned()]));
    })
    .await;
}

#[tokio::test]
async fn a_large_string_is_stored_once_wherever_it_appears() {
    let disk = MemoryDisk::default();
    let journal = Journal::in_memory(&disk).unwrap();
    let large: String = noise(0, 100_000).iter().map(|byte| char::from(b' ' + byte % 90)).collect();
    for seq in 1..=10 {
        store(&journal, Append::new("a", seq, 0).record(Payload::encode(&(seq, &large, "end")).unwrap()))
            .await;
    }
    assert_eq!(journal.append_blob(large.clone().into_bytes()).await.unwrap(), BlobId::of(large.as_bytes()));
    journal.sync_all().await.unwrap();
    assert!(disk.disk().entries.values().map(Vec::len).sum::<usize>() < 105_000);
    assert_eq!(journal.read("a", 9, 1).unwrap()[0].decode(), Ok((10_u64, large, "end".to_owned())));
}

#[tokio::test]
async fn a_failed_commit_discards_what_follows_until_reopened() {
    for stores in [false, true] {
        let disk = MemoryDisk::default();
        let journal = Journal::in_memory(&disk).unwrap();
        store(&journal, append("a", 1, &["kept"])).await;
        disk.fail_next_commit(stores);
        let position = journal.append(append("a", 2, &["in doubt"])).await.unwrap();
        assert!(matches!(journal.sync(position).await, Err(Error::Storage(_))));
        assert!(matches!(journal.append(append("b", 1, &["later"])).await, Err(Error::Storage(_))));
        assert_eq!(texts(&journal, "a").unwrap(), ["kept"], "what is not synced is not visible");

        let reopened = journal.reopen().unwrap();
        assert_eq!(texts(&reopened, "a").unwrap().len(), if stores { 2 } else { 1 });
        assert_eq!(journal.append(append("b", 1, &["stale handle"])).await, Err(Error::Closed));
        store(&reopened, append("b", 1, &["works again"])).await;
    }
}

#[tokio::test]
async fn damage_is_named_and_never_skipped() {
    let chunk = |key: Vec<u8>| [key, vec![0, 0]].concat();
    let record = |seq| chunk(layout::record_key("a", seq));
    let large = "x".repeat(2000);
    let cases = [
        (record(2), false, "record 2 of a is missing"),
        (record(3), false, "record 3 of a is missing"),
        (record(2), true, "record 2 of a fails its checksum"),
        (chunk(layout::named(layout::HEADS, "a")), false, "the head of a is at 0"),
        (chunk(layout::blob_key(BlobId::of(large.as_bytes()))), false, "record 1 of a needs blob"),
        (chunk(layout::run_key(2)), false, "position 2 is missing"),
        (chunk(layout::run_key(3)), false, "positions 3 to 3 were committed and are gone"),
    ];
    for (key, flip, expected) in cases {
        let disk = MemoryDisk::default();
        let journal = Journal::in_memory(&disk).unwrap();
        for (text, seq) in [&large, "two", "three"].into_iter().zip(1..) {
            store(&journal, append("a", seq, &[text])).await;
        }
        let mut value = disk.disk().entries.remove(&key).unwrap();
        if flip {
            *value.last_mut().unwrap() ^= 1;
            disk.disk().entries.insert(key, value);
        }
        let read = journal.reopen().and_then(|journal| texts(&journal, "a").and(journal.read_all(0, 10)));
        assert!(
            matches!(&read, Err(Error::Damaged(what)) if what.contains(expected)),
            "{expected}: {read:?}"
        );
    }
}

#[tokio::test]
async fn sled_never_uses_its_unsynced_blob_files() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    for seq in 1..=4 {
        store(&journal, Append::new("a", seq, 0).record(Payload::from_bytes(&noise(seq, 3 << 20)))).await;
        // The next commit waits until sled has taken that one.
        store(&journal, append("b", seq, &["next"])).await;
        assert_eq!(fs::read_dir(folder.path().join("sled/blobs")).unwrap().count(), 0);
    }
}

async fn closed_journal(records: u64) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    for seq in 1..=records {
        store(&journal, append("a", seq, &["text"])).await;
    }
    folder
}

#[tokio::test]
async fn a_cut_file_is_damage_and_not_a_shorter_journal() {
    let folder = closed_journal(50).await;
    let data = fs::File::options().write(true).open(folder.path().join("sled/db")).unwrap();
    data.set_len(2000).unwrap();
    assert!(matches!(Journal::open(folder.path()), Err(Error::Damaged(_))));
}

#[tokio::test]
async fn what_a_kill_during_opening_leaves_is_cleared() {
    let folder = closed_journal(1).await;
    fs::write(folder.path().join("sled/snap.0000000000000001.generating"), "half").unwrap();
    assert_eq!(texts(&Journal::open(folder.path()).unwrap(), "a").unwrap(), ["text"]);

    let unfinished = closed_journal(0).await;
    fs::remove_file(unfinished.path().join("format")).unwrap();
    fs::write(unfinished.path().join("sled/conf"), "half").unwrap();
    assert_eq!(Journal::open(unfinished.path()).unwrap().position(), 0);
}

#[tokio::test]
async fn a_lost_or_newer_format_file_is_refused_and_the_data_kept() {
    let folder = closed_journal(1).await;
    fs::remove_file(folder.path().join("format")).unwrap();
    assert!(matches!(Journal::open(folder.path()), Err(Error::Damaged(_))));
    fs::write(folder.path().join("format"), "2\n").unwrap();
    assert_eq!(Journal::open(folder.path()).err(), Some(Error::NewerFormat(2)));
    fs::write(folder.path().join("format"), "1\n").unwrap();
    assert_eq!(texts(&Journal::open(folder.path()).unwrap(), "a").unwrap(), ["text"]);
}

#[tokio::test]
async fn a_copy_changes_nothing_and_keeps_no_writer_out() {
    let folder = closed_journal(2).await;
    let files = |dir: &Path| ["sled/db", "watermark"].map(|name| fs::read(dir.join(name)).unwrap());
    let before = files(folder.path());
    let copy = Journal::open_copy(folder.path()).unwrap();
    assert!(files(folder.path()) == before);

    let _writer = Journal::open(folder.path()).unwrap();
    assert_eq!(texts(&copy, "a").unwrap().len(), 2);
    assert!(matches!(copy.append(append("a", 3, &["x"])).await, Err(Error::ReadOnly(_))));
    assert!(matches!(Journal::open(folder.path()), Err(Error::Locked(_))));
}

#[tokio::test]
async fn the_stored_bytes_of_format_1_do_not_change() {
    let disk = MemoryDisk::default();
    store(&Journal::in_memory(&disk).unwrap(), append("a", 1, &["hi"]).index("k", Some(vec![7]))).await;
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let stored: Vec<_> =
        disk.disk().entries.iter().map(|(key, value)| format!("{} {}", hex(key), hex(value))).collect();
    assert_eq!(
        stored,
        [
            "6861000000 ffa7050006006861000000616bfd9b000134e339ff",
            "696b000000 ffa705000600696b0000008007432000073b738a75",
            "7000000000000000010000 ffa70b000a007000000000000000010000ea3c2dd5000101610101cbcafc01",
            "73610000000000000000010000 ffa70d000f0073610000000000000000010000bb639bf0000101fbe90301000268693f70b71a"
        ]
    );
}

#[test]
fn a_corrupt_length_or_a_trailing_byte_is_an_error() {
    assert!(crate::decode::<String>(&[253, 255, 255, 255, 255, 255, 255, 255, 127]).is_err());
    assert!(crate::decode::<u8>(&[1, 2]).is_err());
}

#[tokio::test]
async fn a_copy_taken_while_a_writer_is_busy_is_a_whole_prefix() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    let writer = tokio::spawn(async move {
        for seq in 1.. {
            store(&journal, append("a", seq, &[&seq.to_string()])).await;
        }
    });
    let mut lengths = Vec::new();
    while lengths.len() < 5 {
        let path = folder.path().to_owned();
        let copy = tokio::task::spawn_blocking(|| Journal::open_copy(path)).await.unwrap().unwrap();
        let found = texts(&copy, "a").unwrap();
        assert!(found.iter().zip(1..).all(|(text, seq): (_, u64)| *text == seq.to_string()));
        assert_eq!(found.len() as u64, copy.position());
        lengths.push(found.len());
    }
    writer.abort();
    assert!(lengths.is_sorted() && lengths[0] < lengths[4], "{lengths:?}");
}

#[tokio::test]
async fn a_replacement_takes_effect_whole_or_not_at_all() {
    let home = tempfile::tempdir().unwrap();
    let (folder, draft) = (home.path().join("journal"), home.path().join("draft"));
    store(&Journal::open(&folder).unwrap(), append("a", 1, &["old"])).await;
    for (commits, expected) in [(false, "old"), (true, "new")] {
        let replacement = Replacement::begin(&folder, &draft).unwrap();
        replacement.journal().append(append("a", 1, &["new"])).await.unwrap();
        if commits {
            replacement.commit().await.unwrap()
        } else {
            drop(replacement)
        }
        assert_eq!(
            (texts(&Journal::open(&folder).unwrap(), "a").unwrap(), draft.exists()),
            (vec![expected.into()], commits)
        );
    }
    assert_eq!(texts(&Journal::open(&draft).unwrap(), "a").unwrap(), ["old"]);
}

#[tokio::test]
async fn the_remains_lose_only_the_damaged_stream_even_after_sled_has_blanked_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open(folder.path()).unwrap();
    store(&journal, append("a", 1, &["kept"])).await;
    store(&journal, append("a", 2, &["same append", "victim"])).await;
    store(&journal, append("b", 1, &["later"])).await;
    store(&journal, append("a", 4, &["after the hole"])).await;
    drop(journal);
    let mut bytes = fs::read(folder.path().join("sled/db")).unwrap();
    while let Some(start) = bytes.windows(6).position(|window| window == b"victim") {
        bytes[start] ^= 1;
    }
    fs::write(folder.path().join("sled/db"), bytes).unwrap();
    for _ in 0..2 {
        assert!(matches!(Journal::open(folder.path()), Err(Error::Damaged(_))));
    }

    let remains = Remains::search(folder.path()).unwrap();
    let kept: Vec<String> = remains.records().map(|record| record.unwrap().decode().unwrap()).collect();
    assert_eq!(kept, ["kept", "later"]);
    assert_eq!((remains.lost(), remains.missing_positions()), (&[("a".to_owned(), 2..=4)][..], &[3..=3][..]));
}

/// Flips and cuts at seeded places. `RELUME_TEST_LONG` tries many more.
#[tokio::test]
async fn no_flipped_byte_or_cut_loses_a_record_in_silence() {
    let original = tempfile::tempdir().unwrap();
    let mut journal = Journal::open(original.path()).unwrap();
    for seq in 1..=120 {
        let stream = ["a", "b", "c"][seq as usize % 3];
        let payload = Payload::from_bytes(&noise(seq, [100, 3000, 20_000][seq as usize % 7 % 3]));
        store(&journal, Append::new(stream, (seq - 1) / 3 + 1, seq).record(payload)).await;
        // Damage before sled's snapshot shows only on reading, and after it on opening.
        if seq == 60 {
            journal = journal.reopen().unwrap();
        }
    }
    let whole = journal.read_all(0, 1000).unwrap();
    drop(journal);
    let data = fs::read(original.path().join("sled/db")).unwrap();
    let used = layout::chunks_in(&data).last().unwrap().0.end;

    let (trials, mut reported) = (if std::env::var_os("RELUME_TEST_LONG").is_some() { 1000 } else { 24 }, 0);
    for seed in 0..trials {
        let place = u32::from_le_bytes(noise(seed, 4).try_into().unwrap()) as usize % used;
        let mut damaged = data.clone();
        if seed % 4 == 3 {
            damaged.truncate(place)
        } else {
            damaged[place] ^= 1 << (seed % 8)
        }
        fs::write(original.path().join("sled/db"), damaged).unwrap();
        let read = Journal::open_copy(original.path()).and_then(|copy| {
            ["a", "b", "c"]
                .iter()
                .try_for_each(|stream| copy.read(stream, 0, 1000).map(|all| assert_eq!(all.len(), 40)))?;
            copy.read_all(0, 1000)
        });
        match read {
            Ok(records) => assert!(records == whole, "seed {seed} changed the records in silence"),
            Err(Error::Damaged(_)) => reported += 1,
            Err(other) => panic!("seed {seed}: {other}"),
        }
        let remains = Remains::search(original.path()).unwrap();
        assert!(
            remains.records().map(Result::unwrap).all(|record| record == whole[record.position as usize - 1])
        );
        assert_eq!(
            remains.records().len() < whole.len(),
            !remains.missing_positions().is_empty(),
            "seed {seed}"
        );
    }
    println!("{trials} trials: {reported} reported as damage, and the rest harmless");
    assert!(reported > 0);
}

proptest::proptest! {
    #[test]
    fn a_record_with_any_byte_changed_is_damage(payload in proptest::collection::vec(0..4_u8, 0..3000), pick: proptest::sample::Index, place: proptest::sample::Index, change in 1..=255_u8) {
        let disk = MemoryDisk::default();
        let journal = Journal::in_memory(&disk).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(store(&journal, Append::new("a", 1, 0).record(Payload::from_bytes(&payload))));
        proptest::prop_assert_eq!(&journal.read("a", 0, 1).unwrap()[0].payload, &payload);
        {
            let entries = &mut disk.disk().entries;
            let index = pick.index(entries.len());
            *place.get_mut(entries.values_mut().nth(index).unwrap()) ^= change;
        }
        proptest::prop_assert!(matches!(journal.read("a", 0, 1).and(journal.read_all(0, 1)), Err(Error::Damaged(_))));
    }

    #[test]
    fn decoding_any_bytes_gives_an_error_or_a_value_no_longer_than_they_are(bytes: Vec<u8>) {
        if let Ok((value, _)) = crate::codec::decode_prefix::<layout::Header>(&bytes) {
            proptest::prop_assert!(crate::encode(&value).unwrap().len() <= bytes.len());
        }
    }
}
