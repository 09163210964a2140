//! tokio drives the loop. The test is another tokio task, which never takes a turn.

use std::io::{Read, Write};
use std::time::Instant;

use aeloop::Handle;
use aeloop_interop::tokio_host::drive;
use aeloop_interop::{Result, codec, payload, spawn_each};
use futures::StreamExt;
use futures::channel::mpsc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::LocalSet;

use crate::common::{LATE, MIB, each_builder, ms};
use crate::{connected_pair, listen};

/// One piece of work takes a few turns. A driver that spins takes thousands.
const FEW_TURNS: u64 = 12;

fn hosted(test: impl AsyncFn(&Handle) -> Result + Clone + Send + 'static) {
    each_builder(move |builder| {
        let el = builder.propagate_panics(true).build().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let tasks = LocalSet::new();
        let driver = tasks.spawn_local(drive(el.handle()));
        tasks.block_on(&runtime, test(&el)).unwrap();
        assert!(!driver.is_finished());
    });
}

/// Waits until the driver takes no more turns, and returns how many it has taken.
async fn asleep(el: &Handle) -> u64 {
    for _ in 0..100 {
        let turns = el.stats().turns;
        tokio::time::sleep(ms(10)).await;
        if turns > 0 && turns == el.stats().turns {
            return turns;
        }
    }
    panic!("the driver spins: {:?}", el.stats());
}

/// Starts `work` while the driver is asleep, and checks what it cost.
async fn within_turns(el: &Handle, limit: u64, work: impl Future<Output = Result>) -> Result {
    let before = asleep(el).await;
    work.await?;
    let turns = asleep(el).await - before;
    assert!((1..=limit).contains(&turns), "it took {turns} turns");
    Ok(())
}

#[test]
fn socket_traffic_wakes_the_driver() {
    hosted(async |el| {
        let (listener, address) = listen()?;
        spawn_each(listener, codec::shout)?;
        let mut client = TcpStream::connect(address).await?;
        for _ in 0..3 {
            let round_trip = async {
                let mut reply = [0; 5];
                client.write_all(b"ping\n").await?;
                client.read_exact(&mut reply).await?;
                assert_eq!(&reply, b"PING\n");
                Ok(())
            };
            within_turns(el, FEW_TURNS, round_trip).await?;
        }
        Ok(())
    });
}

#[test]
fn a_new_timer_shortens_the_sleep() {
    hosted(async |el| {
        el.add_timer(LATE, |_, _| None);
        let timer = async {
            let (start, (tick, ticks)) = (Instant::now(), mpsc::unbounded());
            el.add_timer(ms(40), move |_, _| tick.unbounded_send(()).ok().and(None));
            assert_eq!(ticks.count().await, 1);
            assert!(start.elapsed() >= ms(40));
            Ok(())
        };
        within_turns(el, FEW_TURNS, timer).await
    });
}

#[test]
fn a_new_watch_is_level_triggered_under_an_edge_triggered_host() {
    hosted(async |el| {
        let watch = async {
            let ((reader, mut writer), (send, bytes)) = (std::io::pipe()?, mpsc::unbounded());
            writer.write_all(b"abc")?;
            let watch = el.watch(reader)?;
            watch.on_readable(move |_, watch, _| {
                let mut byte = [0];
                watch.get_ref().read_exact(&mut byte).unwrap();
                send.unbounded_send(byte[0]).unwrap();
            })?;
            assert_eq!(bytes.take(3).collect::<Vec<_>>().await, b"abc");
            watch.remove();
            Ok(())
        };
        within_turns(el, FEW_TURNS, watch).await
    });
}

#[test]
fn a_task_runs_when_it_is_spawned_and_when_it_is_woken() {
    hosted(async |el| {
        let spawn = async { Ok(el.spawn(async {}).await?) };
        within_turns(el, FEW_TURNS, spawn).await?;

        let (send, mut numbers) = mpsc::unbounded();
        let task = el.spawn(async move { numbers.next().await });
        let wake = async {
            send.unbounded_send(7)?;
            assert_eq!(task.await?, Some(7));
            Ok(())
        };
        within_turns(el, FEW_TURNS, wake).await
    });
}

#[test]
fn a_write_is_flushed_even_past_a_full_socket() {
    hosted(async |el| {
        let (ours, theirs) = el.spawn(connected_pair()).await??;
        let mut theirs = TcpStream::from_std(el.spawn(theirs.into_std()).await??)?;
        for (length, limit) in [(5, FEW_TURNS), (16 * MIB, 2000)] {
            let write = async {
                let (sent, mut received) = (payload(7, length), vec![0; length]);
                ours.writer().write_all(&sent)?;
                // It must sleep, too, while the peer is not reading.
                asleep(el).await;
                theirs.read_exact(&mut received).await?;
                assert!(received == sent);
                Ok(())
            };
            within_turns(el, limit, write).await?;
        }
        Ok(())
    });
}
