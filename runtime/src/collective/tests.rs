//! Tests of the NCCL route, against a mock. The simulator runs work at once, so the tests model slow reductions by
//! spans whose start and end marks are timers.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::mock::{LIBRARY, Mock, REMOTE_ERROR};
use super::watchdog::Watched;
use super::{Communicator, Rank, Reduction, threads};
use crate::device::queue::Progress;
use crate::device::{Device, Tensor};
use crate::error::Result;
use crate::ops::gemm::Gemm;

const LIMIT: Duration = Duration::from_millis(500);
const NEVER: Duration = Duration::from_secs(3600);
const EXITED: &str = "remote process exited";
const STUCK: &str = "a reduction did not end within 500ms";

fn connect(mock: &'static Mock, limit: Duration) -> Result<Communicator> {
    let device = Device::simulator();
    Ok(Communicator(Arc::new(Rank {
        rank: 0,
        size: 1,
        channel: Mutex::new(Ok(Box::new(threads::channels(1, limit).remove(0)))),
        nccl: Some(Watched::start(LIBRARY, &device, mock.id(), [0, 1], limit)?),
        counts: Mutex::default(),
        side_stream: device.new_stream()?,
        device,
    })))
}

fn progress(rank: &Communicator) -> &Progress {
    &rank.0.nccl.as_ref().unwrap().progress
}

/// Queues a fake reduction that starts after the delay `start`, and finishes after the delay `end`.
fn queue_slow(rank: &Communicator, start: Duration, end: Duration) {
    let now = Instant::now();
    let span = progress(rank).open(Box::new(move || Ok(now.elapsed() >= start))).unwrap();
    span.close(Box::new(move || Ok(now.elapsed() >= end)));
}

fn ones(rank: &Communicator) -> Tensor<f32> {
    rank.device().upload(&[1.0; 4], [2, 2]).unwrap()
}

fn sum(rank: &Communicator, tensor: &Tensor<f32>) -> Result<()> {
    rank.all_reduce(&rank.device().stream(), tensor, Reduction::Sum)
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, expected: &str) {
    let message = outcome.map(drop).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[track_caller]
fn assert_calls(mock: &Mock, expected: &[&str]) {
    let state = mock.state();
    assert_eq!((&state.calls[..], &state.broken_rules[..]), (expected, &[][..]));
}

#[test]
fn each_call_is_polled_to_its_end_and_a_clean_end_finalises() {
    let mock = Mock::new();
    let rank = connect(mock, NEVER).unwrap();
    let (stream, tensor) = (rank.device().stream(), ones(&rank));
    sum(&rank, &tensor).unwrap();
    assert_eq!(mock.state().in_progress, None, "later work could overtake the reduction");
    let graph = stream.capture(|| sum(&rank, &tensor)).unwrap();
    drop(rank);
    graph.launch().unwrap();
    assert_eq!(tensor.to_vec().unwrap(), [1.0; 4]);
    drop(graph);
    assert_calls(mock, &["join", "all_reduce", "all_reduce", "finalize", "destroy"]);
}

#[test]
fn a_peer_that_dies_while_connecting_or_closing_is_aborted_between_calls() {
    let mock = Mock::new();
    mock.state().hanging = Some("join");
    assert_fails(connect(mock, LIMIT), "connecting the ranks did not end within 500ms");
    assert_calls(mock, &["join", "abort"]);

    let mock = Mock::new();
    mock.state().hanging = Some("finalize");
    drop(connect(mock, LIMIT).unwrap());
    assert_calls(mock, &["join", "finalize", "abort"]);
}

#[test]
fn a_peer_that_dies_in_the_first_reduction_is_aborted_between_calls() {
    let mock = Mock::new();
    mock.state().hanging = Some("all_reduce");
    let rank = connect(mock, LIMIT).unwrap();
    let tensor = ones(&rank);
    assert_fails(sum(&rank, &tensor), STUCK);
    assert_fails(tensor.to_vec(), STUCK);
    assert_fails(sum(&rank, &ones(&rank)), STUCK);
    drop(rank);
    assert_calls(mock, &["join", "all_reduce", "abort"]);
}

#[test]
fn an_asynchronous_error_aborts_without_waiting_for_the_limit() {
    let mock = Mock::new();
    let rank = connect(mock, NEVER).unwrap();
    let tensor = ones(&rank);
    queue_slow(&rank, Duration::ZERO, NEVER);
    sum(&rank, &tensor).unwrap();
    mock.state().error = REMOTE_ERROR;
    assert_fails(rank.synchronize(&rank.device().stream()), EXITED);
    drop(rank);
    assert_calls(mock, &["join", "all_reduce", "abort"]);
}

#[test]
fn the_limit_counts_from_the_last_progress() {
    let rank = connect(Mock::new(), LIMIT).unwrap();
    let tensor = ones(&rank);
    // Other work for twice the limit, and then reductions that take as long together.
    queue_slow(&rank, 2 * LIMIT, 2 * LIMIT);
    (1..=8).for_each(|index| queue_slow(&rank, Duration::ZERO, 2 * LIMIT + index * LIMIT / 4));
    sum(&rank, &tensor).unwrap();
    rank.synchronize(&rank.device().stream()).unwrap();
    assert_eq!(tensor.to_vec().unwrap(), [1.0; 4]);
}

#[test]
fn what_comes_from_an_aborted_reduction_cannot_be_read_and_all_else_can() {
    let mock = Mock::new();
    let rank = connect(mock, NEVER).unwrap();
    let (stream, aside) = (rank.device().stream(), rank.device().new_stream().unwrap());
    let [earlier, reduced, replayed, copied, unrelated] = [(); 5].map(|()| ones(&rank));
    let reducing = stream.capture(|| sum(&rank, &replayed)).unwrap();
    let copying = aside.capture(|| aside.copy(reduced.as_any(), copied.as_any())).unwrap();
    sum(&rank, &earlier).and_then(|()| stream.synchronize()).unwrap();

    queue_slow(&rank, Duration::ZERO, NEVER);
    sum(&rank, &reduced).and_then(|()| reducing.launch()).and_then(|()| copying.launch()).unwrap();
    let product = Gemm::new(&reduced, &reduced).on(&aside).run::<f32>().unwrap();
    mock.state().error = REMOTE_ERROR;

    for tensor in [&reduced, &reduced.t(), &replayed, &copied, &product] {
        assert_fails(tensor.to_vec(), EXITED);
    }
    assert_fails(stream.synchronize(), EXITED);
    assert_fails(reducing.launch(), EXITED);
    assert_eq!(Gemm::new(&earlier, &unrelated).on(&aside).run::<f32>().unwrap().to_vec().unwrap(), [2.0; 4]);
    reduced.narrow(0, ..1).unwrap().write(&[3.0; 2]).unwrap();
    assert_fails(reduced.to_vec(), EXITED);
    reduced.write(&[3.0; 4]).unwrap();
    assert_eq!(reduced.to_vec().unwrap(), [3.0; 4]);
}

#[test]
fn a_queued_reduction_that_never_ends_is_aborted_and_reading_it_is_an_error() {
    let mock = Mock::new();
    let rank = connect(mock, LIMIT).unwrap();
    let tensor = ones(&rank);
    queue_slow(&rank, Duration::ZERO, NEVER);
    assert_fails(sum(&rank, &tensor).and_then(|()| tensor.to_vec()), STUCK);
    drop(rank);
    assert_calls(mock, &["join", "all_reduce", "abort"]);
}
