//! Echo through a `Stream` and a `Sink` of messages.

use std::fmt::Debug;
use std::future::poll_fn;
use std::task::{Poll, ready};

use async_tungstenite::WebSocketStream;
use async_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use futures::{Sink, SinkExt, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LinesCodec};

use super::Flush;

async fn echo<M, E: Debug>(
    mut peer: impl Stream<Item = Result<M, E>> + Sink<M, Error = E> + Unpin,
    flush: Flush,
) {
    if flush == Flush::EachReply {
        while let Some(message) = peer.next().await {
            peer.send(message.unwrap()).await.unwrap();
        }
        return;
    }
    // `feed` while there is input, and one flush when it runs out.
    let batches = poll_fn(|cx| {
        loop {
            ready!(peer.poll_ready_unpin(cx))?;
            match peer.poll_next_unpin(cx) {
                Poll::Ready(Some(message)) => peer.start_send_unpin(message?)?,
                Poll::Ready(None) => return peer.poll_flush_unpin(cx),
                Poll::Pending => {
                    ready!(peer.poll_flush_unpin(cx))?;
                    return Poll::Pending;
                }
            }
        }
    });
    batches.await.unwrap();
}

pub async fn lines(io: impl AsyncRead + AsyncWrite + Unpin, flush: Flush) {
    echo::<String, _>(Framed::new(io, LinesCodec::new()), flush).await;
}

pub async fn tls_lines(
    handshake: tokio_rustls::Accept<impl AsyncRead + AsyncWrite + Unpin>,
    flush: Flush,
) {
    lines(handshake.await.unwrap(), flush).await;
}

/// It starts after the HTTP upgrade, which no sample would include.
pub async fn websocket(io: impl futures::AsyncRead + futures::AsyncWrite + Unpin, flush: Flush) {
    // tungstenite zeroes its buffer for each read, and the default is 128 KiB.
    let config = WebSocketConfig::default().read_buffer_size(4096);
    echo(WebSocketStream::from_raw_socket(io, Role::Server, Some(config)).await, flush).await;
}
