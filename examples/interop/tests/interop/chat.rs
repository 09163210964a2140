//! `async-tungstenite`.

use aeloop::net::TcpStream;
use aeloop::task::JoinHandle;
use aeloop_interop::Result;
use aeloop_interop::chat::Room;
use async_tungstenite::tungstenite::Message;
use async_tungstenite::{WebSocketStream, client_async};
use futures::{SinkExt, StreamExt, TryStreamExt, future, stream};
use socket2::SockRef;

use crate::{connected_pair, run};

/// Returns the member's socket, and the task that serves it.
async fn join(room: &Room) -> Result<(WebSocketStream<TcpStream>, JoinHandle<Result>)> {
    let (ours, theirs) = connected_pair().await?;
    // Small, so that a member who stops reading soon falls behind.
    SockRef::from(&theirs).set_send_buffer_size(64 << 10)?;
    let served = aeloop::spawn(room.clone().admit(theirs));
    Ok((client_async("ws://localhost/", ours).await?.0, served))
}

#[test]
fn every_member_hears_a_burst_in_order() {
    run(async |_| {
        let room = Room::default();
        let mut members = [join(&room).await?.0, join(&room).await?.0, join(&room).await?.0];
        let burst: Vec<_> = (0..1000).map(|number| Message::text(number.to_string())).collect();
        members[0].send_all(&mut stream::iter(burst.clone()).map(Ok)).await?;
        for member in members {
            assert_eq!(member.take(burst.len()).try_collect::<Vec<_>>().await?, burst);
        }
        Ok(())
    });
}

#[test]
fn the_room_outlasts_members_who_leave_or_vanish() {
    run(async |_| {
        let room = Room::default();
        let (mut stays, _) = join(&room).await?;

        let (mut leaves, served) = join(&room).await?;
        leaves.send(Message::text("bye")).await?;
        assert_eq!(leaves.try_next().await?, Some(Message::text("bye")));
        leaves.close(None).await?;
        assert_eq!(leaves.try_collect::<Vec<_>>().await?, [Message::Close(None)]);
        served.await??;

        let (vanishes, served) = join(&room).await?;
        drop(vanishes);
        assert!(served.await?.is_err());

        stays.send(Message::text("anyone?")).await?;
        let heard: Vec<_> = stays.take(2).try_collect().await?;
        assert_eq!(heard, ["bye", "anyone?"].map(Message::text));
        Ok(())
    });
}

#[test]
fn a_member_who_stops_reading_is_dropped_and_holds_up_no_other() {
    const MESSAGES: usize = 600;
    run(async |_| {
        let room = Room::default();
        let ((mut speaker, _), (laggard, served)) = (join(&room).await?, join(&room).await?);
        let message = Message::text("a".repeat(8 << 10));
        for _ in 0..MESSAGES {
            speaker.send(message.clone()).await?;
            assert!(speaker.try_next().await?.as_ref() == Some(&message));
        }
        let heard =
            laggard.take_while(|heard| future::ready(matches!(heard, Ok(Message::Text(_)))));
        assert!((1..MESSAGES).contains(&heard.take(MESSAGES).count().await));
        served.await?
    });
}
