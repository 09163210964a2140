//! The server of the latency rows under the bridge: tokio's tasks, on aeloop's sockets.

use std::net::TcpListener;

use aeloop::EventLoop;
use aeloop::compat::ThreadBound;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::handler::{REQUEST, compute};

pub fn on_bridge(el: &EventLoop, listener: TcpListener) {
    aeloop::compat::tokio::block_on(el, async {
        let listener = aeloop::net::TcpListener::from_std(listener).unwrap();
        loop {
            let mut stream = ThreadBound::new(listener.accept().await.unwrap().0);
            tokio::spawn(async move {
                let mut buffer = vec![0; 4096];
                while let Ok(REQUEST) = stream.read(&mut buffer).await {
                    compute(&buffer);
                    stream.write_all(&buffer[..REQUEST]).await.unwrap();
                }
            });
        }
    });
}
