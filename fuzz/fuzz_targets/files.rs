#![no_main]

use std::path::Path;
use std::sync::Arc;

use plaudit::state::snapshot::Loader;
use plaudit::state::{Digest, Parallelism};
use plaudit::store::Store;
use plaudit_wal::disk::{Access, SimulatedDisk};
use plaudit_wal::{Entry, LogId};

libfuzzer_sys::fuzz_target!(|input: (bool, u8, Vec<&[u8]>)| {
    let (is_snapshot, offset, pieces) = input;
    // Contents get past the checksums by being written properly; the last piece is raw damage.
    let Some((damage, contents)) = pieces.split_last() else { return };
    let store = Store::new(Arc::new(SimulatedDisk::new(0)), Path::new("/data"));
    let mut log = store.recover(&Parallelism::NONE).unwrap().log;
    let path = if is_snapshot {
        let mut writer = store.snapshots.begin(log.identity()).unwrap();
        contents.iter().for_each(|chunk| writer.push(chunk).unwrap());
        writer.finish(LogId::default()).unwrap();
        let mut loader = Loader::new(Parallelism::NONE, 1 << 12);
        contents.iter().for_each(|chunk| _ = loader.load(chunk));
        store.snapshots.path(0)
    } else {
        log.append((1..).zip(contents).map(|(index, payload)| Entry::data(index, payload)))
            .unwrap();
        log.close().unwrap();
        store.wal.path(1)
    };
    store.wal.disk.open(&path, Access::Write).unwrap().write_at(damage, offset.into()).unwrap();
    store.verify().unwrap();
    if let Ok(recovered) = store.recover(&Parallelism::NONE) {
        Digest::of(&recovered.state);
    }
});
