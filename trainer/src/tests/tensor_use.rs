//! Counts of the tensors and the bytes that the device code really uses.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::process::Command;

use candle_core::Tensor;
use coevo_core::service::trainer::Objective;

use super::*;
use crate::backend::{Chunk, Span};
use crate::decoder::{Batch, LoraLayers};
use crate::train;

const MIB: usize = 1 << 20;

/// The number of a new tensor. Candle numbers all that a process makes, and every operation makes
/// one, except those that write in place.
fn next_tensor_number() -> usize {
    let id = format!("{:?}", Tensor::new(0u8, &Device::Cpu).unwrap().id());
    let digits = id.trim_matches(|c: char| !c.is_ascii_digit());
    digits.parse().unwrap()
}

/// The tensors that one pass makes, to give each of `sequences` sequences its next logits.
fn tensors_of_decoding(decoder: &Decoder, lora: &LoraLayers, sequences: usize) -> usize {
    let span = |len| Span {
        segment: decoder.segment(len).unwrap(),
        len,
    };
    let prompt = span(100);
    let mut batch = Batch::default();
    for row in 0..sequences {
        batch.tokens.push(row as u32);
        batch.logit_rows.push(row as u32);
        batch.chunks.push(Chunk {
            rows: row..row + 1,
            context: vec![prompt.clone(), span(1 + 3 * row)],
        });
    }
    let first = next_tensor_number();
    let pass = decoder.pass(Some(lora), &batch).unwrap();
    let logits = pass.logits(&pass.forward().unwrap(), &batch.logit_rows);
    assert_eq!(logits.unwrap().dim(0).unwrap(), sequences);
    next_tensor_number() - first
}

#[test]
fn a_decoding_pass_makes_as_many_tensor_operations_at_batch_64_as_at_8() {
    // Other tests make tensors too, so this one starts again in a process of its own.
    const ALONE: &str = "COEVO_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        // `tests/arm` names an emulator, without which the system cannot start this program.
        let output = Command::new("env")
            .args(std::env::var_os("COEVO_TEST_EMULATOR"))
            .arg(std::env::current_exe().unwrap())
            .args(["as_many_tensor_operations_at_batch_64", "--nocapture"])
            .env(ALONE, "1")
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        println!("{printed}{}", String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success() && printed.contains("1 passed"));
        return;
    }
    for tiny in families().iter().map(Tiny::new) {
        let decoder = tiny.decoder(gpu(256 * MIB), Precision::Bf16);
        let lora = LoraLayers::new(&decoder, &busy_adapter(&decoder)).unwrap();
        let [few, many] = [8, 64].map(|batch| tensors_of_decoding(&decoder, &lora, batch));
        println!("tensors in a decoding pass: {few} at batch 8, {many} at batch 64");
        assert!(few > 100);
        assert_eq!(few, many);
    }
}

/// One thread's allocations, in bytes. Candle allocates a result on the thread that asks for it.
#[derive(Clone, Copy)]
struct Allocations {
    held: usize,
    peak: usize,
    largest: usize,
}

const NO_ALLOCATIONS: Allocations = Allocations {
    held: 0,
    peak: 0,
    largest: 0,
};

thread_local! {
    static ALLOCATIONS: Cell<Allocations> = const { Cell::new(NO_ALLOCATIONS) };
}

fn record(allocated: usize, freed: usize) {
    let before = ALLOCATIONS.get();
    let held = (before.held + allocated).saturating_sub(freed);
    ALLOCATIONS.set(Allocations {
        held,
        peak: before.peak.max(held),
        largest: before.largest.max(allocated),
    });
}

struct Recording;

#[global_allocator]
static ALLOCATOR: Recording = Recording;

#[allow(unsafe_code)]
// SAFETY: every call goes unchanged to the system's allocator, and `record` allocates nothing.
unsafe impl GlobalAlloc for Recording {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record(layout.size(), 0);
        // SAFETY: the caller keeps this method's contract, which is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record(layout.size(), 0);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        record(0, layout.size());
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_training_pass_stays_within_its_plan() {
    // In turn the attention scores, the MLP, the logits and the heads are the largest.
    let shapes = [
        json!({}),
        json!({ "intermediate_size": 2048 }),
        json!({ "vocab_size": 8000 }),
        json!({ "model_type": "qwen3", "head_dim": 128 }),
    ];
    for changes in &shapes {
        let decoder = Tiny::new(changes).decoder(gpu(256 * MIB), Precision::F32);
        let lora = LoraLayers::new(&decoder, &busy_adapter(&decoder)).unwrap();
        let mut trajectories = kernels::trajectories();
        trajectories.truncate(1);
        trajectories[0].tokens.resize(1100, 7);
        let plan = train::plan_for(&decoder, &trajectories).unwrap();
        let kept_layers = |rows| plan.kept_layers(rows);
        let objective = Objective::Supervised;
        ALLOCATIONS.set(NO_ALLOCATIONS);
        train::loss_with(&decoder, &lora, objective, &trajectories, kept_layers).unwrap();
        let Allocations { peak, largest, .. } = ALLOCATIONS.get();
        let planned_peak = plan.pass_bytes(1100);
        let planned_largest = plan.largest_tensor(1100) * size_of::<f32>();
        println!(
            "{changes}: peak {peak} of {planned_peak}, largest {largest} of {planned_largest}"
        );
        assert!(peak <= planned_peak && planned_peak < 3 * peak);
        assert!(largest <= planned_largest);
    }
}
