//! The dashboard: state (`state`), what keys do to it (`keys`, `update`) and how it looks (`view`, `tabs`).

mod charts;
mod form;
mod help;
mod keys;
mod mouse;
mod state;
mod svg;
mod tabs;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod update;
mod view;
mod widgets;

pub use state::{Control, Dashboard};
pub use svg::to_svg;
pub use terminal::{Screen, stdout_size};
pub use theme::Theme;
pub use update::Request;
