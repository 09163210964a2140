//! The runtimes that are built on epoll.

use std::io;
use std::time::Duration;

use super::{Runtime, Stream};

macro_rules! borrowing_stream {
    ($stream:ty, $($io:ident)::+) => {
        impl Stream for $stream {
            async fn read(&mut self, mut buffer: Vec<u8>) -> (io::Result<usize>, Vec<u8>) {
                ($($io)::+::AsyncReadExt::read(self, &mut buffer).await, buffer)
            }

            async fn write_all(&mut self, buffer: Vec<u8>) -> (io::Result<()>, Vec<u8>) {
                ($($io)::+::AsyncWriteExt::write_all(self, &buffer).await, buffer)
            }

            async fn send_front(&mut self, buffer: Vec<u8>, length: usize) -> Vec<u8> {
                $($io)::+::AsyncWriteExt::write_all(self, &buffer[..length]).await.unwrap();
                buffer
            }

            fn send<'a>(
                &'a mut self,
                bytes: &'a [u8],
                _: &'a mut Vec<u8>,
            ) -> impl Future<Output = io::Result<()>> {
                $($io)::+::AsyncWriteExt::write_all(self, bytes)
            }
        }
    };
}

borrowing_stream!(aeloop::net::TcpStream, futures);
borrowing_stream!(tokio::net::TcpStream, tokio::io);
borrowing_stream!(smol::Async<std::net::TcpStream>, futures);

pub struct Aeloop;

impl Runtime for Aeloop {
    type Listener = aeloop::net::TcpListener;
    type Stream = aeloop::net::TcpStream;

    fn block_on<F: Future>(future: F) -> F::Output {
        crate::mode::builder().build().unwrap().block_on(future)
    }

    fn spawn(future: impl Future<Output = ()> + 'static) -> impl Future + 'static {
        aeloop::spawn(future)
    }

    fn detach(future: impl Future<Output = ()> + 'static) {
        aeloop::spawn(future);
    }

    fn sleep(duration: Duration) -> impl Future + 'static {
        aeloop::time::sleep(duration)
    }

    fn listen(listener: std::net::TcpListener) -> Self::Listener {
        Self::Listener::from_std(listener).unwrap()
    }

    async fn accept(listener: &Self::Listener) -> Self::Stream {
        listener.accept().await.unwrap().0
    }
}

pub struct Tokio;

impl Runtime for Tokio {
    type Listener = tokio::net::TcpListener;
    type Stream = tokio::net::TcpStream;

    fn block_on<F: Future>(future: F) -> F::Output {
        tokio::runtime::LocalRuntime::new().unwrap().block_on(future)
    }

    fn spawn(future: impl Future<Output = ()> + 'static) -> impl Future + 'static {
        tokio::task::spawn_local(future)
    }

    fn detach(future: impl Future<Output = ()> + 'static) {
        tokio::task::spawn_local(future);
    }

    fn sleep(duration: Duration) -> impl Future + 'static {
        tokio::time::sleep(duration)
    }

    fn listen(listener: std::net::TcpListener) -> Self::Listener {
        Self::Listener::from_std(listener).unwrap()
    }

    async fn accept(listener: &Self::Listener) -> Self::Stream {
        listener.accept().await.unwrap().0
    }
}

pub struct Smol;

thread_local! {
    static EXECUTOR: &'static smol::LocalExecutor<'static> = Box::leak(Box::default());
}

impl Runtime for Smol {
    type Listener = smol::Async<std::net::TcpListener>;
    type Stream = smol::Async<std::net::TcpStream>;

    fn block_on<F: Future>(future: F) -> F::Output {
        smol::block_on(EXECUTOR.with(|executor| executor.run(future)))
    }

    fn spawn(future: impl Future<Output = ()> + 'static) -> impl Future + 'static {
        EXECUTOR.with(|executor| executor.spawn(future))
    }

    fn detach(future: impl Future<Output = ()> + 'static) {
        EXECUTOR.with(|executor| executor.spawn(future)).detach();
    }

    fn sleep(duration: Duration) -> impl Future + 'static {
        smol::Timer::after(duration)
    }

    fn listen(listener: std::net::TcpListener) -> Self::Listener {
        smol::Async::new(listener).unwrap()
    }

    async fn accept(listener: &Self::Listener) -> Self::Stream {
        listener.accept().await.unwrap().0
    }
}
