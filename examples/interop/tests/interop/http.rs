//! hyper through `aeloop::compat::hyper`.

#[path = "../../examples/hyper_server.rs"]
#[expect(dead_code, reason = "the example's `main`")]
mod hyper_server;

use std::time::{Duration, Instant};

use aeloop::compat::hyper::{Executor, Io, Timer};
use aeloop_interop::http_client::Client;
use aeloop_interop::payload;
use async_tungstenite::WebSocketStream;
use async_tungstenite::tungstenite::{Message, protocol::Role};
use futures::future::try_join_all;
use futures::{AsyncReadExt, AsyncWriteExt, TryStreamExt};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::rt::Timer as _;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, Version, client, server, upgrade};

use crate::common::{LATE, MIB, each_builder, ms};
use crate::{connected_pair, run};

async fn echo(request: Request<Incoming>) -> hyper::Result<Response<Incoming>> {
    Ok(Response::new(request.into_body()))
}

fn post(body: &Bytes) -> Request<Full<Bytes>> {
    Request::post("http://localhost/").body(Full::new(body.clone())).unwrap()
}

#[test]
fn the_example_serves_both_versions_and_ends_with_its_client() {
    run(async |el| {
        for version in [Version::HTTP_11, Version::HTTP_2] {
            let (ours, theirs) = connected_pair().await?;
            let server = el.spawn(hyper_server::serve(theirs));
            let mut client = match version {
                Version::HTTP_2 => Client::http2(ours).await?,
                _ => Client::http1(ours).await?,
            };
            for path in ["/first", "/second"] {
                let response = client.get("localhost", path).await?;
                assert_eq!((response.version(), response.status()), (version, StatusCode::OK));
                assert_eq!(response.body(), &format!("hello, {path}\n"));
            }
            drop(client);
            server.await?.unwrap();
        }
        Ok(())
    });
}

#[test]
fn http1_streams_a_large_body_both_ways_at_once() {
    run(async |el| {
        let (ours, theirs) = connected_pair().await?;
        let http = server::conn::http1::Builder::new();
        el.spawn(http.serve_connection(Io::new(theirs), service_fn(echo)));
        let (mut sender, connection) = client::conn::http1::handshake(Io::new(ours)).await?;
        el.spawn(connection);

        let body = payload(1, 16 * MIB).into();
        let reply = sender.send_request(post(&body)).await?.collect().await?;
        assert!(reply.to_bytes() == body);
        Ok(())
    });
}

#[test]
fn http2_multiplexes_large_bodies() {
    run(async |el| {
        let (ours, theirs) = connected_pair().await?;
        let http = server::conn::http2::Builder::new(Executor::new());
        el.spawn(http.serve_connection(Io::new(theirs), service_fn(echo)));
        let (sender, connection) =
            client::conn::http2::handshake(Executor::new(), Io::new(ours)).await?;
        el.spawn(connection);

        let round_trip = async |seed| {
            let body = payload(seed, MIB).into();
            let reply = sender.clone().send_request(post(&body)).await?.collect().await?;
            hyper::Result::Ok(reply.to_bytes() == body)
        };
        assert_eq!(try_join_all((0..8).map(&round_trip)).await?, [true; 8]);
        Ok(())
    });
}

#[test]
fn http1_gives_up_on_an_unfinished_head() {
    run(async |_| {
        let (mut ours, theirs) = connected_pair().await?;
        ours.write_all(b"GET / HTTP/1.1\r\n").await?;
        let start = Instant::now();
        let mut http = server::conn::http1::Builder::new();
        http.timer(Timer::new()).header_read_timeout(ms(50));
        let error = http.serve_connection(Io::new(theirs), service_fn(echo)).await.unwrap_err();
        assert!(error.is_timeout(), "{error}");
        assert!(start.elapsed() >= ms(50));
        assert_eq!(ours.read(&mut [0]).await?, 0);
        Ok(())
    });
}

#[test]
fn http2_gives_up_on_a_peer_that_ignores_pings() {
    const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    run(async |_| {
        let (mut ours, theirs) = connected_pair().await?;
        ours.write_all(PREFACE_AND_SETTINGS).await?;
        let start = Instant::now();
        let mut http = server::conn::http2::Builder::new(Executor::new());
        http.timer(Timer::new()).keep_alive_interval(ms(30)).keep_alive_timeout(ms(30));
        let error = http.serve_connection(Io::new(theirs), service_fn(echo)).await.unwrap_err();
        assert!(error.is_timeout(), "{error}");
        assert!(start.elapsed() >= ms(60));
        Ok(())
    });
}

#[test]
fn the_timer_follows_a_manual_clock() {
    each_builder(|builder| {
        let el = builder.manual_clock(true).build().unwrap();
        let (timer, start) = (Timer::new(), el.now());
        let mut alarm = timer.sleep(Duration::from_secs(1));
        timer.reset(&mut alarm, start + LATE);
        el.block_on(alarm);
        assert_eq!(timer.now() - start, LATE);
    });
}

#[test]
fn both_ends_upgrade_to_a_websocket() {
    async fn switch(request: Request<Incoming>) -> hyper::http::Result<Response<String>> {
        aeloop::spawn(async {
            let io = Io::new(upgrade::on(request).await.unwrap());
            let mut socket = WebSocketStream::from_raw_socket(io, Role::Server, None).await;
            while let Some(message) = socket.try_next().await.unwrap() {
                if message.is_binary() {
                    socket.send(message).await.unwrap();
                }
            }
        });
        Response::builder().status(StatusCode::SWITCHING_PROTOCOLS).body(String::new())
    }

    run(async |el| {
        let (ours, theirs) = connected_pair().await?;
        let http = server::conn::http1::Builder::new();
        el.spawn(http.serve_connection(Io::new(theirs), service_fn(switch)).with_upgrades());
        let (mut sender, connection) = client::conn::http1::handshake(Io::new(ours)).await?;
        el.spawn(connection.with_upgrades());

        let request = Request::get("/").header("upgrade", "websocket").body(String::new())?;
        let io = Io::new(upgrade::on(sender.send_request(request).await?).await?);
        let mut socket = WebSocketStream::from_raw_socket(io, Role::Client, None).await;
        let message = Message::binary(payload(2, MIB));
        socket.send(message.clone()).await?;
        assert!(socket.try_next().await? == Some(message));
        socket.close(None).await?;
        assert_eq!(socket.try_collect::<Vec<_>>().await?, [Message::Close(None)]);
        Ok(())
    });
}
