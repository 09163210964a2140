//! tokio's I/O traits on aeloop's streams, without a tokio runtime.

use std::future::poll_fn;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::pin::Pin;

use aeloop::compat::ThreadBound;
use aeloop::io::Async;
use aeloop::net::UnixStream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::common::*;

async fn read(reader: &mut (impl AsyncRead + Unpin), buf: &mut ReadBuf<'_>) {
    poll_fn(|cx| Pin::new(&mut *reader).poll_read(cx, buf)).await.unwrap();
}

/// Sends a greeting and drops `writer`, then reads it through buffers of each kind.
/// Returns how much of a large one was initialised for its last two bytes.
async fn greet(mut writer: impl AsyncWrite + Unpin, mut reader: impl AsyncRead + Unpin) -> usize {
    let slices = [IoSlice::new(b"ll"), IoSlice::new(b"o!")];
    assert_eq!(poll_fn(|cx| Pin::new(&mut writer).poll_write(cx, b"he")).await.unwrap(), 2);
    let written = poll_fn(|cx| Pin::new(&mut writer).poll_write_vectored(cx, &slices)).await;
    assert_eq!(written.unwrap(), 4);
    poll_fn(|cx| Pin::new(&mut writer).poll_flush(cx)).await.unwrap();
    poll_fn(|cx| Pin::new(&mut writer).poll_shutdown(cx)).await.unwrap();

    let (mut small, mut zeroed) = ([MaybeUninit::uninit(); 3], [0; 2]);
    let mut small = ReadBuf::uninit(&mut small);
    small.put_slice(b">");
    read(&mut reader, &mut small).await;
    assert_eq!(small.filled(), b">he");
    read(&mut reader, &mut ReadBuf::new(&mut zeroed)).await;
    assert_eq!(&zeroed, b"ll");

    let mut large = Vec::<u8>::with_capacity(MIB);
    let mut large = ReadBuf::uninit(large.spare_capacity_mut());
    read(&mut reader, &mut large).await;
    drop(writer);
    read(&mut reader, &mut large).await;
    assert_eq!(large.filled(), b"o!");
    large.initialized().len()
}

#[test]
fn each_kind_of_stream_carries_bytes_and_its_end_without_zeroing_the_buffer() {
    each_loop(|el| {
        el.block_on(async {
            let (writer, reader) = tcp_stream();
            assert_eq!(greet(writer, aeloop::net::TcpStream::from_std(reader).unwrap()).await, 2);
            let (writer, reader) = UnixStream::pair().unwrap();
            assert_eq!(greet(ThreadBound::new(writer), ThreadBound::new(reader)).await, 2);
            let (writer, reader) = UnixStream::pair().unwrap();
            assert_eq!(greet(writer.into_split().1, reader.into_split().0).await, 2);
            let (reader, writer) = std::io::pipe().unwrap();
            // `Async` cannot tell a stream from messages, which need all the room.
            assert_eq!(greet(Async::new(writer).unwrap(), Async::new(reader).unwrap()).await, MIB);
        });
    });
}

/// A stream with more than 64 KiB waiting in the kernel, and those bytes.
#[cfg(target_os = "linux")]
fn stream_with_a_backlog() -> (UnixStream, Vec<u8>) {
    use std::io::Write;

    let (ours, mut theirs) = unix_pair();
    socket2::SockRef::from(&theirs).set_send_buffer_size(200 << 10).unwrap();
    let mut bytes = pattern(150 << 10);
    let queued = theirs.write(&bytes).unwrap();
    assert!(queued > 64 << 10);
    bytes.truncate(queued);
    (UnixStream::from_std(ours).unwrap(), bytes)
}

#[cfg(target_os = "linux")]
#[test]
fn one_read_takes_all_that_the_kernel_holds() {
    async fn read_once(mut reader: impl AsyncRead + Unpin) -> Vec<u8> {
        let mut room = vec![MaybeUninit::uninit(); 400 << 10];
        let mut buf = ReadBuf::uninit(&mut room);
        read(&mut reader, &mut buf).await;
        buf.filled().to_vec()
    }

    each_loop(|el| {
        let (stream, bytes) = stream_with_a_backlog();
        assert!(el.block_on(read_once(stream)) == bytes);
        let (stream, bytes) = stream_with_a_backlog();
        assert!(el.block_on(read_once(stream.into_split().0)) == bytes);
    });
}

#[cfg(all(target_os = "linux", feature = "hyper"))]
#[test]
fn so_does_one_read_by_hyper() {
    use hyper::rt::{Read, ReadBuf};

    each_loop(|el| {
        let (stream, bytes) = stream_with_a_backlog();
        let mut io = aeloop::compat::hyper::Io::new(stream);
        let mut room = vec![MaybeUninit::uninit(); 400 << 10];
        let mut buf = ReadBuf::uninit(&mut room);
        el.block_on(poll_fn(|cx| Pin::new(&mut io).poll_read(cx, buf.unfilled()))).unwrap();
        assert!(buf.filled() == bytes);
    });
}

#[test]
fn unconsumed_input_comes_first_in_a_buffer_of_any_size() {
    each_loop(|el| {
        let (mut ours, mut theirs) = local_stream();
        std::io::Write::write_all(&mut theirs, b"abcdef").unwrap();
        el.block_on(async {
            ours.consume_with(|_| Ok(1)).await.unwrap();
            for (room, expected) in [(0, ""), (2, "bc"), (100, "def")] {
                let mut room = vec![MaybeUninit::uninit(); room];
                let mut buf = ReadBuf::uninit(&mut room);
                read(&mut ours, &mut buf).await;
                assert_eq!(buf.filled(), expected.as_bytes());
            }
        });
    });
}

#[test]
fn shutdown_is_a_half_close() {
    each_loop(|el| {
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        el.block_on(async {
            poll_fn(|cx| Pin::new(&mut ours).poll_shutdown(cx)).await.unwrap();
            let mut end = [0];
            let mut end = ReadBuf::new(&mut end);
            read(&mut theirs, &mut end).await;
            assert!(end.filled().is_empty());
            assert_eq!(greet(theirs, ours).await, 2);
        });
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_long_message_is_read_whole_into_uninitialised_room() {
    each_loop(|el| {
        let (ours, peer) = std::os::unix::net::UnixDatagram::pair().unwrap();
        peer.send(&pattern(100_000)).unwrap();
        let mut ours = Async::new(std::fs::File::from(std::os::fd::OwnedFd::from(ours))).unwrap();
        let mut room = vec![MaybeUninit::uninit(); 200_000];
        let mut buf = ReadBuf::uninit(&mut room);
        el.block_on(poll_fn(|cx| Pin::new(&mut ours).poll_read(cx, &mut buf))).unwrap();
        assert!(buf.filled() == pattern(100_000));
    });
}
