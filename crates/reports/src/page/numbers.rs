//! Numbers as the page shows them.

/// With its thousands set apart, or with the decimals that a small one needs.
pub fn number(value: f64) -> String {
    if value > 0.0 && value < 10.0 {
        return format!("{value:.*}", if value < 0.1 { 3 } else { 1 });
    }
    count(value.round() as u64)
}

/// With its thousands set apart.
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

pub fn change_in_words(hours: f64, before: f64) -> String {
    if before <= 0.0 {
        return "none recorded in the month before".into();
    }
    format!(
        "{:+.0}% from {} in the month before",
        100.0 * (hours / before - 1.0),
        number(before)
    )
}
