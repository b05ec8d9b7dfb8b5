//! The settings.

pub mod adapter;
pub mod knobs;
pub mod settings;
mod token;
pub mod toml_file;

pub use self::token::Token;
