//! Each two bytes of the input are an operation, on a store and on a model of it.

#![no_main]

use clawstore_fuzz::model::{check, ops_from};

const MAX_OPS: usize = 48;

// libFuzzer's hook would abort at a panic of redb's that the store catches.
libfuzzer_sys::fuzz_target!(init: clawstore::store::quieten_database_panics(), |input: &[u8]| {
    let mut ops = ops_from(input);
    ops.truncate(MAX_OPS);
    check(&ops, tempfile::tempdir().unwrap().path());
});
