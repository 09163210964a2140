//! A `tokio-util` codec.

use aeloop_interop::codec::{MAX_LINE, lines, shout};
use futures::{AsyncWriteExt, StreamExt, TryStreamExt, stream};
use tokio_util::codec::LinesCodecError;

use crate::{connected_pair, run};

#[test]
fn lines_of_any_length_are_answered_in_order() {
    run(async |el| {
        let (ours, theirs) = connected_pair().await?;
        let server = el.spawn(shout(theirs));
        let sample = |letter: &'static str| (0..=16).map(move |power| letter.repeat(1 << power));

        let (requests, replies) = lines(ours).split();
        let send = stream::iter(sample("a")).map(Ok).forward(requests);
        let ((), replies) = futures::try_join!(send, replies.try_collect::<Vec<_>>())?;
        assert!(replies.into_iter().eq(sample("A")));
        server.await?
    });
}

#[test]
fn an_overlong_line_ends_the_connection() {
    run(async |el| {
        let (mut ours, theirs) = connected_pair().await?;
        let server = el.spawn(shout(theirs));
        ours.write_all(&vec![b'a'; MAX_LINE + 1]).await?;
        let error = server.await?.unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(LinesCodecError::MaxLineLengthExceeded)));
        Ok(())
    });
}
