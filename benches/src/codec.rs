use std::hint::black_box;

use criterion::{Criterion, Throughput};
use plaudit_protocol::{Decoder, Dialect, Kind, Replies, Request, binary, resp};

use crate::{target, user};

const REQUESTS: u64 = 1000;

pub fn bench(criterion: &mut Criterion) {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut group = criterion.benchmark_group("codec");
    group.throughput(Throughput::Elements(REQUESTS));
    for dialect in [Dialect::Resp2, Dialect::Binary] {
        let (mut bytes, put): (_, fn(&mut Vec<u8>, &Request<'_>)) = match dialect {
            Dialect::Binary => (binary::GREETING.to_vec(), binary::put_request),
            _ => (Vec::new(), resp::put_request),
        };
        for _ in 0..REQUESTS {
            let (kind, target, user) = (Kind(b"post"), target(random), user(random));
            put(
                &mut bytes,
                &Request::Like {
                    kind,
                    target,
                    user,
                    at: None,
                    device: None,
                    ip: None,
                    token: None,
                },
            );
        }
        group.bench_function(format!("decode like/{dialect:?}"), |bencher| {
            bencher.iter(|| {
                let (mut decoder, mut rest) = (Decoder::default(), &bytes[..]);
                while let Ok(Some((decoded, length))) = decoder.decode(rest) {
                    black_box(decoded);
                    rest = &rest[length..];
                }
            });
        });
        let mut replies = Replies::new(dialect);
        group.bench_function(format!("encode reply/{dialect:?}"), |bencher| {
            bencher.iter(|| {
                replies.bytes.clear();
                (0..REQUESTS as i64).for_each(|count| replies.integers(black_box([count, 1, 1])));
            });
        });
    }
}
