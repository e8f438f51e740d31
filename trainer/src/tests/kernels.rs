//! The fused kernels against candle's operations, and the backward pass against the forward one.

use candle_core::{DType, Tensor};
use coevo_core::service::trainer::{Average, Objective};

use super::*;
use crate::backend::cpu::{math, pool};
use crate::train::{self, Loss, Trajectory, Weighting};

fn random(rows: usize, columns: usize) -> Tensor {
    Tensor::from_vec(
        noise(rows * columns, &format!("{rows} {columns}")),
        (rows, columns),
        &Device::Cpu,
    )
    .unwrap()
}

#[test]
fn every_instruction_set_multiplies_at_every_precision() {
    let inputs = 96;
    let outputs = 595;
    let weight = random(outputs, inputs).to_dtype(DType::BF16).unwrap();
    let exact = plain().linear(&weight, Precision::F32).unwrap();
    for (precision, tolerance) in [
        (Precision::F32, 1e-4),
        (Precision::Bf16, 1e-4),
        (Precision::Int8, 0.3),
    ] {
        for isa in Isa::available() {
            let packed = Fused(isa).linear(&weight, precision).unwrap();
            let case = format!("{isa:?} {precision:?}");
            assert!(
                distance(
                    &floats(packed.rows(&[594, 3])),
                    &floats(exact.rows(&[594, 3]))
                ) < tolerance / 50.0,
                "{case}"
            );
            for rows in [1, 2, 3, 4, 5, 6, 7, 200] {
                let x = random(rows, inputs);
                let y = random(rows, outputs);
                let forward = floats(packed.forward(&x, Some(&y)));
                assert!(
                    distance(&forward, &floats(exact.forward(&x, Some(&y)))) < tolerance,
                    "{case} {rows}"
                );
                let backward = floats(packed.backward(&y, Some(&x)));
                assert!(
                    distance(&backward, &floats(exact.backward(&y, Some(&x)))) < tolerance,
                    "{case} {rows}"
                );

                let last = |tensor: &Tensor| tensor.narrow(0, rows - 1, 1).unwrap();
                assert_eq!(
                    floats(packed.forward(&last(&x), Some(&last(&y)))),
                    forward[(rows - 1) * outputs..],
                    "{case}"
                );
            }
        }
    }
}

#[test]
fn exp_is_as_close_as_it_says() {
    for x in (-8600..8800).map(|x| x as f32 / 100.0) {
        assert!(
            (f64::from(math::exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7,
            "{x}"
        );
    }
    assert_eq!(
        [f32::NEG_INFINITY, -88.0, 0.0].map(math::exp),
        [0.0, 0.0, 1.0]
    );
}

#[test]
fn the_pool_outlives_a_task_that_panics() {
    assert!(std::panic::catch_unwind(|| pool::map(64, |index| assert_ne!(index, 63))).is_err());
    assert_eq!(pool::map(1000, |index| index), Vec::from_iter(0..1000));
}

/// Trajectories that share prefixes of several lengths, and two are the same.
pub fn trajectories() -> Vec<Trajectory> {
    let trajectory = |(shared, own, advantage): (u32, u32, f64)| Trajectory {
        tokens: (0..shared)
            .map(|at| at * 7 % 250)
            .chain((0..own).map(|at| (at * own + 3) % 250))
            .collect(),
        prompt_len: shared as usize + 2,
        old_logprobs: None,
        temperature: 0.8,
        weighting: Weighting {
            weight: 0.05,
            advantage,
        },
    };
    [
        (70, 9, 1.0),
        (70, 21, -0.5),
        (33, 5, 0.25),
        (70, 9, 0.5),
        (0, 4, -1.0),
    ]
    .map(trajectory)
    .into()
}

fn loss(
    decoder: &Decoder,
    weights: &Weights,
    objective: Objective,
    trajectories: &[Trajectory],
) -> Loss {
    train::loss(decoder, weights, objective, trajectories, |_| 1).unwrap()
}

#[test]
fn the_fused_decoder_agrees_with_the_plain_one() {
    for tiny in families().iter().map(Tiny::new) {
        let reference = tiny.decoder(plain(), Precision::F32);
        let weights = busy_adapter(&reference);
        let expected = loss(&reference, &weights, Objective::Supervised, &trajectories());
        let fused = Isa::available()
            .into_iter()
            .map(|isa| (tiny.decoder(Box::new(Fused(isa)), Precision::F32), 1e-4));
        let rounded = [
            (tiny.decoder(super::fused(), Precision::Bf16), 0.1),
            (tiny.decoder(plain(), Precision::Bf16), 0.1),
        ];
        for (decoder, tolerance) in fused.chain(rounded) {
            let found = loss(&decoder, &weights, Objective::Supervised, &trajectories());
            assert!((found.value - expected.value).abs() < tolerance.into());
            assert!(distance(&found.gradient, &expected.gradient) < tolerance);
        }
    }
}

#[test]
fn gradients_match_finite_differences() {
    let clipped = Objective::Clipped {
        low: 0.9,
        high: 9.0,
        average: Average::Tokens,
    };
    for (changes, objective) in families()
        .iter()
        .zip([Objective::Supervised, clipped, clipped])
    {
        let decoder = Tiny::new(changes).decoder(fused(), Precision::F32);
        let weights = busy_adapter(&decoder);
        let mut trajectories = trajectories();
        // The ratios start far from 1, and some are clipped.
        for trajectory in &mut trajectories {
            trajectory.old_logprobs = Some(vec![-5.5; trajectory.scored().len()]);
        }
        let gradient = loss(&decoder, &weights, objective, &trajectories).gradient;
        for matrix in weights
            .pairs
            .iter()
            .flat_map(|pair| [pair.a.clone(), pair.b.clone()])
        {
            let index = matrix
                .max_by(|&a, &b| gradient[a].abs().total_cmp(&gradient[b].abs()))
                .unwrap();
            let nudged = |by: f32| {
                let mut weights = weights.clone();
                weights.values[index] += by;
                loss(&decoder, &weights, objective, &trajectories).value
            };
            let slope = (nudged(1e-3) - nudged(-1e-3)) / 2e-3;
            let found = f64::from(gradient[index]);
            assert!(
                found != 0.0 && (slope - found).abs() < 1e-3 + 0.01 * found.abs(),
                "{changes}: {slope} and {found}"
            );
        }
    }
}

#[test]
fn checkpointing_and_shared_prefixes_change_no_gradient() {
    let decoder = Tiny::llama().decoder(fused(), Precision::F32);
    let weights = busy_adapter(&decoder);
    let mut trajectories = trajectories();
    // This one needs a pack of its own.
    trajectories[4].tokens = vec![9; 1100];
    trajectories[4].prompt_len = 1090;
    let keeping = |layers| {
        train::loss(
            &decoder,
            &weights,
            Objective::Supervised,
            &trajectories,
            |_| layers,
        )
        .unwrap()
    };
    assert_eq!(keeping(0).gradient, keeping(2).gradient);

    let mut apart = vec![0.0; weights.values.len()];
    for one in trajectories.chunks(1) {
        math::add(
            &mut apart,
            &loss(&decoder, &weights, Objective::Supervised, one).gradient,
        );
    }
    assert!(distance(&keeping(0).gradient, &apart) < 1e-4);
}
