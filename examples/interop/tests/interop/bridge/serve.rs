//! `axum::serve` on an aeloop listener.

use std::io::{Read, Write};

use aeloop_interop::{payload, router};
use axum::body::Bytes;
use axum::{Router, routing};

use super::bridged;
use crate::common::MIB;
use crate::listen;

#[test]
fn pipelined_requests_are_answered_in_one_send() {
    const DEPTH: usize = 16;
    bridged(async |el| {
        let (listener, address) = listen()?;
        let app = Router::new().route("/", routing::get(async || "pong"));
        tokio::spawn(axum::serve(aeloop::compat::axum::listener(listener), app).into_future());
        let client = tokio::task::spawn_blocking(move || {
            let mut stream = std::net::TcpStream::connect(address)?;
            stream.write_all("GET / HTTP/1.1\r\nhost: x\r\n\r\n".repeat(DEPTH).as_bytes())?;
            let (mut replies, mut buffer) = (String::new(), [0; 4096]);
            while replies.matches("pong").count() < DEPTH {
                let length = stream.read(&mut buffer)?;
                assert_ne!(length, 0, "closed after {replies}");
                replies += &String::from_utf8_lossy(&buffer[..length]);
            }
            std::io::Result::Ok(())
        });
        client.await??;
        assert_eq!(el.stats().sends, 1);
        Ok(())
    });
}

#[test]
fn reqwest_in_a_task_of_the_loop_reaches_handlers_that_use_the_loop() {
    bridged(async |el| {
        let (listener, address) = listen()?;
        let app = router::app().route("/echo", routing::post(async |body: Bytes| body));
        tokio::spawn(axum::serve(aeloop::compat::axum::listener(listener), app).into_future());
        let http = reqwest::Client::builder().no_proxy().build()?;
        let calls = el.spawn(async move {
            let slept = http.get(format!("http://{address}/sleep/2")).send().await?;
            assert_eq!(slept.text().await?, "slept 2 ms\n");
            let echo = http.post(format!("http://{address}/echo")).body(payload(1, MIB));
            echo.send().await?.bytes().await
        });
        assert!(calls.await?? == payload(1, MIB));
        Ok(())
    });
}
