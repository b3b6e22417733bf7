//! The colours that the dashboard and the reports share, as red, green and blue.

/// After Okabe and Ito, less their yellow, and adjusted to read on dark and light backgrounds alike:
/// blue, orange, green, pink, vermilion, sky, violet.
pub const SERIES: [[u8; 3]; 7] = [
    [0x2b, 0x93, 0xd6],
    [0xd8, 0x90, 0x00],
    [0x00, 0x9e, 0x73],
    [0xcc, 0x79, 0xa7],
    [0xd5, 0x5e, 0x00],
    [0x3c, 0xb4, 0xc8],
    [0x8e, 0x7c, 0xe0],
];

/// Viridis from 0 to 1, less its darkest end, which vanishes on black.
pub fn magnitude(level: f64) -> [u8; 3] {
    colorous::VIRIDIS.eval_continuous(0.15 + 0.85 * level.clamp(0.0, 1.0)).as_array()
}
