//! An axum `Router`.

use std::future::pending;
use std::io::ErrorKind;
use std::time::Instant;

use aeloop::net::TcpStream;
use aeloop_interop::http_client::Client;
use aeloop_interop::router;
use axum::routing::get;
use futures::channel::{mpsc, oneshot};
use futures::{AsyncReadExt, FutureExt, StreamExt};
use hyper::StatusCode;

use crate::common::ms;
use crate::{listen, run};

#[test]
fn a_handler_sleeps_on_the_loop_and_holds_up_no_other() {
    run(async |el| {
        let (listener, address) = listen()?;
        el.spawn(router::serve(listener, router::app(), pending::<()>()));
        let mut slow = Client::http1(TcpStream::connect(address).await?).await?;
        let slow = el.spawn(async move { slow.get("localhost", "/sleep/3600000").await });

        let mut client = Client::http2(TcpStream::connect(address).await?).await?;
        let start = Instant::now();
        assert_eq!(client.get("localhost", "/sleep/40").await?.body(), "slept 40 ms\n");
        assert!(start.elapsed() >= ms(40) && !slow.is_finished());
        assert_eq!(client.get("localhost", "/sleep/x").await?.status(), StatusCode::BAD_REQUEST);
        Ok(())
    });
}

#[test]
fn shutdown_finishes_requests_and_closes_the_rest() {
    run(async |el| {
        let (arrive, mut arrivals) = mpsc::unbounded();
        let (release, released) = oneshot::channel::<()>();
        let released = released.shared();
        let held = async move || {
            arrive.unbounded_send(()).unwrap();
            released.await.unwrap();
            "finished"
        };
        let (listener, address) = listen()?;
        let (stop, stopped) = oneshot::channel::<()>();
        let server =
            el.spawn(router::serve(listener, router::app().route("/", get(held)), stopped));

        let connect = || TcpStream::connect(address);
        let mut idle = connect().await?;
        let clients =
            [Client::http1(connect().await?).await?, Client::http2(connect().await?).await?];
        let requests =
            clients.map(|mut client| el.spawn(async move { client.get("localhost", "/").await }));
        arrivals.by_ref().take(requests.len()).count().await;

        stop.send(()).unwrap();
        assert_eq!(idle.read(&mut [0]).await?, 0);
        assert_eq!(connect().await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        assert!(!server.is_finished());

        release.send(()).unwrap();
        for request in requests {
            assert_eq!(request.await??.body(), "finished");
        }
        Ok(server.await??)
    });
}
