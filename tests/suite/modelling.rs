//! Seeded sequences of all operations, against the model.

use crate::model::{Op, check, ops_from};

const OPS_PER_SEED: usize = 60;

fn fails(ops: &[Op]) -> bool {
    std::panic::catch_unwind(|| check(ops, tempfile::tempdir().unwrap().path())).is_err()
}

/// Drops ever shorter runs of operations, as long as the rest still `fails`.
fn shrink(mut ops: Vec<Op>, fails: impl Fn(&[Op]) -> bool) -> Vec<Op> {
    for run in [16, 4, 1, 1] {
        for start in (0..ops.len()).step_by(run).rev() {
            let shorter = [&ops[..start], &ops[ops.len().min(start + run)..]].concat();
            if fails(&shorter) {
                ops = shorter;
            }
        }
    }
    ops
}

fn random_ops(seed: u64) -> Vec<Op> {
    let mut bytes = [0; 2 * OPS_PER_SEED];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    ops_from(&bytes)
}

#[test]
fn the_store_agrees_with_the_model() {
    let seeds = crate::seeds(12);
    if let Some(seed) = seeds.clone().find(|&seed| fails(&random_ops(seed))) {
        panic!(
            "CLAWSTORE_TEST_SEED={seed} fails, and so does {:#?}",
            shrink(random_ops(seed), fails)
        );
    }
    println!("{} operations", seeds.count() * OPS_PER_SEED);
}

#[test]
fn shrinking_keeps_only_what_a_failure_needs() {
    let ops =
        [random_ops(1), vec![Op::Wait { days: 77 }], random_ops(2), vec![Op::Wait { days: 88 }]]
            .concat();
    let needed = [Op::Wait { days: 77 }, Op::Wait { days: 88 }];
    assert_eq!(shrink(ops, |ops| needed.iter().all(|op| ops.contains(op))), needed);
}
