//! Reductions across threads and sockets, and each way in which a group can fail.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use tilewright::collective::{Communicator, Connector, Reduction, Route};
use tilewright::{Device, Result, bf16};
use tilewright_skip::{Need, skip_if};

const SHORT: Duration = Duration::from_millis(400);

/// With a secret of the tests' own, so that none is written to the home folder.
fn connector(limit: Duration) -> Connector {
    Connector::new().secret("of the tests").job("ours").time_limit(limit)
}

fn on_each<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Each of these is a rank and the size that it believes in. They meet on a loopback port of the test's own.
fn join(connector: &Connector, claims: &[[usize; 2]]) -> Vec<Result<Communicator>> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    // Neither a silent caller nor one that talks nonsense holds the ranks up.
    let (_silent, mut stranger) = (TcpStream::connect(address).unwrap(), TcpStream::connect(address).unwrap());
    stranger.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    on_each(claims, |&[rank, size]| match rank {
        0 => connector.lead(&Device::simulator(), size, listener.try_clone().unwrap()),
        _ => connector.join(&Device::simulator(), rank, size, address),
    })
}

/// Three ranks as threads, and three over sockets.
fn groups(limit: Duration) -> [Vec<Communicator>; 2] {
    let connector = connector(limit);
    let joined = join(&connector, &[[0, 3], [1, 3], [2, 3]]).into_iter().map(Result::unwrap).collect();
    [connector.threads(&vec![Device::best().unwrap(); 3]).unwrap(), joined]
}

