//! The rows of a case that has several peers.

use tilewright_benches::{Measurement, Rival};

use super::progress::Progress;
use super::report::Row;

/// Makes a copy of `case` for each peer, or one row if there is no peer. `sides[0]` is the selected variant, and the
/// other variants go in the first row's `others`.
pub fn rows(case: &Row, flops: f64, sides: &[Measurement], rivals: Vec<Rival>, progress: &Progress) -> Vec<Row> {
    for side in sides.iter().filter(|side| !side.report.passed) {
        progress.tell(format_args!("{} on {}: check {}", side.name, case.name, side.report));
    }
    let mut peers = Vec::new();
    for rival in rivals {
        match rival.us {
            Ok(us) => peers.push((Some(rival.name.to_owned()), Some(us), rival.host_us)),
            Err(reason) => progress.tell(format_args!("note: on {}, {reason}", case.name)),
        }
    }
    peers.extend(peers.is_empty().then_some((None, None, None)));
    let rows_beside = |(index, (peer, peer_us, peer_host_us)): (usize, (Option<String>, Option<f64>, _))| {
        let mut rows = sides.iter().map(|side| Row {
            name: case.name.clone(),
            dtype: case.dtype.clone(),
            variant: Some(side.name.clone()),
            us: side.us,
            tflops: side.us.map(|us| flops / us / 1e6),
            peer: peer.clone(),
            peer_us,
            speed: peer_us.zip(side.us).map(|(peer_us, us)| peer_us / us),
            ..Row::default()
        });
        let chosen = rows.next().expect("the first side is the chosen one");
        let mut others: Vec<_> = rows.filter(|_| index == 0).collect();
        others.sort_by(|a, b| a.us.unwrap_or(f64::INFINITY).total_cmp(&b.us.unwrap_or(f64::INFINITY)));
        Row { host_us: case.host_us, peer_host_us, others, ..chosen }
    };
    peers.into_iter().enumerate().map(rows_beside).collect()
}
