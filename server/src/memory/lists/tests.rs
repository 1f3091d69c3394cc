use std::collections::BTreeSet;

use super::*;
use crate::memory::VALUE_BITS;

fn tidy(lists: &mut impl Relocate, arena: &mut Arena) {
    if arena.begin_drain() {
        assert_eq!(lists.relocate(arena, 0, u32::MAX), None);
        arena.end_drain();
    }
}

/// Grows one list past every change of shape and empties it again, beside a plain set.
fn grow_and_empty<O: Order + Default>(check: impl Fn(&Lists<O>, &Arena, &BTreeSet<Row>, Row)) {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut lists, mut arena) = (Lists::<O>::default(), Arena::default());
        let (mut model, mut present) = (BTreeSet::new(), Vec::new());
        let (id_bits, value_bits) = (random.u32(12..=32), random.u32(..=VALUE_BITS));
        for step in 0..9_000 {
            let value = match seed % 3 {
                0 => random.u64(..1 << value_bits),
                1 => step << (value_bits / 2),
                _ => (1 << VALUE_BITS) - 1 - (step << (value_bits / 2)),
            };
            let mut row = Row { value, id: random.u32(..) >> (32 - id_bits) };
            if !present.is_empty() && (step > 5_000 || random.u8(..5) == 0) {
                row = present.swap_remove(random.usize(..present.len()));
                assert!(lists.remove(&mut arena, 3, row) && model.remove(&row));
                assert!(!lists.remove(&mut arena, 3, row));
            } else if model.insert(row) {
                lists.extend(&mut arena, 3, &[row]);
                present.push(row);
            }
            assert_eq!(lists.len(3) as usize, model.len());
            if step % 64 == 0 {
                tidy(&mut lists, &mut arena);
                let mut rows = lists.to_vec(&arena, 3);
                assert!(!O::SORTED || rows.is_sorted());
                rows.sort();
                assert!(rows.iter().eq(&model), "seed {seed}, step {step}");
                check(&lists, &arena, &model, row);
            }
        }
    }
}

#[test]
fn timelines_agree_with_a_set() {
    grow_and_empty::<ByTime>(|lists, arena, model, row| {
        let mut page = Vec::new();
        lists.page(arena, 3, row, 300, &mut page);
        assert!(page.iter().eq(model.range(..row).rev().take(300)));
        if let Some(rows) = lists.short_rows(arena, 3) {
            let found = rows.find(row.id);
            assert_eq!(found.as_ref(), model.iter().rfind(|other| other.id == row.id));
        }
    });
}

#[test]
fn maps_agree_with_a_set() {
    grow_and_empty::<ById>(|lists, arena, model, row| {
        let mut values = BTreeSet::new();
        lists.search(arena, 3, row.id, |value| assert!(values.insert(value)));
        let expected = model.iter().filter(|other| other.id == row.id).map(|other| other.value);
        assert!(values.into_iter().eq(expected));
    });
}

#[test]
fn lists_that_grow_together_leave_few_holes() {
    let (mut lists, mut arena) = (Lists::<ByTime>::default(), Arena::default());
    let mut random = fastrand::Rng::with_seed(1);
    let rows = 2_000_000;
    for step in 0..rows {
        lists.insert(
            &mut arena,
            random.u32(..20_000),
            Row { value: u64::from(step / 64), id: step % 64 },
        );
        if step % 4096 == 0 {
            tidy(&mut lists, &mut arena);
        }
    }
    let packed = rows as usize * 4;
    assert!(arena.used_bytes() < packed * 5 / 4, "{} bytes for {packed}", arena.used_bytes());
}

#[test]
fn rows_that_come_newest_first_onto_a_long_list_pack_as_well_as_any() {
    for existing in [0, 1_100, 1_275, 1_277, 1_279] {
        let (mut lists, mut arena) = (Lists::<ByTime>::default(), Arena::default());
        for value in (0..existing).chain((2_000..302_000).rev()) {
            lists.insert(&mut arena, 0, Row { value, id: 1 });
        }
        assert!(arena.used_bytes() < 300_000 * 10, "{existing}: {} bytes", arena.used_bytes());
    }
}
