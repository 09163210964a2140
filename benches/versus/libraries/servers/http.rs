//! One axum `Router`, on hyper and under `axum::serve`.

use std::net::TcpListener;

use aeloop::EventLoop;
use axum::Router;
use axum::routing::get;
use hyper::rt;
use hyper::server::conn::http1;
use hyper_util::service::TowerToHyperService;

use super::Flush;

pub fn router() -> Router {
    // `with_state` builds the routes now, as `axum::serve` does, and not for each request.
    Router::new().route("/", get(async || "hello")).with_state(())
}

pub fn on_hyper<I: rt::Read + rt::Write + Unpin + 'static>(
    io: I,
    router: &Router,
    flush: Flush,
) -> impl Future + use<I> {
    let connection = http1::Builder::new()
        .pipeline_flush(flush == Flush::EachBatch)
        .serve_connection(io, TowerToHyperService::new(router.clone()));
    async { connection.await.unwrap() }
}

pub fn on_bridge(el: &EventLoop, listener: TcpListener, router: Router) {
    aeloop::compat::tokio::block_on(el, async {
        let listener = aeloop::net::TcpListener::from_std(listener).unwrap();
        axum::serve(aeloop::compat::axum::listener(listener), router).await.unwrap();
    });
}

pub fn on_tokio(listener: TcpListener, router: Router) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        axum::serve(listener, router).await.unwrap();
    });
}
