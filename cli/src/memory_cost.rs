//! Words for the cost of a simulated launch's memory accesses, beside the ideal.

/// Sectors of global memory.
pub fn sectors(count: u64, ideal: u64) -> String {
    against_ideal(count, ideal, "sectors", "coalesced")
}

/// Wavefronts through shared memory.
pub fn passes(count: u64, ideal: u64) -> String {
    against_ideal(count, ideal, "passes", "no bank conflicts")
}

fn against_ideal(count: u64, ideal: u64, unit: &str, praise: &str) -> String {
    match count {
        0 => "none".to_owned(),
        _ if count == ideal => format!("{count} {unit}, {praise}"),
        _ => format!("{count} {unit}, {:.2} times the ideal {ideal}", count as f64 / ideal as f64),
    }
}
