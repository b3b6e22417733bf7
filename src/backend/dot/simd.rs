//! One thread's dot product, with AVX-512 or AVX2 where the processor has them. NEON is part of every
//! 64-bit Arm, so there the portable code already is the NEON code.

use std::ops::{AddAssign, Mul};

use bytemuck::{Pod, cast_slice};
use multiversion::multiversion;

use crate::collective::DataType;

/// Products that one lane sums before they move to an f64 total. An f32 running sum stops growing at 2^24.
const RUN: usize = 256;

/// Both slices are aligned for the type, and equally long.
pub fn dot(dtype: DataType, a: &[u8], b: &[u8]) -> f64 {
    if dtype == DataType::F64 {
        in_lanes::<f64, 32>(cast_slice(a), cast_slice(b))
    } else {
        in_lanes::<f32, 64>(cast_slice(a), cast_slice(b))
    }
}

/// Enough independent sums to fill eight AVX2 registers, which hides the latency of an addition.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn in_lanes<T: Pod + Mul<Output = T> + AddAssign + Into<f64>, const LANES: usize>(a: &[T], b: &[T]) -> f64 {
    let ((rows_a, rest_a), (rows_b, rest_b)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut totals = [0f64; 8];
    for (run_a, run_b) in rows_a.chunks(RUN).zip(rows_b.chunks(RUN)) {
        let mut sums = [T::zeroed(); LANES];
        for (row_a, row_b) in run_a.iter().zip(run_b) {
            for lane in 0..LANES {
                sums[lane] += row_a[lane] * row_b[lane];
            }
        }
        for (lane, sum) in sums.into_iter().enumerate() {
            totals[lane % 8] += sum.into();
        }
    }
    rest_a.iter().zip(rest_b).map(|(&a, &b)| (a * b).into()).chain(totals).sum()
}