fn sum(rank: &Communicator, values: &[f32]) -> Result<Vec<f32>> {
    let tensor = rank.device().upload(values, [values.len()])?;
    rank.all_reduce(&rank.device().stream(), &tensor, Reduction::Sum)?;
    rank.synchronize(&rank.device().stream())?;
    tensor.to_vec()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, expected: &str) {
    let message = outcome.map(drop).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn every_rank_gets_the_sum_and_the_maximum() {
    for group in groups(Duration::from_secs(60)) {
        on_each(group, |rank| {
            let (own, device) = (rank.rank() as f32, rank.device());
            for round in 0..20 {
                assert_eq!(sum(&rank, &[own, round as f32]).unwrap(), [3.0, 3.0 * round as f32]);
            }
            assert!(sum(&rank, &[]).unwrap().is_empty());
            // Rounded after each term, this would stay 256.
            let narrow = device.upload(&[bf16::from_f32(if own == 0.0 { 256.0 } else { 1.0 })], [1]).unwrap();
            rank.all_reduce(&device.stream(), &narrow, Reduction::Sum).unwrap();
            let peaks = device.upload(&[own, if own == 1.0 { f32::NAN } else { 9.0 }].map(f32::to_bits), [2]).unwrap();
            rank.all_reduce(&device.stream(), &peaks, Reduction::Max).unwrap();
            assert_eq!(
                (narrow.to_f64().unwrap(), peaks.to_vec().unwrap()),
                (vec![258.0], vec![2f32.to_bits(), f32::NAN.to_bits()])
            );
            assert_eq!((rank.counts().sums, rank.counts().sum_bytes, rank.counts().maxima), (22, 162, 1));
        });
    }
}

#[test]
fn sizes_that_differ_fail_on_every_rank_and_for_good() {
    for group in groups(Duration::from_secs(60)) {
        on_each(group, |rank| {
            let expected = "rank 0 asks for the sum of 2 f32 values, but rank 2 for the sum of 3 f32 values";
            assert_fails(sum(&rank, &vec![1.0; 2 + rank.rank() / 2]), expected);
            assert_fails(sum(&rank, &[1.0]), expected);
        });
    }
}

#[test]
fn a_rank_that_has_left_is_noticed_at_once() {
    for (mut group, gone) in
        [1, 0].into_iter().flat_map(|gone| groups(Duration::from_secs(60)).map(|group| (group, gone)))
    {
        let start = Instant::now();
        group.remove(gone);
        on_each(group, |rank| assert_fails(sum(&rank, &[1.0]), &format!("rank {gone} has left")));
        assert!(start.elapsed() < Duration::from_secs(30));
    }
}

#[test]
fn a_rank_that_hangs_is_named_at_the_time_limit() {
    for mut group in groups(5 * SHORT) {
        let _hanging = group.pop();
        on_each(group, |rank| assert_fails(sum(&rank, &[1.0]), "rank 2 did not come within 2s"));
    }
}

#[test]
fn a_group_that_does_not_assemble_says_why() {
    let patient = connector(5 * SHORT);
    join(&patient, &[[0, 3], [1, 3]]).into_iter().for_each(|it| assert_fails(it, "rank 2 did not join within 2s"));
    join(&patient, &[[0, 2], [1, 4]])
        .into_iter()
        .for_each(|it| assert_fails(it, "rank 0 is one of 2, but rank 1 one of 4"));
    join(&patient, &[[0, 3], [1, 3], [1, 3]])
        .into_iter()
        .for_each(|it| assert_fails(it, "two processes say that they are rank 1"));
    assert_fails(join(&patient.clone().time_limit(SHORT), &[[1, 2]]).remove(0), "rank 0 did not come within 400ms");
    assert_fails(join(&patient, &[[2, 2]]).remove(0), "numbered from 0, and this one has 2");
    assert_fails(patient.threads(&[]), "a group has 1 to 1024 ranks");
}

#[test]
fn the_tensor_of_a_failed_reduction_cannot_be_read_on_either_kind_of_meeting() {
    for mut group in groups(Duration::from_secs(60)) {
        group.pop();
        on_each(group, |rank| {
            let [term, other] = [(); 2].map(|()| rank.device().upload(&[1.0f32], [1, 1]).unwrap());
            assert_fails(rank.all_reduce(&rank.device().stream(), &term, Reduction::Sum), "rank 2 has left");
            assert_fails(term.to_vec(), "rank 2 has left");
            assert_fails(tilewright::Gemm::new(&term, &term).run::<f32>().unwrap().to_vec(), "rank 2 has left");
            assert_eq!(other.to_vec().unwrap(), [1.0]);
        });
    }
}

#[test]
fn strays_and_ranks_of_other_jobs_are_turned_away_and_spoil_nothing() {
    let (ours, device) = (connector(Duration::from_secs(60)), Device::simulator());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::scope(|scope| {
        let leader = scope.spawn(|| sum(&ours.lead(&device, 2, listener)?, &[1.0]));
        let stray = |bytes: &[u8]| {
            let mut stray = TcpStream::connect(address).unwrap();
            stray.write_all(bytes).map(|()| stray).unwrap()
        };
        let mut silent: Vec<_> = (0..100).map(|_| stray(b"")).collect();
        let _slow = stray(b"tilewrt2\x01");
        let _garbage = stray(&[0xff; 4096]);
        drop(stray(b"tile"));
        let _unproven = stray(&[&b"tilewrt2"[..], &1u64.to_le_bytes(), &2u64.to_le_bytes(), &[0; 64]].concat());
        // So many cannot all be kept: the oldest gets its challenge, and is closed.
        assert_eq!(silent[0].read_to_end(&mut Vec::new()).unwrap(), 40);

        for other in [ours.clone().job("theirs"), ours.clone().secret("a guess")] {
            assert_fails(other.join(&device, 1, 2, address), "belongs to another job, or has another secret");
        }
        assert_fails(ours.join(&device, 1, 4, address), "rank 0 is one of 2, but rank 1 one of 4");
        assert_eq!(sum(&ours.join(&device, 1, 2, address).unwrap(), &[2.0]).unwrap(), [3.0]);
        assert_eq!(leader.join().unwrap().unwrap(), [3.0]);
    });
    assert_fails(ours.clone().secret(" ").join(&device, 1, 2, address), "the secret is empty");
    assert!(!format!("{ours:?}").contains("of the tests"));
}

#[test]
fn a_missing_library_is_an_error() {
    let connector = Connector::new().route(Route::Nccl).library("no-such-folder/libnccl.so.2");
    assert_fails(connector.threads(&[Device::best().unwrap()]), "NCCL: cannot load no-such-folder/libnccl.so.2");
}

#[test]
fn tensors_that_cannot_be_reduced_are_refused_and_harm_nothing() {
    let rank = Connector::new().threads(&[Device::simulator()]).unwrap().remove(0);
    let (stream, matrix) = (rank.device().stream(), rank.device().zeros::<f32>([2, 3]).unwrap());
    assert_fails(rank.all_reduce(&stream, &matrix.t(), Reduction::Sum), "must be contiguous");
    assert_fails(rank.all_reduce(&stream, &matrix, Reduction::Max), "holds f32");
    assert_fails(rank.all_reduce(&Device::simulator().stream(), &matrix, Reduction::Sum), "tensor or stream");
    assert_fails(stream.capture(|| rank.all_reduce(&stream, &matrix, Reduction::Sum)), "through the host");
    assert_eq!(sum(&rank, &[4.0]).unwrap(), [4.0]);
}

#[test]
fn nccl_runs_with_one_rank_in_a_graph_too_and_is_stopped_at_the_time_limit() {
    let device = Device::best().unwrap();
    if skip_if(device.description().is_simulated, Need::Gpu) {
        return;
    }
    // The first communicator also loads NCCL's kernels, which may take longer than the short limit.
    let led = Connector::new().lead(&device, 1, TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
    let connector = Connector::new().time_limit(Duration::from_secs(4));
    let (rank, stream) =
        (connector.threads(std::slice::from_ref(&device)).unwrap().remove(0), device.new_stream().unwrap());
    assert_eq!((rank.route(), led.route()), (Route::Nccl, Route::Nccl));
    assert_eq!([sum(&rank, &[1.0, 2.0]).unwrap(), sum(&led, &[3.0, 4.0]).unwrap()], [[1.0, 2.0], [3.0, 4.0]]);
    let values = device.upload(&[5.0f32], [1]).unwrap();
    stream.capture(|| rank.all_reduce(&stream, &values, Reduction::Sum)).unwrap().launch().unwrap();
    rank.synchronize(&stream).unwrap();
    assert_eq!(values.to_vec().unwrap(), [5.0]);
    let start = Instant::now();
    drop(led);
    assert!(start.elapsed() < Duration::from_secs(9), "NCCL did not finalise");

    let square = device.random(tilewright::DType::F32, [8192, 8192], 1).unwrap();
    let (slow, product) =
        (tilewright::Gemm::new(&square, &square).on(&stream), device.zeros::<f32>([8192, 8192]).unwrap());
    let multiply = |count: usize| (0..count).try_for_each(|_| slow.run_into(&product));
    multiply(10).and_then(|()| stream.synchronize()).unwrap();
    let start = stream.event().unwrap();
    multiply(10).unwrap();
    let seconds_each = stream.event().unwrap().since(&start).unwrap().as_secs_f64() / 10.0;
    let beyond_the_limit = || {
        multiply((6.0 / seconds_each) as usize)?;
        rank.all_reduce(&stream, &values, Reduction::Sum)
    };
    beyond_the_limit().and_then(|()| rank.synchronize(&stream)).unwrap();
    assert_eq!(values.to_vec().unwrap(), [5.0]);

    // One rank cannot lose another, but a replay counts as one reduction, and this one outlasts the limit.
    let graph = stream.capture(beyond_the_limit).unwrap();
    graph.launch().unwrap();
    let stuck = "a reduction did not end within 4s";
    assert_fails(values.to_vec(), stuck);
    assert_fails(rank.synchronize(&stream), stuck);
    assert_fails(graph.launch(), stuck);
    assert_fails(sum(&rank, &[1.0]), stuck);
}
