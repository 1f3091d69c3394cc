use criterion::{Criterion, Throughput};
use plaudit::store::Store;
use plaudit_wal::{Entry, Identity, Log, scan};

pub fn bench(criterion: &mut Criterion) {
    // Not the system's temporary directory, which may be memory.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (store, _lock) = Store::lock(dir.path()).unwrap();
    store.wal.disk.create_dir(&store.wal.dir).unwrap();
    let mut log = Log::create(store.wal.clone(), store.log_options, Identity::random(), 1).unwrap();

    let mut group = criterion.benchmark_group("log");
    for bytes in [500, 20_000] {
        let payload = vec![7; bytes];
        group.throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(format!("append and sync/{bytes}"), |bencher| {
            bencher.iter(|| {
                log.append([Entry::data(log.last().index + 1, &payload)]).unwrap();
                log.sync().unwrap();
            });
        });
    }
    log.close().unwrap();
    let firsts = store.wal.list().unwrap();
    group.throughput(Throughput::Bytes(
        firsts.iter().map(|&first| store.wal.size(first).unwrap()).sum(),
    ));
    group.sample_size(10).bench_function("verify", |bencher| {
        bencher.iter(|| scan::survey(&store.wal, 1..=u64::MAX).sound().unwrap());
    });
}
